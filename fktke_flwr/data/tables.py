"""Read named columns from any table, a row at a time and always as text."""

import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePath

from fktke_flwr.data.columns import (
    COMPRESSIONS,
    MissingColumnsError,
    Request,
    Row,
    as_text,
    spelt_as_in,
)
from fktke_flwr.data.delimited import read_delimited, read_lines
from fktke_flwr.data.records import read_records
from fktke_flwr.data.typed_tables import TypedTable, open_data_set, open_parquet
from fktke_flwr.data.workbooks import read_workbook
from fktke_flwr.errors import FktkeError

ARRAYS = ".npz"
"""The suffix of the one kind of table that holds no texts."""


def read_rows(source: str | Path, request: Request) -> Iterator[Row]:
    """Yield some columns from a file, a folder of parts, or a data set `NAME[:CONFIG][@SPLIT]`.

    Column names match whatever their case.
    """
    path = Path(source)
    reader = _READERS.get(format_of(path))
    if reader is None and path.is_file():
        raise FktkeError(
            f"{source}: cannot read texts from this file; save it as {', '.join(_READERS)}"
        )
    with naming_faults(source, request.encoding):
        if reader:
            yield from reader(path, request)
        elif isinstance(opened := open_data_set(str(source)), TypedTable):
            yield from _read_typed(opened, request)
        else:
            yield from _read_parts(opened, request)


def read_texts(source: str | Path, request: Request) -> Iterator[Row]:
    """Yield rows whose first column is a text, which may be of several columns, as in `a,b`."""
    whole, *others = request.columns
    parts = [name for name in whole.split(",") if name.strip()]
    if len(parts) < 2 or (
        not has_columns(source, request._replace(columns=parts))
        and has_columns(source, request._replace(columns=[whole]))
    ):
        return read_rows(source, request)
    return (
        Row(number, ("\n".join(filter(str.strip, cells[: len(parts)])), *cells[len(parts) :]))
        for number, cells in read_rows(source, request._replace(columns=[*parts, *others]))
    )


@contextmanager
def naming_faults(source: str | Path, encoding: str = "utf-8") -> Iterator[None]:
    """Turn what goes wrong in reading a table into an error that names it."""
    try:
        yield
    except UnicodeError as error:
        raise FktkeError(
            f"{source}: the file is not {encoding.upper()}; save it as UTF-8, or name its encoding,"
            " such as cp1252 or utf-16, with --encoding or the setting encoding"
        ) from error
    except OSError as error:
        raise FktkeError(f"{source}: {error.strerror or error}") from error
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error, lzma.LZMAError) as error:
        raise FktkeError(f"{source}: {error}") from error


def format_of(path: PurePath) -> str:
    """Return a file's suffix in lower case, or for compressed plain text the one before it."""
    inner = path.with_suffix("").suffix.lower() if path.suffix else ""
    is_packed = path.suffix.lower() in COMPRESSIONS and inner in _PLAIN_TEXT
    return inner if is_packed else path.suffix.lower()


def name_of(path: PurePath) -> str:
    """Return a file's name without its format and compression."""
    return path.with_suffix("").stem if format_of(path) != path.suffix.lower() else path.stem


def is_table(path: PurePath) -> bool:
    """Tell a table from its neighbours, such as hidden files and Excel's lock files."""
    return format_of(path) in (*_READERS, ARRAYS) and not path.name.startswith((".", "~$"))


def header_of(source: str | Path, request: Request) -> list[str]:
    """Return the names of all columns of a table that has the requested ones."""
    header: list[str] = []
    next(read_rows(source, request._replace(on_header=header.extend)), None)
    return header


def has_columns(source: str | Path, request: Request) -> bool:
    """Tell whether the table's header names these columns. Other faults are left to the reader."""
    try:
        next(read_rows(source, request), None)
    except FktkeError as error:
        return not isinstance(error.__cause__, MissingColumnsError)
    return True


def _read_parts(files: Sequence[Path], request: Request) -> Iterator[Row]:
    """Read files as one table, whose rows are counted on from file to file."""
    number = 0
    for file in files:
        before = number
        for within, cells in read_rows(file, request):
            yield Row(number := before + within, cells)


def _read_typed(table: TypedTable, request: Request) -> Iterator[Row]:
    request.on_header(table.columns)
    for number, cells in table.rows(spelt_as_in(table.columns, request.columns)):
        yield Row(number, tuple(map(as_text, cells)))


_Reader = Callable[[Path, Request], Iterator[Row]]
_PLAIN_TEXT: dict[str, _Reader] = {
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".jsonl": read_records,
    ".json": read_records,
    ".txt": read_lines,
}
_READERS: dict[str, _Reader] = _PLAIN_TEXT | {
    ".parquet": lambda path, request: _read_typed(open_parquet(path), request),
    ".xlsx": read_workbook,
    ".xlsm": read_workbook,
}
