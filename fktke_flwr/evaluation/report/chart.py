"""Accuracy against bytes, as SVG."""

import io
import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import ConnectionPatch
from rich.filesize import decimal

_INK, _ACCENT, _FAINT = "#1c2430", "#1f5fa8", "#aab2bd"
_STYLE: Any = {"svg.fonttype": "none", "svg.hashsalt": "fktke", "text.parse_math": False}
_NO_METADATA = dict.fromkeys(["Date", "Creator", "Format", "Type"])
_LONGEST_NAME = 32
_INCHES_PER_NAME = 0.19


class Point(NamedTuple):
    """One method's place in the chart."""

    name: str
    traffic: float
    accuracy: float
    is_ours: bool = False


def accuracy_against_bytes(points: Sequence[Point], title: str = "") -> str:
    """Return the chart. Names stand beside it, in order, so that no two can overlap."""
    ranked = sorted(points, key=lambda point: point.accuracy)
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):  # Rare glyphs.
        figure = Figure((8.4, max(2.6, 0.8 + _INCHES_PER_NAME * len(points))), layout="constrained")
        axes, names = figure.subplots(ncols=2, width_ratios=(5, 2))
        _lay_out(axes, [point.traffic for point in points if point.traffic] or [1000])
        axes.set_title(title, loc="left", fontsize=11)
        names.set_axis_off()
        for rank, (name, traffic, accuracy, is_ours) in enumerate(ranked):
            colour, height = _ACCENT if is_ours else _INK, (rank + 0.5) / len(ranked)
            axes.plot(traffic, accuracy, "D" if is_ours else "o", color=colour, markersize=6)
            axes.hlines(accuracy, traffic, axes.get_xlim()[1], _FAINT, "dotted", lw=0.7, zorder=0)
            ends = (1, accuracy), (0.1, height), axes.get_yaxis_transform(), names.transAxes
            figure.add_artist(ConnectionPatch(*ends, color=_FAINT, linewidth=0.7))
            size = f", {decimal(round(traffic))}" if traffic else ""
            label, weight = f"{accuracy:.1%} {_cut(name)}{size}", "bold" if is_ours else "normal"
            names.text(0.12, height, label, va="center", size=9, color=colour, weight=weight)
        svg = io.StringIO()
        figure.savefig(svg, format="svg", metadata=_NO_METADATA)
    return svg.getvalue()[svg.getvalue().index("<svg") :]


def _lay_out(axes: Axes, traffic: Sequence[float]) -> None:
    """Make the bytes logarithmic, with a place at the left for the methods that send nothing."""
    powers = range(math.floor(math.log10(min(traffic))), math.floor(math.log10(max(traffic))) + 2)
    sizes = [10**power for power in powers]
    axes.set_xscale("symlog", linthresh=sizes[0], linscale=0.6)
    axes.set_xticks([0, *sizes], ["0", *(decimal(size, precision=0) for size in sizes)])
    axes.minorticks_off()
    axes.set(xlim=(-sizes[0] / 5, sizes[-1]), xlabel="bytes for one client, up and down")
    axes.set(ymargin=0.06, ylabel="accuracy")
    axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    axes.spines[["top", "right"]].set_visible(False)


def _cut(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"
