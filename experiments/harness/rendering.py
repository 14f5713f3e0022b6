"""A table's measurements as Markdown."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean, stdev

from rich.filesize import decimal

from experiments.harness.measurements import Measurements
from experiments.harness.tables import Table, cells_of

NOT_RUN = "·"
UNMEASURED = "This table has not been measured."


def render(table: Table, kept: Measurements) -> str:
    """Return the table. A place of which any run is missing is left empty."""
    rows = [[row, *(_place(table, row, at, kept) for at in table.columns)] for row in table.rows]
    if not (measured := [row for row in rows if any(cell[0].isdigit() for cell in row[1:])]):
        return UNMEASURED
    origins = [kept.lines[key]["origin"] for key in cells_of([table]) if key in kept.lines]
    origin = origin_note(origins, [row[0] for row in rows if row not in measured])
    shown = markdown([table.corner, *table.columns], measured, align="---:")
    return with_note(shown, f"{_method_note(table)} {origin}")


def with_note(table: str, note: str) -> str:
    """Put a note in small print below a table."""
    return f"{table}\n\n<sub>{note}</sub>"


def origin_note(origins: Sequence[Mapping[str, str]], lacking: Sequence[str]) -> str:
    """Name the commits and machines behind some figures, and what has none."""
    commits, machines = (
        " and ".join(sorted({one[key] for one in origins})) for key in ("commit", "machine")
    )
    note = f"Measured at {commits}, on {machines}."
    return f"{note} Not measured: {', '.join(lacking)}." if lacking else note


def _method_note(table: Table) -> str:
    seeds = ", ".join(map(str, table.seeds))
    note = (
        f"± is the standard deviation over the seeds {seeds}."
        if len(table.seeds) > 1
        else f"The seed is {seeds}."
    )
    scored = table.common.get("scored_clients")
    return f"{note} The first {scored} clients are scored." if scored else note


def markdown(headings: Sequence[str], rows: Iterable[Sequence[str]], align: str = "---") -> str:
    """Return a Markdown table. `align` is for every column but the first."""
    lines = [headings, ["---", *[align] * (len(headings) - 1)], *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _place(table: Table, row: str, column: str, kept: Measurements) -> str:
    metric, cells = table.choices(row, column)["show"], table.cells(row, column)
    values = [value for cell in cells if (value := kept.figure(cell, metric)) is not None]
    if len(values) < len(cells):
        return NOT_RUN
    if metric == "bytes":
        return decimal(round(fmean(values))) if any(values) else "0"
    if metric == "rounds":
        return f"{fmean(values):g}"
    if metric.endswith("_auc"):
        return f"{fmean(values):.3f}"
    spread = f" ± {100 * stdev(values):.1f}" if len(values) > 1 else ""
    return f"{100 * fmean(values):.1f}{spread}"
