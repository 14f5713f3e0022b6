"""Read CSV, TSV and files of one text a line, so that no row merges with another or vanishes."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, takewhile
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING

from fktke_flwr import limits
from fktke_flwr.data.columns import (
    HEADER_WITHIN_ROWS,
    Request,
    Row,
    folded,
    is_header,
    missing_columns,
    positions,
)

if TYPE_CHECKING:
    from _csv import Reader

_SEPARATORS = ",;\t|"
# A one-column file has no separator, so a spreadsheet may leave its commas unquoted.
_NO_SEPARATOR = "\x1f"
_FENCE = "```"  # Around a table that was copied from Markdown.
_RULE = re.compile(r"\|?( *+:?-{3,}+:? *+\|?)+\s*")  # Below the header of a table in Markdown.
_MARK_AND_QUOTES = 3  # Around the first name of a header that a second export has brought.
_ROWS_SAMPLED = 2000
_QUOTE_RIGHTLY = "close every quoted cell, and double the quotes inside it"

# Far over the limit on a text, so that a longer text is named as such, and not as a stray quote.
csv.field_size_limit(max(csv.field_size_limit(), 10 * limits.TEXT_CHARACTERS))


def read_delimited(path: Path, request: Request) -> Iterator[Row]:
    """Yield the rows of a table whose cells are separated by commas, semicolons, tabs or bars."""
    table = _Table.find(path, request)
    is_tabbed = table.separator == "\t" or ".tsv" in map(str.lower, path.suffixes)
    if is_tabbed and table.separator in ("\t", _NO_SEPARATOR) and not table.seems_quoted():
        table = replace(table, is_quoted=False)
    return table.rows()


def read_lines(path: Path, request: Request) -> Iterator[Row]:
    """Yield one text a line, unless the file is a table with tabs, as Excel's "Unicode text" is."""
    with request.open(path) as file:
        is_table = "\t" in (first := file.readline()) and is_header(
            first.split("\t"), [], request.columns
        )
        if not is_table and len(request.columns) > 1:
            raise ValueError("a .txt file holds one text a line and no labels; use a table")
        file.seek(0)
        last = 0
        for number, line in enumerate(() if is_table else file, start=1):
            if line.strip():
                if request.keep_blank:
                    yield from (Row(blank, ("",)) for blank in range(last + 1, number))
                yield Row(last := number, (line.rstrip("\n"),))
    if is_table:
        yield from read_delimited(path, request)


@dataclass(frozen=True)
class _Table:
    path: Path
    request: Request
    start: int
    """The number of lines above the header."""
    separator: str
    header: list[str]
    is_fenced: bool
    is_spaced: bool
    is_quoted: bool = True

    @classmethod
    def find(cls, path: Path, request: Request) -> "_Table":
        """Find the header's line, and the separator under which it names the columns."""
        with request.open(path, newline="") as file:
            top = [line[:100_000] for line in islice(file, HEADER_WITHIN_ROWS)]
        readings = {
            sign: [
                next(csv.reader([line], delimiter=sign, skipinitialspace=True), []) for line in top
            ]
            for sign in _SEPARATORS
        }
        for at, line in enumerate(top):
            for sign, rows in readings.items():
                if is_header(rows[at], rows[:at], request.columns):
                    is_fenced = any(above.startswith(_FENCE) for above in top[:at])
                    separator = sign if len(rows[at]) > 1 else _NO_SEPARATOR
                    return cls(
                        path, request, at, separator, rows[at], is_fenced, f"{separator} " in line
                    )
        first = next((at for at, line in enumerate(top) if line.strip()), None)
        found = [] if first is None else max((rows[first] for rows in readings.values()), key=len)
        if any("\0" in name for name in found):
            raise UnicodeError  # UTF-16 with no mark decodes as UTF-8, into nonsense.
        raise missing_columns(found, request.columns)

    def rows(self) -> Iterator[Row]:
        places, width = positions(self.header, self.request.columns), len(self.header)
        self.request.on_header(self.header)
        pick, keep_blank = itemgetter(*places), self.request.keep_blank
        is_single, first_name = len(places) == 1, self.header[0]
        number = last = self.start + 1
        reader = self._reader(self._lines())
        lines_read = 0
        try:
            for cells in reader:
                number += 1
                if len(cells) != width:
                    if (note := self.request.on_extra_cells) and "".join(cells[width:]).strip():
                        note(number)
                        cells = []
                    if not cells:
                        lines_read = reader.line_num
                        continue
                    cells = self._fitted(cells, number)
                if reader.line_num != (lines_read := lines_read + 1):
                    lines_read = reader.line_num
                    self._require_one_row(cells, number)
                if keep_blank:
                    if width == 1 and number != last + 1:  # There an empty line is an empty cell.
                        yield from (
                            Row(blank, ("",) * len(places)) for blank in range(last + 1, number)
                        )
                    last = number
                elif not cells[0].strip():
                    if not "".join(cells).strip() or (
                        not first_name and self._is_header_again(cells)
                    ):
                        continue
                elif len(cells[0]) <= len(first_name) + _MARK_AND_QUOTES and self._is_header_again(
                    cells
                ):
                    continue
                yield Row(number, (pick(cells),) if is_single else pick(cells))
        except csv.Error as error:
            cause = str(error).replace(f"'{_NO_SEPARATOR}'", "the line's end")
            raise ValueError(f"row {number + 1}: {cause}; {_QUOTE_RIGHTLY}") from error

    def seems_quoted(self) -> bool:
        """Tell a spreadsheet's TSV, which quotes cells as CSV does, from a plain one."""
        header_line = next(self._lines(with_header=True))
        if '"' in header_line or not any('"' in line for line in self._lines()):
            return '"' in header_line
        try:
            is_merged = any("\n" in cell for cells in self._reader(self._lines()) for cell in cells)
        except csv.Error:
            return False
        if is_merged:  # Then `rows` refuses a cell whose lines may as well be rows.
            return True
        is_always_quoted, needs_its_quotes = True, True
        for line in filter(str.strip, self._lines()):
            cells = line.rstrip("\r\n").split(self.separator)
            quoted = [cell for cell in cells if cell.startswith('"')]
            if any(cell.count('"') != 2 or cell == '""' for cell in quoted):
                return True
            is_always_quoted &= bool(quoted)
            needs_its_quotes &= all((cell in quoted) == ("," in cell) for cell in cells)
        return is_always_quoted or needs_its_quotes

    def _lines(self, *, with_header: bool = False) -> Iterator[str]:
        with self.request.open(self.path, newline="") as file:
            lines = islice(file, self.start + (not with_header), None)
            if self.is_fenced:
                yield from takewhile(lambda line: line.strip() != _FENCE, lines)
                if any(line.startswith(_FENCE) for line in lines):
                    raise ValueError("the file holds several fenced tables; keep one")
            elif self.separator == "|":
                yield from ("\n" if _RULE.fullmatch(line) else line for line in lines)
            else:
                yield from lines

    def _reader(self, lines: Iterable[str]) -> "Reader":
        return csv.reader(
            lines,
            delimiter=self.separator,
            quoting=csv.QUOTE_MINIMAL if self.is_quoted else csv.QUOTE_NONE,
            skipinitialspace=self.is_spaced,
            strict=True,
        )

    def _fitted(self, cells: list[str], number: int) -> list[str]:
        width = len(self.header)
        if "".join(cells[width:]).strip():
            raise ValueError(
                f"row {number} has {len(cells)} cells but the header has {width};"
                " put quotes around a text that holds the separator"
            )
        return (cells + [""] * width)[:width]

    def _is_header_again(self, cells: list[str]) -> bool:
        """Tell whether two exports were joined here."""
        return len(cells) > 1 and folded(cell.strip('\ufeff"') for cell in cells) == folded(
            self.header
        )

    def _require_one_row(self, cells: list[str], number: int) -> None:
        """Refuse a cell whose lines each read as a whole row. Two stray quotes make one."""
        rows = [
            line.split(self.separator) for line in self.separator.join(cells).splitlines() if line
        ]
        if len(cells) == 1 or len(rows) == 1 or any(len(row) != len(cells) for row in rows):
            return
        if self.separator == "\t" or any(
            map(self._is_usual, range(len(cells)), zip(*rows, strict=True))
        ):
            raise ValueError(
                f"row {number}: a quoted cell holds {len(rows)} lines that read as whole rows;"
                " remove the stray quotes, or if the text is right, save the table as .xlsx"
            )

    def _is_usual(self, column: int, cells: Sequence[str]) -> bool:
        """Tell whether these are all values that the column has, or numbers like its ids."""
        values, id_shapes = self._usual_values[column]
        return all(cell in values or _shape(cell) in id_shapes for cell in cells) and any(
            cells[:-1]
        )

    @cached_property
    def _usual_values(self) -> list[tuple[set[str], set[str]]]:
        rows: list[list[str]] = []
        with suppress(csv.Error):  # `rows` will name that fault.
            rows.extend(islice(filter(None, self._reader(self._lines())), _ROWS_SAMPLED))
        found = []
        for at in range(len(self.header)):
            values = {row[at] for row in rows if at < len(row) and row[at]}
            are_ids = len(values) > max(2, 0.9 * len(rows))
            found.append(
                (values, {_shape(one) for one in values if are_ids and _shape(one) != one})
            )
        return found


def _shape(cell: str) -> str:
    return re.sub(r"\d+", "#", cell)
