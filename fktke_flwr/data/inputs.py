"""The texts or images to classify, from a caller's list or from a table of any size."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from fktke_flwr import limits
from fktke_flwr.data.columns import Request, Row
from fktke_flwr.data.examples import Examples
from fktke_flwr.data.images import ImageRow, decode, encode, open_images
from fktke_flwr.data.tables import read_texts
from fktke_flwr.errors import FktkeError
from fktke_flwr.texts.passages import in_groups

Input = str | bytes | Image | NDArray[np.uint8]
"""A text, or an image as a file's bytes, as Pillow's, or as an array."""

_PER_BATCH = 1024


def check_texts(texts: Iterable[Input]) -> list[str]:
    """Return the texts without surrounding space, or name the first that cannot be classified."""
    if isinstance(texts, str):
        raise FktkeError("give a list of texts, not one string")
    if isinstance(texts, Mapping) or any(
        hasattr(type(texts), one) for one in ("columns", "column_names")
    ):
        raise FktkeError('give one column of texts, such as frame["text"], not a whole table')
    if isinstance(texts, np.ndarray) and texts.shape[1:] == (1,):  # scikit-learn's one feature.
        texts = texts[:, 0]
    checked = []
    for index, text in enumerate(texts):
        if not isinstance(text, str) or not text.strip():
            raise FktkeError(f"text {index} is empty or is no string: {text!r:.40}")
        if len(text) > limits.TEXT_CHARACTERS:
            raise FktkeError(f"text {index} is over {limits.TEXT_CHARACTERS:,} characters")
        checked.append(text.strip().encode(errors="replace").decode())
    return checked


def check_images(images: Iterable[Input]) -> Examples:
    """Return the images as files, or name the first that cannot be classified."""
    is_one_array = isinstance(images, np.ndarray) and images.shape[2:] in ((), (3,))
    if is_one_array or isinstance(images, bytes | Image):
        raise FktkeError("give a list of images, not one image")
    files = []
    for index, image in enumerate(images):
        try:
            files.append(_as_file(image))
        except ValueError as error:
            raise FktkeError(f"image {index} {error}") from error
    return Examples.of_images(files)


@dataclass(frozen=True)
class TextTable:
    """A table of texts to classify, of any size, with the columns that are to be kept."""

    source: str
    text_column: str
    kept: Sequence[str] = ()
    encoding: str = "utf-8"

    def check(self) -> list[str]:
        """Read it all, so that a fault stops the work before it starts. Return the warnings."""
        empty_count, first_empty = 0, None
        for number, (text, *_) in self._rows():
            if len(text) > (most := limits.TEXT_CHARACTERS):
                raise FktkeError(
                    f"{self.source}: the text in row {number} is over {most:,} characters"
                )
            if not text.strip():
                empty_count, first_empty = empty_count + 1, first_empty or number
        warning = (
            f"rows with no text get no label: {empty_count:,}, the first being row {first_empty}"
        )
        return [warning] if empty_count else []

    def texts(self) -> list[str]:
        """Return all the texts that are not empty, of a table that is small enough to hold."""
        self.check()
        filled = filter(None, (row.cells[0].strip() for row in self._rows()))
        if len(texts := list(islice(filled, limits.TABLE_ROWS + 1))) > limits.TABLE_ROWS:
            raise FktkeError(f"{self.source}: the table has over {limits.TABLE_ROWS:,} texts")
        return texts

    def batches(self) -> Iterator[list[Row]]:
        """Yield the rows as they are written: the text, and then the kept cells."""
        return in_groups(self._rows(), lambda row: len(row.cells[0]), _PER_BATCH)

    def _rows(self) -> Iterator[Row]:
        return read_texts(
            self.source, Request([self.text_column, *self.kept], self.encoding, keep_blank=True)
        )


def check_image_table(source: str, column: str) -> None:
    """Decode every image once, so that a fault stops the work before it starts."""
    for batch in stream_images(source, column):
        for row in batch:
            try:
                decode(row.file)
            except ValueError as error:
                which = row.path or f"the image in row {row.number}"
                raise FktkeError(f"{source}: {which} {error}") from error


def stream_images(source: str, column: str) -> Iterator[list[ImageRow]]:
    """Yield the images in batches. An .npz file with several parts gives its test part."""
    rows = open_images(source, [column], part="test")
    while rows and (batch := list(islice(rows, _PER_BATCH))):
        yield batch


def _as_file(image: Input) -> bytes:
    if isinstance(image, np.ndarray):
        if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (3,)):
            raise ValueError("is not uint8, as [height, width] or [height, width, 3]")
    elif not isinstance(image, bytes | Image):
        raise ValueError(f"is a {type(image).__name__}, and this classifier takes images")
    file = image if isinstance(image, bytes) else encode(image)
    decode(file)
    return file
