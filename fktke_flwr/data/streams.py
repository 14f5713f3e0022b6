"""Texts or images to classify, read a batch at a time so that a file of any size fits in memory."""

from collections.abc import Iterator
from itertools import islice

from fktke_flwr import limits
from fktke_flwr.data.images import ImageRow, decode, open_images
from fktke_flwr.data.tables import read_rows
from fktke_flwr.errors import FktkeError

_PER_BATCH = 1024


def vet_texts(source: str, column: str) -> list[str]:
    """Read the whole table once, so that a fault stops the work before it starts.

    Return the warnings.
    """
    empty_count, first_empty = 0, None
    for number, (text,) in read_rows(source, [column]):
        if len(text) > limits.TEXT_CHARACTERS:
            raise FktkeError(
                f"{source}: the text in row {number} is over {limits.TEXT_CHARACTERS:,} characters"
            )
        if not text.strip():
            empty_count, first_empty = empty_count + 1, first_empty or number
    warning = f"rows with no text get no label: {empty_count:,}, the first being row {first_empty}"
    return [warning] if empty_count else []


def vet_images(source: str, column: str) -> None:
    """Decode every image once, so that a fault stops the work before it starts."""
    for batch in stream_images(source, column):
        for row in batch:
            try:
                decode(row.file)
            except ValueError as error:
                which = row.path or f"the image in row {row.number}"
                raise FktkeError(f"{source}: {which} {error}") from error


def stream_images(source: str, column: str) -> Iterator[list[ImageRow]]:
    """Yield the images in batches. Of an .npz file with several parts, the test part's."""
    rows = open_images(source, [column], part="test")
    while rows and (batch := list(islice(rows, _PER_BATCH))):
        yield batch


def stream_texts(source: str, column: str) -> Iterator[list[str]]:
    """Yield the texts as they are written, in batches."""
    texts = (text for _, (text,) in read_rows(source, [column]))
    while batch := list(islice(texts, _PER_BATCH)):
        yield batch
