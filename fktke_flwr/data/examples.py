"""Whole tables of texts or images, with or without labels, checked cell by cell."""

import csv
import hashlib
import io
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from fktke_flwr import limits
from fktke_flwr.data.images import decode, open_images
from fktke_flwr.data.labels import canonical
from fktke_flwr.data.tables import Row, read_rows
from fktke_flwr.errors import FktkeError, name_rows
from fktke_flwr.files import write_atomically


@dataclass(frozen=True)
class Examples:
    """Texts or images, their labels if they have any, and the rows that they came from."""

    texts: list[str]
    """A table of images has each image's digest here, so copies are found as among texts."""
    labels: list[str] = field(default_factory=list)
    rows: list[int] = field(default_factory=list)
    images: list[bytes] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.texts)

    @classmethod
    def of_images(cls, images: list[bytes]) -> "Examples":
        """Return unlabelled images."""
        return cls(list(map(_image_digest, images)), images=images)

    @property
    def noun(self) -> str:
        """The word for one example in a message."""
        return "image" if self.images else "text"

    def take(self, indices: Sequence[int]) -> "Examples":
        """Return the labelled examples at `indices`."""
        texts, labels = [self.texts[at] for at in indices], [self.labels[at] for at in indices]
        return Examples(texts, labels, images=[self.images[at] for at in indices if self.images])

    def without(self, keys: Collection[str]) -> "Examples":
        """Return the labelled examples whose `copy_key` is none of these."""
        return self.take([at for at, text in enumerate(self.texts) if copy_key(text) not in keys])

    def in_blocks(self, size: int) -> Iterator["Examples"]:
        """Yield the texts or images, so many at a time."""
        for at in range(0, len(self), size):
            yield Examples(self.texts[at : at + size], images=self.images[at : at + size])


def copy_key(text: str) -> str:
    """Return a digest that copies of a text share, whatever their case, spacing or punctuation."""
    plain = unicodedata.normalize("NFKC", text).casefold()
    kept = "".join(sign for sign in plain if unicodedata.category(sign)[0] not in "PZC")
    return hashlib.sha256((kept or plain).encode(errors="replace")).hexdigest()[:16]


def read_examples(
    source: str | Path,
    text_column: str = "text",
    label_column: str | None = "label",
    *,
    most_rows: int = limits.TABLE_ROWS,
    part: str = "train",
) -> Examples:
    """Read a table, or raise one error that lists all of its faulty cells."""
    examples, faults = scan_examples(
        source, text_column, label_column, most_rows=most_rows, part=part
    )
    if faults:
        raise FktkeError("\n".join(faults))
    return examples


def scan_examples(
    source: str | Path,
    text_column: str,
    label_column: str | None,
    *,
    most_rows: int = limits.TABLE_ROWS,
    part: str = "train",
) -> tuple[Examples, list[str]]:
    """Return a table's sound rows, and a message for each kind of fault in the rest."""
    columns = [text_column] if label_column is None else [text_column, label_column]
    longest = (limits.TEXT_CHARACTERS, limits.LABEL_CHARACTERS)
    examples = Examples([])
    faulty_rows: dict[str, list[int]] = defaultdict(list)
    try:
        rows, images = _read_up_to(most_rows + 1, source, columns, part)
    except FktkeError as error:
        return examples, [str(error)]
    if not 0 < len(rows) <= most_rows:
        size = f"more than {most_rows:,} rows, which is the limit" if rows else "no rows"
        return examples, [f"{source}: the table has {size}"]

    for number, raw_cells in rows:
        cells = [cell.strip() for cell in raw_cells]
        faults = [
            f"{column!r} is over {limit:,} characters" if cell else f"{column!r} is empty"
            for column, cell, limit in zip(columns, cells, longest, strict=False)
            if not 0 < len(cell) <= limit
        ]
        if any(len(label.splitlines()) > 1 or "\t" in label for label in cells[1:]):
            faults.append(f"{label_column!r} holds a tab or a line break")
        if images and not images[number]:
            faults.append("the image is missing")
        for fault in faults:
            faulty_rows[fault].append(number)
        if not faults:
            examples.texts.append(cells[0])
            examples.labels.extend(map(canonical, cells[1:]))
            examples.rows.append(number)
            if images:
                examples.images.append(images[number])
    return examples, _describe(source, faulty_rows)


def image_faults(source: str | Path, examples: Examples) -> list[str]:
    """Decode every image, which reading does not, and name the rows where that fails."""
    faulty_rows: dict[str, list[int]] = defaultdict(list)
    for number, file in zip(examples.rows, examples.images, strict=False):
        try:
            decode(file)
        except ValueError as error:
            faulty_rows[f"the image {error}"].append(number)
    return _describe(source, faulty_rows)


def write_examples(path: Path, examples: Examples) -> None:
    """Write a table that reads back as the same examples: CSV, or for images Parquet."""
    if examples.images:
        _write_images(path.with_suffix(".parquet"), examples)
        return
    content = io.StringIO()
    writer = csv.writer(content)
    if examples.labels:
        writer.writerows([("text", "label"), *zip(examples.texts, examples.labels, strict=True)])
    else:
        writer.writerows([text] for text in ["text", *examples.texts])
    write_atomically(path, content.getvalue().encode())


def _write_images(path: Path, examples: Examples) -> None:
    import pyarrow.parquet

    labels = {"label": examples.labels} if examples.labels else {}
    content = pyarrow.BufferOutputStream()
    pyarrow.parquet.write_table(pyarrow.table({"image": examples.images, **labels}), content)
    write_atomically(path, content.getvalue().to_pybytes())


def _read_up_to(
    count: int, source: str | Path, columns: Sequence[str], part: str
) -> tuple[list[Row], dict[int, bytes]]:
    """Return the rows, and by their numbers the images, if the table holds any."""
    image_rows = open_images(source, columns, part)
    if image_rows is None:
        return list(islice(read_rows(source, columns), count)), {}
    rows, images, size = [], {}, 0
    for number, file, cells, _ in islice(image_rows, count):
        if (size := size + len(file)) > limits.IMAGE_TABLE_BYTES:
            raise FktkeError(f"{source}: the images are over {limits.IMAGE_TABLE_BYTES:,} bytes")
        rows.append(Row(number, (_image_digest(file), *cells)))
        images[number] = file
    return rows, images


def _image_digest(file: bytes) -> str:
    return hashlib.sha256(file).hexdigest()[:32]


def _describe(source: str | Path, faulty_rows: Mapping[str, list[int]]) -> list[str]:
    return [f"{source}: {fault} in {name_rows(at)}" for fault, at in faulty_rows.items()]
