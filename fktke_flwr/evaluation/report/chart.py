"""Accuracy against bytes, as SVG."""

import io
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib
from matplotlib.figure import Figure
from matplotlib.patches import ConnectionPatch
from matplotlib.ticker import FuncFormatter, NullLocator, PercentFormatter
from rich.filesize import decimal

_INK, _ACCENT, _FAINT = "#1c2430", "#1f5fa8", "#aab2bd"
_STYLE: Any = {"svg.fonttype": "none", "svg.hashsalt": "fktke", "text.parse_math": False}
_LONGEST_NAME = 32
_INCHES_PER_NAME = 0.19


class Point(NamedTuple):
    """One method."""

    name: str
    traffic: float
    accuracy: float
    is_ours: bool = False


def accuracy_against_bytes(points: Sequence[Point], title: str = "") -> str:
    """Return the chart. Names stand beside it, in order, so that no two can overlap."""
    ranked = sorted(points, key=lambda point: point.accuracy)
    sent = [point.traffic for point in points if point.traffic] or [1000]
    least = 10 ** (len(str(int(min(sent)))) - 1)
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):  # Rare glyphs.
        figure = Figure((8.4, max(2.6, 0.8 + _INCHES_PER_NAME * len(points))), layout="constrained")
        axes, names = figure.subplots(ncols=2, width_ratios=(5, 2))
        axes.set_xscale("symlog", linthresh=least, linscale=0.6)
        axes.set(xlim=(-least / 5, 2 * max(sent)), xlabel="bytes for one client, up and down")
        axes.set_ylabel("accuracy")
        axes.set_title(title, loc="left", fontsize=11)
        axes.margins(y=0.06)
        axes.xaxis.set_major_formatter(FuncFormatter(lambda size, _: _size(size)))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=None))
        axes.spines[["top", "right"]].set_visible(False)
        names.set_axis_off()
        for rank, (name, traffic, accuracy, is_ours) in enumerate(ranked):
            colour, height = _ACCENT if is_ours else _INK, (rank + 0.5) / len(ranked)
            axes.plot(traffic, accuracy, "D" if is_ours else "o", color=colour, markersize=6)
            axes.hlines(accuracy, traffic, 2 * max(sent), _FAINT, "dotted", linewidth=0.7, zorder=0)
            ends = (1, accuracy), (0.1, height), axes.get_yaxis_transform(), names.transAxes
            figure.add_artist(ConnectionPatch(*ends, color=_FAINT, linewidth=0.7))
            label = f"{accuracy:.1%}  {_cut(name)}"
            weight = "bold" if is_ours else "normal"
            names.text(0.12, height, label, va="center", size=9, color=colour, weight=weight)
        svg = io.StringIO()
        figure.savefig(
            svg, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
        )
    return svg.getvalue()[svg.getvalue().index("<svg") :]


def _size(size: float) -> str:
    return decimal(round(size), precision=0) if size else "0"


def _cut(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"
