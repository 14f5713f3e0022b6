"""`fktke predict`."""

from collections.abc import Iterator
from typing import Annotated

import typer

from fktke_flwr.cli.options import Client, TextColumn
from fktke_flwr.cli.output import Format, FormatOption, print_rows
from fktke_flwr.cli.progress import remark


def predict(
    client: Client,
    texts: Annotated[
        str, typer.Argument(metavar="TEXTS", help="A table, or a .txt file with one text a line.")
    ],
    no_memory: Annotated[
        bool, typer.Option("--no-memory", help="Answer as before the federation.")
    ] = False,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add the trace and the peers behind each answer.")
    ] = False,
    text_column: TextColumn = "text",
    form: FormatOption = Format.CSV,
) -> None:
    """Classify texts: one row out for each row in."""
    from fktke_flwr.data.streams import stream_texts, vet_texts

    for warning in vet_texts(texts, text_column):
        remark(f"warning: {warning}")

    from fktke_flwr.evaluation.answers import ANSWER_FIELDS, EXPLANATION_FIELDS, answer_fields
    from fktke_flwr.predictor import load

    predictor = load(client)

    def rows() -> Iterator[dict[str, object]]:
        for batch in stream_texts(texts, text_column):
            answers = iter(predictor.explain(filter(str.strip, batch), memory=not no_memory))
            for text in batch:
                yield {"text": text, **(answer_fields(next(answers)) if text.strip() else {})}

    print_rows(["text", *ANSWER_FIELDS, *(EXPLANATION_FIELDS if explain else ())], rows(), form)
