"""Print rows and tables on standard output."""

import csv
import io
import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

if TYPE_CHECKING:
    from rich.table import Table

_DIGITS = 4
_PIPE_WIDTH = 500
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


class Format(StrEnum):
    """How rows are printed."""

    CSV = "csv"
    JSONL = "jsonl"


FormatOption = Annotated[
    Format,
    typer.Option(
        "--format",
        case_sensitive=False,
        help="Choose the output's format. CSV puts ' before a text that a spreadsheet would run.",
    ),
]


def print_rows(
    columns: Sequence[str],
    rows: Iterable[Mapping[str, object]],
    form: Format,
    file: TextIO | None = None,
) -> None:
    """Print each row as it comes. A column that a row lacks is left empty."""
    file = file or sys.stdout
    if isinstance(file, io.TextIOWrapper):
        file.reconfigure(encoding="utf-8", newline="")
    if form is Format.CSV:
        print(_csv_line(columns), file=file)
    for row in rows:
        values = {column: _rounded(row.get(column)) for column in columns}
        if form is Format.JSONL:
            print(json.dumps(values, ensure_ascii=False), file=file)
        else:
            print(_csv_line(values.values()), file=file)


def print_table(table: "Table") -> None:
    """Print a table. Into a file or a pipe, each row is one line."""
    from rich.console import Console

    Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH).print(table)


def _csv_line(values: Iterable[object]) -> str:
    # If it ended lines with \n alone, the writer would leave a cell's \r unquoted.
    line = io.StringIO()
    csv.writer(line).writerow(map(_inert, values))
    return line.getvalue().removesuffix("\r\n")


def _rounded(value: object) -> object:
    return round(value, _DIGITS) if isinstance(value, float) else value


def _inert(value: object) -> object:
    text = ";".join(value) if isinstance(value, list | tuple) else value
    is_formula = isinstance(text, str) and _FORMULA.match(text) and not _NUMBER.fullmatch(text)
    return f"'{text}" if is_formula else text
