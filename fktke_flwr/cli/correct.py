"""`fktke correct`."""

from pathlib import Path
from typing import Annotated

import typer

from fktke_flwr.cli.options import Client, Encoding, ReviewedColumn, TextColumn
from fktke_flwr.errors import FktkeError, counted


def correct(
    client: Client,
    text: Annotated[
        str | None, typer.Option("--text", metavar="TEXT", help="Give the misfiled text.")
    ] = None,
    label: Annotated[
        str | None, typer.Option("--label", metavar="LABEL", help="Give the right label.")
    ] = None,
    table: Annotated[
        Path | None,
        typer.Option(
            "--from",
            metavar="TABLE",
            help="Take a filled table from `fktke review`, or any labelled one.",
        ),
    ] = None,
    text_column: TextColumn = "text",
    label_column: ReviewedColumn = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Give a text, or each text of a table, its right label, whatever the peers say."""
    if [text is None, label is None] != [table is not None] * 2:
        raise FktkeError("give --text and --label, or else --from TABLE")

    from fktke_flwr.data.examples import Layout
    from fktke_flwr.evaluation.review import read_reviewed, require_known
    from fktke_flwr.predictors.loading import load

    if table is None:
        print(f"Stored the correction as trace {load(client).correct(text or '', label or '').id}.")
        return
    given, column = read_reviewed(table, Layout(text_column, label_column, encoding=encoding))
    predictor = load(client)
    try:
        require_known(predictor, given)
    except FktkeError as error:
        raise FktkeError(f"{table}: {error}. Nothing was stored") from error
    ids = predictor.correct_all(given.texts, given.labels)
    print(f"Stored {counted(len(set(ids)), 'correction')} from the column {column}.")
