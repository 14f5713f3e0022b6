"""Whole tables of texts or images, with or without labels, checked cell by cell."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

from fktke_flwr import limits
from fktke_flwr.data.columns import Request, Row, as_csv
from fktke_flwr.data.images import decode, open_images
from fktke_flwr.data.labels import as_listed, canonical
from fktke_flwr.data.tables import read_texts
from fktke_flwr.errors import FktkeError, name_rows, refuse
from fktke_flwr.files import write_atomically
from fktke_flwr.texts.copies import copy_key

_END_OF_A_TEXT = re.compile(r" \S+ +\S")
SPREADSHEET_ERRORS = {"#N/A", "#NAME?", "#VALUE!", "#REF!", "#DIV/0!", "#NUM!", "#NULL!"}


@dataclass(frozen=True)
class Examples:
    """Texts or images, their labels if they have any, and the rows that they came from."""

    texts: list[str]
    """A table of images has each image's digest here, so copies are found as among texts."""
    labels: list[str] = field(default_factory=list)
    rows: list[int] = field(default_factory=list)
    images: list[bytes] = field(default_factory=list)
    persons: list[str] = field(default_factory=list)
    """Whose text each is, if the table has a column for that."""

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
        return Examples(*([part[at] for at in indices if part] for part in vars(self).values()))

    def without(self, keys: Collection[str]) -> "Examples":
        """Return the labelled examples whose `copy_key` is none of these."""
        return self.take([at for at, text in enumerate(self.texts) if copy_key(text) not in keys])

    def __add__(self, other: "Examples") -> "Examples":
        return Examples(*(vars(self)[name] + part for name, part in vars(other).items()))

    def renamed(self, names: Mapping[str, str]) -> "Examples":
        """Return the examples with other names for some labels, whatever their case."""
        new = {label: names.get(as_listed(label, names), label) for label in set(self.labels)}
        return replace(self, labels=[new[label] for label in self.labels])

    def in_blocks(self, size: int) -> Iterator["Examples"]:
        """Yield the texts or images, so many at a time."""
        for at in range(0, len(self), size):
            yield Examples(self.texts[at : at + size], images=self.images[at : at + size])


@dataclass(frozen=True)
class Layout:
    """Where a table has its texts and labels, and how they are written."""

    text_column: str = "text"
    label_column: str | None = "label"
    label_separator: str = ""
    encoding: str = "utf-8"
    person_column: str = ""
    row_by_row: bool = False
    """Whether no row may have a part in the verdict on another, as at a site."""

    @property
    def columns_beside_text(self) -> list[str]:
        """The label's column and then the person's, as far as the table has them."""
        return list(filter(None, (self.label_column, self.person_column)))

    @classmethod
    def of(cls, settings: Any, *, labelled: bool = True) -> "Layout":
        """Return the layout that a run's or a client's settings give."""
        label_column = settings.label_column if labelled else None
        return cls(settings.text_column, label_column, settings.label_separator, settings.encoding)

    def read(
        self, source: str | Path, *, most_rows: int = limits.TABLE_ROWS, part: str = "train"
    ) -> Examples:
        """Read a table, or raise one error that lists all of its faulty cells."""
        examples, faults = self.scan(source, most_rows=most_rows, part=part)
        refuse(faults)
        return examples

    def scan(
        self,
        source: str | Path,
        *,
        most_rows: int = limits.TABLE_ROWS,
        part: str = "train",
        skip_unlabelled: bool = False,
    ) -> tuple[Examples, list[str]]:
        """Return a table's sound rows, and a message for each kind of fault in the rest."""
        too_wide: list[int] = []
        columns = [self.text_column, *self.columns_beside_text]
        note = too_wide.append if self.row_by_row else None
        request = Request(columns, self.encoding, on_extra_cells=note)
        try:
            rows, images = _read_up_to(most_rows + 1, source, request, part, skips=skip_unlabelled)
        except FktkeError as error:
            return Examples([]), [str(error)]
        examples, faults = self.sort_out(source, rows, images, most_rows)
        unquoted = {"a separator lacks its quotes": too_wide} if too_wide else {}
        return examples, faults + _describe(source, unquoted)

    def sort_out(
        self, source: str | Path, rows: Sequence[Row], images: Mapping[int, bytes], most_rows: int
    ) -> tuple[Examples, list[str]]:
        """Do what `scan` does, for rows that have been read."""
        examples = Examples([])
        faulty_rows: dict[str, list[int]] = defaultdict(list)
        if not 0 < len(rows) <= most_rows:
            size = f"more than {most_rows:,} rows, which is the limit" if rows else "no rows"
            return examples, [f"{source}: the table has {size}"]

        counts = Counter(cell.strip() for _, cells in rows for cell in cells[1:2])
        for number, (cell, *others) in rows:
            text, labels = cell.strip(), self._labels_in(others[0]) if others else []
            faults = self._faults(text, labels)
            is_lone = not self.row_by_row and len(labels) == 1 and counts[labels[0]] == 1
            if is_lone and _END_OF_A_TEXT.match(others[0]):
                faults.append(
                    f"{self.label_column!r} reads as the end of a text whose comma lacks quotes"
                )
            if images and not images[number]:
                faults.append("the image is missing")
            for fault in faults:
                faulty_rows[fault].append(number)
            if not faults:
                copies = len(labels) or 1
                examples.texts.extend([text] * copies)
                examples.labels.extend(labels)
                examples.rows.extend([number] * copies)
                examples.images.extend([images[number]] * copies if images else [])
                examples.persons.extend(others[1:] * copies)
        return examples, _describe(source, faulty_rows)

    def _labels_in(self, cell: str) -> list[str]:
        parts = cell.split(self.label_separator) if self.label_separator else [cell]
        return list(dict.fromkeys(filter(None, map(canonical, parts)))) or [""]

    def _faults(self, text: str, labels: Sequence[str]) -> list[str]:
        cells = [(self.text_column, text, limits.TEXT_CHARACTERS)]
        cells += [(str(self.label_column), label, limits.LABEL_CHARACTERS) for label in labels]
        faults = [
            f"{column!r} is over {limit:,} characters" if cell else f"{column!r} is empty"
            for column, cell, limit in cells
            if not 0 < len(cell) <= limit
        ]
        if any(len(label.splitlines()) > 1 or "\t" in label for label in labels):
            faults.append(f"{self.label_column!r} holds a tab or a line break")
        parts = text.splitlines() if "," in self.text_column else [text]  # Several cells, or one.
        if shown := SPREADSHEET_ERRORS.intersection([*parts, *labels]):
            faults.append(f"a cell holds a spreadsheet's error, {min(shown)},")
        return faults


def read_examples(
    source: str | Path,
    text_column: str = "text",
    label_column: str | None = "label",
    *,
    most_rows: int = limits.TABLE_ROWS,
    part: str = "train",
) -> Examples:
    """Read a table that is plain but for the names of its columns."""
    return Layout(text_column, label_column).read(source, most_rows=most_rows, part=part)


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
    labels = {"label": examples.labels} if examples.labels else {}
    if not examples.images:
        columns = {"text": examples.texts, **labels}
        write_atomically(path, as_csv([columns, *zip(*columns.values(), strict=True)]).encode())
        return

    import pyarrow.parquet

    content = pyarrow.BufferOutputStream()
    pyarrow.parquet.write_table(pyarrow.table({"image": examples.images, **labels}), content)
    write_atomically(path.with_suffix(".parquet"), content.getvalue().to_pybytes())


def _read_up_to(
    count: int, source: str | Path, request: Request, part: str, *, skips: bool
) -> tuple[list[Row], dict[int, bytes]]:
    """Return the rows, and by their numbers the images, if the table holds any.

    With `skips`, a row is passed over if its label is empty, or in a table without labels its text.
    """
    image_rows = open_images(source, request.columns, part)
    if image_rows is None:
        needed, every = len(request.columns) > 1, read_texts(source, request)
        kept = (row for row in every if not skips or row.cells[needed].strip())
        return list(islice(kept, count)), {}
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
