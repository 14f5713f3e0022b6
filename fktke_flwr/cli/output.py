"""Print rows and tables on standard output."""

import csv
import io
import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

from fktke_flwr.data.columns import guarded

if TYPE_CHECKING:
    from rich.table import Table

_DIGITS = 4
_PIPE_WIDTH = 500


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
    if form is Format.JSONL:
        for row in rows:
            values = {column: _rounded(row.get(column)) for column in columns}
            file.write(json.dumps(values, ensure_ascii=False) + "\n")
        return
    writer = csv.writer(_Lines(file))
    writer.writerow(map(_cell, columns))
    writer.writerows(map(_cell, map(row.get, columns)) for row in rows)


def print_table(table: "Table") -> None:
    """Print a table. Into a file or a pipe, each row is one line."""
    from rich.console import Console

    Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH).print(table)


@dataclass
class _Lines:
    """If it ended lines with a line feed alone, a writer would leave a cell's return unquoted."""

    file: TextIO

    def write(self, line: str) -> None:
        self.file.write(line[:-2] + "\n")


def _rounded(value: object) -> object:
    return round(value, _DIGITS) if isinstance(value, float) else value


def _cell(value: object) -> object:
    if isinstance(value, str):
        return guarded(value)
    return guarded(";".join(value)) if isinstance(value, (list, tuple)) else _rounded(value)
