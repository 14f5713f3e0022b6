"""`fktke predict`."""

import math
from collections.abc import Iterator
from typing import Annotated

import typer

from fktke_flwr.cli.options import Client, TextColumn
from fktke_flwr.cli.output import Format, FormatOption, print_rows
from fktke_flwr.cli.progress import remark
from fktke_flwr.errors import FktkeError


def predict(
    client: Client,
    texts: Annotated[
        str,
        typer.Argument(
            metavar="TEXTS", help="A table, a .txt file with one text a line, or images."
        ),
    ],
    no_memory: Annotated[
        bool, typer.Option("--no-memory", help="Answer as before the federation.")
    ] = False,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add the trace and the peers behind each answer.")
    ] = False,
    abstain: Annotated[
        float,
        typer.Option(
            min=0,
            max=1,
            metavar="SHARE",
            help="Give no label to a text unlike anything known, and to about this share of"
            " ordinary ones. Try 0.05.",
        ),
    ] = 0,
    text_column: TextColumn = "text",
    form: FormatOption = Format.CSV,
) -> None:
    """Classify texts or images: one row out for each row in."""
    from fktke_flwr.data.images import open_images
    from fktke_flwr.data.streams import stream_images, stream_texts, vet_images, vet_texts

    if math.isnan(abstain):
        raise FktkeError("--abstain needs a share from 0 to 1")
    if has_images := open_images(texts, [text_column]) is not None:
        vet_images(texts, text_column)
    else:
        for warning in vet_texts(texts, text_column):
            remark(f"warning: {warning}")

    from fktke_flwr.evaluation.answers import ANSWER_FIELDS, EXPLANATION_FIELDS, answer_fields
    from fktke_flwr.predictor import load

    predictor = load(client)
    if abstain and (no_memory or not predictor.has_memory):
        raise FktkeError("--abstain needs the memory of fktke or fktke-paper, and no --no-memory")
    if predictor.takes_images != has_images:
        held, wanted = ("images", "texts") if has_images else ("texts", "images")
        raise FktkeError(f"{texts} holds {held}, and {predictor.name} classifies {wanted}")

    def text_rows() -> Iterator[dict[str, object]]:
        for batch in stream_texts(texts, text_column):
            filled = [text for text in batch if text.strip()]
            answers = iter(predictor.explain(filled, memory=not no_memory))
            for text in batch:
                fields = answer_fields(next(answers), abstain) if text.strip() else {}
                yield {"text": text, **fields}

    def image_rows() -> Iterator[dict[str, object]]:
        for batch in stream_images(texts, text_column):
            answers = predictor.explain([row.file for row in batch], memory=not no_memory)
            for row, answer in zip(batch, answers, strict=True):
                yield {"text": row.path or f"image {row.number}", **answer_fields(answer)}

    columns = ["text", *ANSWER_FIELDS, *(EXPLANATION_FIELDS if explain else ())]
    print_rows(columns, image_rows() if has_images else text_rows(), form)
