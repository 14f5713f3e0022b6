"""A table's measurements as Markdown."""

from collections.abc import Iterable, Sequence
from statistics import fmean, stdev

from rich.filesize import decimal

from experiments.harness.measurements import Measurements
from experiments.harness.tables import Table, cells_of
from fktke_flwr.runs.options import method_in

NOT_RUN = "·"


def render(table: Table, kept: Measurements) -> str:
    """Return the table. A place of which any run is missing is left empty."""
    rows = [[row, *(_place(table, row, at, kept) for at in table.columns)] for row in table.rows]
    if not (measured := [row for row in rows if any(cell[0].isdigit() for cell in row[1:])]):
        return "This table has not been measured."
    shown = markdown([table.corner, *table.columns], measured, align="---:")
    lacking = f" Not measured: {', '.join(row[0] for row in rows if row not in measured)}."
    return f"{shown}\n\n<sub>{_origin(table, kept)}{lacking if measured != rows else ''}</sub>"


def _origin(table: Table, kept: Measurements) -> str:
    origins = [kept.lines[key]["origin"] for key in cells_of([table]) if key in kept.lines]
    commits, machines = (
        " and ".join(sorted({one[key] for one in origins})) for key in ("commit", "machine")
    )
    seeds = ", ".join(map(str, table.seeds))
    spread = (
        f"± is the standard deviation over the seeds {seeds}"
        if len(table.seeds) > 1
        else f"The seed is {seeds}"
    )
    return f"{spread}. Measured at {commits}, on {machines}."


def markdown(headings: Sequence[str], rows: Iterable[Sequence[str]], align: str = "---") -> str:
    """Return a Markdown table. `align` is for every column but the first."""
    lines = [headings, ["---", *[align] * (len(headings) - 1)], *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _place(table: Table, row: str, column: str, kept: Measurements) -> str:
    metric, cells = table.choices(row, column)["show"], table.cells(row, column)
    if not cells:
        return method_in(table.choices(row, column)).sends if metric == "sends" else "cannot run"
    values = [value for cell in cells if (value := kept.figure(cell, metric)) is not None]
    if len(values) < len(cells):
        return NOT_RUN
    if metric == "bytes":
        return decimal(round(fmean(values))) if any(values) else "0"
    if metric == "seconds":
        return f"{fmean(values):.0f} s"
    if metric == "rounds":
        return f"{fmean(values):g}"
    if metric.endswith("_auc"):
        return f"{fmean(values):.3f}"
    spread = f" ± {100 * stdev(values):.1f}" if len(values) > 1 else ""
    return f"{100 * fmean(values):.1f}{spread}"
