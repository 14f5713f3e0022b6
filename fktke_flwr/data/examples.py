"""Whole tables of texts, with or without labels, checked cell by cell."""

import csv
import io
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from fktke_flwr import limits
from fktke_flwr.data.labels import canonical
from fktke_flwr.data.tables import read_rows
from fktke_flwr.errors import FktkeError
from fktke_flwr.files import write_atomically
from fktke_flwr.phrases import name_rows


@dataclass(frozen=True)
class Examples:
    """Texts, their labels if they have any, and the rows that they came from."""

    texts: list[str]
    labels: list[str] = field(default_factory=list)
    rows: list[int] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, indices: Sequence[int]) -> "Examples":
        """Return the labelled examples at `indices`."""
        return Examples([self.texts[at] for at in indices], [self.labels[at] for at in indices])


def read_examples(
    source: str | Path,
    text_column: str = "text",
    label_column: str | None = "label",
    *,
    most_rows: int = limits.TABLE_ROWS,
) -> Examples:
    """Read a table, or raise one error that lists all of its faulty cells."""
    examples, faults = scan_examples(source, text_column, label_column, most_rows=most_rows)
    if faults:
        raise FktkeError("\n".join(faults))
    return examples


def scan_examples(
    source: str | Path,
    text_column: str,
    label_column: str | None,
    *,
    most_rows: int = limits.TABLE_ROWS,
) -> tuple[Examples, list[str]]:
    """Return a table's sound rows, and a message for each kind of fault in the rest."""
    columns = [text_column] if label_column is None else [text_column, label_column]
    longest = (limits.TEXT_CHARACTERS, limits.LABEL_CHARACTERS)
    examples = Examples([])
    faulty_rows: dict[str, list[int]] = defaultdict(list)
    try:
        rows = list(islice(read_rows(source, columns), most_rows + 1))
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
        for fault in faults:
            faulty_rows[fault].append(number)
        if not faults:
            examples.texts.append(cells[0])
            examples.labels.extend(map(canonical, cells[1:]))
            examples.rows.append(number)
    return examples, [f"{source}: {fault} in {name_rows(at)}" for fault, at in faulty_rows.items()]


def write_examples(path: Path, examples: Examples) -> None:
    """Write a CSV file that reads back as the same examples."""
    content = io.StringIO()
    writer = csv.writer(content)
    if examples.labels:
        writer.writerows([("text", "label"), *zip(examples.texts, examples.labels, strict=True)])
    else:
        writer.writerows([text] for text in ["text", *examples.texts])
    write_atomically(path, content.getvalue().encode())
