"""The table that sets strategies side by side."""

from collections.abc import Mapping, Sequence
from statistics import fmean, stdev

from rich import box
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from fktke_flwr.evaluation.results import Results

_SHARES = {
    "accuracy_after": "accuracy",
    "macro_f1_after": "macro F1",
    "own_accuracy_after": "own classes",
    "average_accuracy_after": "average accuracy",
    "query_gain": "query gain",
    "forgetting": "forgetting",
}
HEADINGS = [
    "strategy",
    *_SHARES.values(),
    "bytes",
    "rounds",
    "time",
    "set-up",
    "what leaves a client",
]


def comparison_row(name: str, runs: Sequence[Results]) -> list[str]:
    """Return the cells under `HEADINGS`: means over the seeds, and for shares their spread."""

    def values(key: str) -> list[float]:
        return [value for run in runs if (value := run["summary"].get(key)) is not None]

    traffic = fmean(values("bytes_up")) + fmean(values("bytes_down"))
    costs = [
        decimal(round(traffic)) if traffic else "0",
        f"{fmean(values('rounds')):g}",
        f"{fmean(values('seconds')):.0f} s",
        f"{fmean(values('setup_seconds') or [0]):.0f} s",
    ]
    return [name, *(_percent(values(key)) for key in _SHARES), *costs, runs[0]["sends"]]


def comparison_table(rows: Mapping[str, Sequence[Results]]) -> Table:
    """Return one row for each name."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column(HEADINGS[0], overflow="fold")
    for heading in HEADINGS[1:-1]:
        table.add_column(heading.replace(" ", "\n"), justify="right", no_wrap=True)
    table.add_column(HEADINGS[-1], overflow="fold")
    for name, runs in rows.items():
        table.add_row(*map(Text, comparison_row(name, runs)))
    return table


def _percent(shares: Sequence[float]) -> str:
    if not shares:
        return "-"
    return f"{fmean(shares):.1%}" + (f" ±{100 * stdev(shares):.1f}" if len(shares) > 1 else "")
