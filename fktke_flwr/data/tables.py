"""Read named columns from any table, a row at a time and always as text."""

import codecs
import csv
import json
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice, takewhile
from pathlib import Path
from typing import Any, NamedTuple

from fktke_flwr import limits
from fktke_flwr.data.typed_tables import TypedTable, open_data_set, open_parquet
from fktke_flwr.errors import FktkeError

ARRAYS = ".npz"
"""The suffix of the one kind of table that holds no texts."""

_SEPARATORS = ",;\t|"
# A one-column file has no separator, so a spreadsheet may leave its commas unquoted.
_NO_SEPARATOR = "\x1f"
_HEADER_WITHIN_ROWS = 20
_FENCE = "```"
_OTHER_NAMES = "Name your columns with --text-column or --set text_column=NAME, and likewise labels"

# Far over the limit on a text, so that a longer text is named as such, and not as a stray quote.
csv.field_size_limit(max(csv.field_size_limit(), 10 * limits.TEXT_CHARACTERS))


class Row(NamedTuple):
    """The wanted cells of a row, and its number as a spreadsheet shows it."""

    number: int
    cells: tuple[str, ...]


def read_rows(source: str | Path, columns: Sequence[str], encoding: str = "utf-8") -> Iterator[Row]:
    """Yield `columns` from a file, or from a data set named `NAME[:CONFIG][@SPLIT]`.

    Column names match whatever their case. Rows that are empty in every column are skipped.
    """
    path = Path(source)
    reader = _READERS.get(path.suffix.lower())
    if reader is None and path.is_file():
        raise FktkeError(f"{source}: cannot read texts from this file; use {', '.join(_READERS)}")
    with naming_faults(source, encoding):
        if reader:
            with_mark = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
            yield from reader(path, columns, with_mark)
        else:
            yield from _read_typed(open_data_set(str(source)), columns)


def read_texts(
    source: str | Path, text_column: str, others: Sequence[str] = (), encoding: str = "utf-8"
) -> Iterator[Row]:
    """Yield each row's text, and then its `others`. A text may be of several columns, as `a,b`."""
    columns = [name for name in text_column.split(",") if name.strip()] or [text_column]
    if (
        len(columns) > 1
        and not _has(source, columns, encoding)
        and _has(source, [text_column], encoding)
    ):
        columns = [text_column]
    for number, cells in read_rows(source, [*columns, *others], encoding):
        text = "\n".join(filter(str.strip, cells[: len(columns)])) if columns[1:] else cells[0]
        yield Row(number, (text, *cells[len(columns) :]))


def _has(source: str | Path, columns: Sequence[str], encoding: str) -> bool:
    try:
        next(read_rows(source, columns, encoding), None)
    except FktkeError:
        return False
    return True


@contextmanager
def naming_faults(source: str | Path, encoding: str = "utf-8") -> Iterator[None]:
    """Turn what goes wrong in reading a table into an error that names it."""
    try:
        yield
    except UnicodeDecodeError as error:
        raise FktkeError(
            f"{source}: the file is not {encoding.upper()}; save it as UTF-8, or name its"
            " encoding, such as cp1252, with --encoding or the setting encoding"
        ) from error
    except OSError as error:
        raise FktkeError(f"{source}: {error.strerror or error}") from error
    except (ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise FktkeError(f"{source}: {error}") from error


def is_table(path: Path) -> bool:
    """Tell a table from its neighbours, such as hidden files and Excel's lock files."""
    return path.suffix.lower() in (*_READERS, ARRAYS) and not path.name.startswith((".", "~$"))


def as_text(value: object) -> str:
    """Return a typed cell as a person would have typed it."""
    if isinstance(value, list | dict | bytes):
        raise ValueError(f"a cell holds a {type(value).__name__}, where one text was expected")
    if value is None or value != value:
        return ""
    # Typed formats may hold the label 7 as 7.0.
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def spelt_as_in(header: Sequence[str], columns: Sequence[str]) -> list[str]:
    """Return the header's own names for `columns`."""
    return [header[at] for at in _positions(header, columns)]


def names_all(header: Sequence[str], columns: Sequence[str]) -> bool:
    """Tell whether the header has every one of `columns`, in any letter case."""
    return set(_folded(columns)) <= set(_folded(header))


def _read_delimited(path: Path, columns: Sequence[str], encoding: str) -> Iterator[Row]:
    with path.open(encoding=encoding, newline="") as file:
        top = list(islice(file, _HEADER_WITHIN_ROWS))
        start, separator = _find_header(top, columns)
        file.seek(0)
        lines: Iterable[str] = islice(file, start, None)
        if any(line.startswith(_FENCE) for line in top[:start]):  # Pasted from Markdown.
            lines = takewhile(lambda line: line.strip() != _FENCE, lines)
        yield from _select(_split(lines, separator, start + 1), columns)


def _find_header(lines: Sequence[str], columns: Sequence[str]) -> tuple[int, str]:
    """Return the header's line and the separator under which it names `columns`."""
    readings = [
        (index, separator, next(csv.reader([line[:10_000]], delimiter=separator), []))
        for index, line in enumerate(lines)
        for separator in _SEPARATORS
    ]
    for index, separator, names in readings:
        if names_all(names, columns):
            return index, separator if len(names) > 1 else _NO_SEPARATOR
    filled = [(index, names) for index, _, names in readings if any(names)]
    first_line = [names for index, names in filled if index == filled[0][0]]
    raise _missing_columns(max(first_line, key=len, default=[]), columns)


def _split(lines: Iterable[str], separator: str, number: int) -> Iterator[tuple[int, list[str]]]:
    try:
        for cells in csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=True):
            yield number, cells
            number += 1
    except csv.Error as error:
        raise ValueError(
            f"row {number}: {error}; close every quoted cell, and double the quotes inside it"
        ) from error


def _read_workbook(path: Path, columns: Sequence[str], _: str) -> Iterator[Row]:
    import openpyxl

    try:
        workbook = openpyxl.load_workbook(path, read_only=True, data_only=True)
    except KeyError as error:
        raise ValueError("the file is not an Excel workbook") from error
    try:
        found: dict[str, int] = {}
        first_filled: list[str] = []
        for sheet in workbook.worksheets:
            sheet.reset_dimensions()  # Writers misstate them.
            for number, cells in islice(_sheet_rows(sheet), _HEADER_WITHIN_ROWS):
                first_filled = first_filled if any(first_filled) else cells
                if names_all(cells, columns):
                    found.setdefault(sheet.title, number)
        if not found:
            raise _missing_columns(first_filled, columns)
        if len(found) > 1:
            raise ValueError(f"the sheets {', '.join(found)} all have these columns; keep one")
        [(title, header)] = found.items()
        rows = islice(_sheet_rows(workbook[title]), header - 1, None)
        yield from _select(rows, columns, ragged=True)
    finally:
        workbook.close()


def _sheet_rows(sheet: Any) -> Iterator[tuple[int, list[str]]]:
    for number, values in enumerate(sheet.iter_rows(values_only=True), start=1):
        yield number, [as_text(value) for value in values]


def _select(
    rows: Iterator[tuple[int, list[str]]], columns: Sequence[str], *, ragged: bool = False
) -> Iterator[Row]:
    """Pick `columns` from rows of which the first is the header."""
    _, header = next(rows)
    positions = _positions(header, columns)
    for number, cells in rows:
        if not ragged and any(cell.strip() for cell in cells[len(header) :]):
            raise ValueError(
                f"row {number} has {len(cells)} cells but the header has {len(header)};"
                " put quotes around a text that holds the separator"
            )
        cells += [""] * (len(header) - len(cells))
        if any(cell.strip() for cell in cells):
            yield Row(number, tuple(cells[position] for position in positions))


def _read_json_lines(path: Path, columns: Sequence[str], encoding: str) -> Iterator[Row]:
    with path.open(encoding=encoding) as file:
        for number, line in enumerate(file, start=1):
            if not line.strip():
                continue
            try:
                record = json.loads(
                    line, parse_int=str, parse_float=str, parse_constant=lambda _: ""
                )
                if not isinstance(record, dict):
                    raise ValueError("each line must hold one JSON object")
                values = list(record.values())
                cells = tuple(as_text(values[at]) for at in _positions(list(record), columns))
                "".join(cells).encode()  # JSON can spell half a character, which nothing can read.
            except json.JSONDecodeError as error:
                cause = f"{error.msg} at character {error.pos + 1}"
                raise ValueError(f"row {number} is not one JSON object: {cause}") from error
            except ValueError as error:
                raise ValueError(f"row {number}: {error}") from error
            yield Row(number, cells)


def _read_lines(path: Path, columns: Sequence[str], encoding: str) -> Iterator[Row]:
    if len(columns) > 1:
        raise ValueError("a .txt file holds one text a line and no labels; use a table")
    with path.open(encoding=encoding) as file:
        for number, line in enumerate(file, start=1):
            if line.strip():
                yield Row(number, (line.rstrip("\n"),))


def _read_typed(table: TypedTable, columns: Sequence[str]) -> Iterator[Row]:
    for number, cells in table.rows(spelt_as_in(table.columns, columns)):
        yield Row(number, tuple(map(as_text, cells)))


def _folded(names: Iterable[str]) -> list[str]:
    return [name.strip().casefold() for name in names]


def _positions(header: Sequence[str], columns: Sequence[str]) -> list[int]:
    if not names_all(header, columns):
        raise _missing_columns(header, columns)
    names = _folded(header)
    for column in _folded(columns):
        if names.count(column) > 1:
            raise ValueError(f"two columns are named {column!r}; rename one")
    return [names.index(column) for column in _folded(columns)]


def _missing_columns(header: Sequence[str], columns: Sequence[str]) -> ValueError:
    missing = " or ".join(repr(name) for name in columns if not names_all(header, [name]))
    found = ", ".join(repr(name[:40]) for name in header[:10] if name) or "nothing"
    return ValueError(f"the table has no column named {missing}; found {found}. {_OTHER_NAMES}")


_READERS: dict[str, Callable[[Path, Sequence[str], str], Iterator[Row]]] = {
    ".csv": _read_delimited,
    ".tsv": _read_delimited,
    ".jsonl": _read_json_lines,
    ".parquet": lambda path, columns, _: _read_typed(open_parquet(path), columns),
    ".xlsx": _read_workbook,
    ".txt": _read_lines,
}
