"""Tables that a caller holds in memory, as examples or as a federation's folder."""

import csv
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import starmap
from pathlib import Path
from typing import Any

from fktke_flwr import limits
from fktke_flwr.data.columns import Row, as_csv, as_text, names_all, spelt_as_in, with_class_names
from fktke_flwr.data.examples import Examples, Layout
from fktke_flwr.errors import FktkeError, refuse
from fktke_flwr.files import digest, private_folder, write_atomically, written_once

Table = Any
"""A DataFrame, a `datasets.Dataset`, or a dictionary of columns."""

FOLDER_PREFIX = "given-tables-"

_NAME = re.compile(r"\w[\w .-]{0,63}")


def federation_of_tables(
    run_folder: Path,
    clients: Mapping[str, Table],
    layout: Layout,
    public: Table | Iterable[str] | None,
    test: Table | None,
) -> Path:
    """Return a federation inside the run's folder, which has only the columns that are read."""
    if strays := [
        name for name in clients if not (isinstance(name, str) and _NAME.fullmatch(name))
    ]:
        raise FktkeError(f"{strays[0]!r} cannot name a client; use letters, digits and hyphens")
    tables = {
        f"clients/{name}": _columns(one, layout, f"the table of {name}")
        for name, one in clients.items()
    }
    if test is not None:
        tables["test"] = _columns(test, layout, "test")
    if public is not None:
        tables["public"] = _columns(public, replace(layout, label_column=None), "public")

    def write(folder: Path) -> None:
        private_folder(folder / "clients")
        for name, columns in tables.items():
            content = as_csv([columns, *zip(*columns.values(), strict=True)], quoting=csv.QUOTE_ALL)
            write_atomically(folder / f"{name}.csv", content.encode(layout.encoding, "replace"))

    return written_once(run_folder / f"{FOLDER_PREFIX}{digest(tables, layout.encoding)[:8]}", write)


def examples_of(
    table: Table,
    layout: Layout,
    what: str,
    most_rows: int = limits.TABLE_ROWS,
    on_faults: Callable[[list[str]], object] = refuse,
) -> Examples:
    """Return a table's sound examples. By default, one error lists all of its faulty cells."""
    columns = list(_columns(table, layout, what).values())
    count = len(columns) - len(layout.columns_beside_text)
    texts = ["\n".join(filter(str.strip, cells)) for cells in zip(*columns[:count], strict=True)]
    rows = list(starmap(Row, enumerate(zip(texts, *columns[count:], strict=True), start=1)))
    examples, faults = layout.sort_out(what, rows, {}, most_rows)
    (on_faults if examples else refuse)(faults)
    return examples


def _header(table: Table) -> list[Any] | None:
    if isinstance(table, Mapping):
        return list(table)
    names = [one for one in ("column_names", "columns") if hasattr(type(table), one)]
    return list(getattr(table, names[0])) if names else None


def _columns(table: Table, layout: Layout, what: str) -> dict[str, list[str]]:
    if (keys := _header(table)) is None and not (
        layout.label_column or isinstance(table, str | Path)
    ):
        first, *others = keys = layout.text_column.split(",")
        table = {first: (texts := list(table))} | {name: [""] * len(texts) for name in others}
    if keys is None:
        raise FktkeError(
            f"{what} is a {type(table).__name__}; give a DataFrame, a Dataset or a dict of columns"
        )
    key_of = {str(key): key for key in keys}
    header, whole = list(map(str, keys)), layout.text_column
    wanted = [whole] if names_all(header, [whole]) else whole.split(",")
    try:
        names = spelt_as_in(header, [*wanted, *layout.columns_beside_text])
        columns = {name: list(map(as_text, _cells(table, key_of[name]))) for name in names}
    except ValueError as error:
        raise FktkeError(f"{what}: {error}") from error
    if len(set(map(len, columns.values()))) > 1:
        raise FktkeError(f"{what}: the columns differ in length")
    return columns


def _cells(table: Table, key: Any) -> Sequence[object]:
    """Return a column as Python's values. A `ClassLabel` gives its names."""
    column = table[key]
    if hasattr(column, "isna"):  # pandas has several kinds of missing value.
        return list(column.astype(object).where(~column.isna(), None))
    cells = column.to_pylist() if hasattr(column, "to_pylist") else list(column)
    return with_class_names(cells, getattr(table, "features", {}).get(key))
