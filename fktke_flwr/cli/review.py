"""`fktke review`."""

from typing import Annotated

import typer

from fktke_flwr.cli.options import ClientOrExport, Encoding, LabelColumn, LabelSeparator, TextColumn
from fktke_flwr.cli.output import Format, FormatOption, print_rows
from fktke_flwr.cli.progress import remark


def review(
    client: ClientOrExport,
    texts: Annotated[
        str,
        typer.Argument(metavar="TEXTS", help="Name a table, or a .txt file with one text a line."),
    ],
    top: Annotated[int, typer.Option(min=1, metavar="N", help="List this many texts.")] = 100,
    wrong_labels: Annotated[
        bool,
        typer.Option(
            "--wrong-labels", help="List the rows of the client's own table that seem mislabelled."
        ),
    ] = False,
    text_column: TextColumn = "text",
    label_column: LabelColumn = "label",
    label_separator: LabelSeparator = "",
    encoding: Encoding = "utf-8",
    form: FormatOption = Format.CSV,
) -> None:
    """List the texts most worth a person's look, as a table for `fktke correct --from`."""
    from fktke_flwr.data.examples import Layout
    from fktke_flwr.data.inputs import TextTable
    from fktke_flwr.evaluation import review as reviewing
    from fktke_flwr.predictors.loading import load

    if wrong_labels:
        table = Layout(text_column, label_column, label_separator, encoding).read(texts)
        print_rows(
            reviewing.WRONG_LABEL_COLUMNS, reviewing.probably_wrong(load(client), table, top), form
        )
        remark("The likeliest slips come first. Mend them in the table, and run again.")
        return
    given = TextTable(texts, text_column, encoding=encoding).texts()
    chosen = reviewing.worth_a_look(load(client), given, top)
    rows = (
        {"text": text, "label": one.label, "confidence": one.confidence} for text, one in chosen
    )
    print_rows(reviewing.COLUMNS, rows, form)
    remark("Fill in correct_label, also where the label is right, and run `fktke correct --from`.")
