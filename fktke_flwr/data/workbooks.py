"""Read Excel's workbooks, each cell as Excel shows it."""

import re
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from decimal import ROUND_HALF_UP, Decimal, localcontext
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from fktke_flwr.data.columns import (
    HEADER_WITHIN_ROWS,
    ContentError,
    Request,
    Row,
    as_text,
    folded,
    is_header,
    missing_columns,
    positions,
)

_PLAIN_FORMAT = re.compile(r"(?P<thousands>#,##)?(?P<whole>0+)(\.(?P<decimals>0+))?(?P<percent>%)?")
_DIGITS_SHOWN = 15


def read_workbook(path: Path, request: Request) -> Iterator[Row]:
    """Yield the rows of the one visible sheet that has the columns."""
    with _opened(path, values=True) as workbook:
        sheet, last, header = _find_header(workbook, request)
        places, names = positions(header, request.columns), folded(request.columns)
        request.on_header(header)
        formulas = cache(lambda: _formula_cells(path, sheet.title, places))
        for number, row in enumerate(sheet.iter_rows(min_row=last + 1), start=last + 1):
            wanted = [row[at] for at in places if at < len(row)]
            for cell in wanted:
                if cell.data_type == "e":
                    raise ContentError(f"row {number} shows the error {cell.value}; mend that cell")
                is_unset = cell.value is None and cell.data_type == "n"
                if is_unset and hasattr(cell, "column") and cell.coordinate in formulas():
                    raise ContentError(
                        f"row {number} has a formula that was never calculated; open the workbook"
                        " in a spreadsheet, and save it again"
                    )
            cells = tuple(_shown(row[at]) if at < len(row) else "" for at in places)
            if not ("".join(cells).strip() or any(_shown(cell).strip() for cell in row)):
                continue
            if request.keep_blank:
                yield from (Row(blank, ("",) * len(places)) for blank in range(last + 1, number))
            elif (
                len(header) > 1
                and folded(cells) == names
                and folded(map(_shown, row)) == folded(header)
            ):
                continue  # Two exports were joined here.
            yield Row(last := number, cells)


@contextmanager
def _opened(path: Path, *, values: bool) -> Iterator[Any]:
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"):  # They are about styles and extensions.
            workbook = openpyxl.load_workbook(path, read_only=True, data_only=values)
        with closing(workbook):
            for sheet in workbook.worksheets:
                sheet.reset_dimensions()  # Writers misstate them.
            yield workbook
    except (OSError, ContentError):
        raise
    except Exception as error:  # The archive, its XML and each of its parts raise their own kinds.
        raise ValueError(
            f"the file is no whole Excel workbook ({error}); save it again from a spreadsheet"
        ) from error


def _find_header(workbook: Any, request: Request) -> tuple[Any, int, list[str]]:
    found = {}
    first_filled: list[list[str]] = []
    for sheet in (one for one in workbook.worksheets if one.sheet_state == "visible"):
        top = [list(map(_shown, row)) for row in islice(sheet.iter_rows(), HEADER_WITHIN_ROWS)]
        first_filled += filter(any, top)
        if at := [at for at, row in enumerate(top) if is_header(row, top[:at], request.columns)]:
            found[sheet.title] = sheet, at[0] + 1, top[at[0]]
    if len(found) > 1:
        raise ContentError(f"the sheets {', '.join(found)} all have these columns; keep one")
    if not found:
        raise missing_columns(next(iter(first_filled), []), request.columns)
    return found.popitem()[1]


def _formula_cells(path: Path, title: str, places: list[int]) -> set[str]:
    with _opened(path, values=False) as workbook:
        cells = (row[at] for row in workbook[title].iter_rows() for at in places if at < len(row))
        return {cell.coordinate for cell in cells if cell.data_type == "f"}


def _shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, str):  # Excel escapes a carriage return, and shows it as a line break.
        return re.sub("_x000D_\n?", "\n", value) if "_x000D_" in value else value
    if isinstance(value, bool):
        return str(value).upper()
    if not isinstance(value, int | float):
        return as_text(value)
    if not (form := _PLAIN_FORMAT.fullmatch(cell.number_format)):
        return as_text(value if isinstance(value, int) else float(f"{value:.{_DIGITS_SHOWN}g}"))
    decimals, comma = len(form["decimals"] or ""), "," if form["thousands"] else ""
    width = len(form["whole"]) + (decimals and decimals + 1) + bool(form["percent"])
    with localcontext(rounding=ROUND_HALF_UP):  # Excel rounds the decimal digits, and a half up.
        digits = Decimal(value if isinstance(value, int) else f"{value:.{_DIGITS_SHOWN}g}")
        return f"{digits:0{width}{comma}.{decimals}{form['percent'] or 'f'}}"
