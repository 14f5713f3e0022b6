"""What every reader of tables shares: the rows that it gives, and how it finds their columns."""

import bz2
import csv
import gzip
import io
import lzma
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, time
from pathlib import Path
from typing import IO, Any, NamedTuple

HEADER_WITHIN_ROWS = 20
COMPRESSIONS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}

_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
_OTHER_NAMES = "Name your columns with --text-column or --set text_column=NAME, and likewise labels"


class ContentError(ValueError):
    """A fault in what a table holds, and not in its file."""


class MissingColumnsError(ContentError):
    """A table lacks a column that was asked for."""


class Row(NamedTuple):
    """The wanted cells of a row, and its number as a spreadsheet shows it."""

    number: int
    cells: tuple[str, ...]


class Request(NamedTuple):
    """What is to be read of a table."""

    columns: Sequence[str]
    encoding: str = "utf-8"
    keep_blank: bool = False
    """Whether empty rows count, as they must where answers are pasted back by position."""
    on_header: Callable[[Sequence[str]], object] = len
    """The reader calls this with the names of all the table's columns."""
    on_extra_cells: Callable[[int], object] | None = None
    """If given, a row with too many cells is left out, and this is called with its number."""

    def open(self, path: Path, newline: str | None = None) -> IO[str]:
        """Open a file of plain text, which may be compressed."""
        encoding = "utf-8-sig" if self.encoding == "utf-8" else self.encoding
        opener = COMPRESSIONS.get(path.suffix.lower(), open)
        file: IO[str] = opener(path, "rt", encoding=encoding, newline=newline)
        return file


def as_text(value: object) -> str:
    """Return a typed cell as a person would have typed it."""
    if isinstance(value, str):
        return value
    if isinstance(value, list | dict | bytes):
        raise ValueError(f"a cell holds a {type(value).__name__}, where one text was expected")
    if value is None or value != value:
        return ""
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    # Typed formats may hold the label 7 as 7.0.
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def with_class_names(cells: list[Any], feature: object) -> list[Any]:
    """Return a column's cells, with the names for the numbers if its feature is a `ClassLabel`."""
    if not (names := getattr(feature, "names", None)):
        return cells
    return [None if cell is None or cell < 0 else names[cell] for cell in cells]


def as_csv(rows: Iterable[Iterable[object]], **dialect: Any) -> str:
    """Return the content of a CSV file."""
    csv.writer(content := io.StringIO(), **dialect).writerows(rows)
    return content.getvalue()


def guarded(text: str) -> str:
    """Put an apostrophe before a text that a spreadsheet would run."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def unguarded(cell: str) -> str:
    """Undo `guarded`."""
    return cell[1:] if cell and guarded(cell[1:]) == cell else cell


def names_all(header: Sequence[str], columns: Sequence[str]) -> bool:
    """Tell whether the header has every one of `columns`, in any letter case."""
    return set(folded(columns)) <= set(folded(header))


def is_header(row: Sequence[str], above: Sequence[Sequence[str]], columns: Sequence[str]) -> bool:
    """Tell a header, which may stand below a title, from data that holds a column's name."""
    if not names_all(row, columns):
        return False
    if len(set(folded(row)) & {*folded(columns), "label"}) > 1:
        return True
    *_, second_last, last = [0, 0, *map(_filled, above)]
    return last < max(2, _filled(row) - 1) if _filled(row) > 1 else not (last and second_last)


def positions(header: Sequence[str], columns: Sequence[str]) -> list[int]:
    """Return where the header has each of `columns`."""
    if not names_all(header, columns):
        raise missing_columns(header, columns)
    names = folded(header)
    for column in folded(columns):
        if names.count(column) > 1:
            raise ContentError(f"two columns are named {column!r}; rename one")
    return [names.index(column) for column in folded(columns)]


def spelt_as_in(header: Sequence[str], columns: Sequence[str]) -> list[str]:
    """Return the header's own names for `columns`."""
    return [header[at] for at in positions(header, columns)]


def missing_columns(header: Sequence[str], columns: Sequence[str]) -> ValueError:
    """Return the error that says what the table has instead."""
    missing = " or ".join(repr(name) for name in columns if not names_all(header, [name]))
    found = ", ".join(repr(name[:40]) for name in header[:10] if name) or "nothing"
    return MissingColumnsError(
        f"the table has no column named {missing}; found {found}. {_OTHER_NAMES}"
    )


def folded(names: Iterable[str]) -> list[str]:
    """Return names in lower case, with _ between words and nothing unseen around them."""
    return [re.sub("[ -]", "_", name.strip().strip("\ufeff\u200b").casefold()) for name in names]


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)
