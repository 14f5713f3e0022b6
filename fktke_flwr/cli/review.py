"""`fktke review`."""

from typing import Annotated

import typer

from fktke_flwr.cli.options import ClientOrExport, Encoding, TextColumn
from fktke_flwr.cli.output import Format, FormatOption, print_rows
from fktke_flwr.cli.progress import remark


def review(
    client: ClientOrExport,
    texts: Annotated[
        str,
        typer.Argument(metavar="TEXTS", help="Name a table, or a .txt file with one text a line."),
    ],
    top: Annotated[int, typer.Option(min=1, metavar="N", help="List this many texts.")] = 100,
    text_column: TextColumn = "text",
    encoding: Encoding = "utf-8",
    form: FormatOption = Format.CSV,
) -> None:
    """List the texts most worth a person's look, as a table for `fktke correct --from`."""
    from fktke_flwr.data.inputs import TextTable

    given = TextTable(texts, text_column, encoding=encoding).texts()

    from fktke_flwr.evaluation.review import COLUMNS, worth_a_look
    from fktke_flwr.predictors.loading import load

    chosen = worth_a_look(load(client), given, top)
    print_rows(
        COLUMNS,
        ({"text": text, "label": one.label, "confidence": one.confidence} for text, one in chosen),
        form,
    )
    remark("Fill in correct_label, also where the label is right, and run `fktke correct --from`.")
