"""Charts of accuracy, as SVG."""

import io
import math
import warnings
from collections.abc import Mapping, Sequence
from itertools import cycle
from statistics import fmean, stdev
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
_INCHES_PER_NAME, _INCHES_PER_LINE = 0.19, 0.22

Curve = dict[float, list[float]]
"""For each place along the chart, the accuracy under each seed."""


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
        return _svg(figure)


def curves(
    lines: Mapping[str, Curve], across: str, *, ticks: Sequence[str] = (), in_bytes: bool = False
) -> str:
    """Return a chart of lines, with bars for the standard deviation. `ticks` name 0, 1, 2, ..."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        figure = Figure((8.4, max(3.4, 0.4 + _INCHES_PER_LINE * len(lines))), layout="constrained")
        axes, drawn = figure.subplots(), []
        for line, marker in zip(lines.values(), cycle("osD^vP*")):
            places = sorted(line)
            means = [fmean(line[at]) for at in places]
            spreads = [stdev(line[at]) if line[at][1:] else 0 for at in places]
            drawn += axes.plot(places, means, marker=marker, markersize=4, linewidth=1.2)
            axes.errorbar(places, means, spreads, fmt="none", color=drawn[-1].get_color())
        if in_bytes:
            _lay_out(axes, [at for line in lines.values() for at in line if at] or [1000])
        elif ticks:
            axes.set_xticks(range(len(ticks)), list(map(_cut, ticks)))
        else:
            axes.locator_params("x", integer=True)
        _show_accuracy(axes)
        axes.set_xlabel(across)
        figure.legend(
            drawn, list(map(_cut, lines)), loc="outside right upper", frameon=False, fontsize=9
        )
        return _svg(figure)


def _svg(figure: Figure) -> str:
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
    _show_accuracy(axes)


def _show_accuracy(axes: Axes) -> None:
    axes.set(ymargin=0.06, ylabel="accuracy")
    axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    axes.spines[["top", "right"]].set_visible(False)


def _cut(name: str) -> str:
    half = _LONGEST_NAME // 2  # The end of a name holds its varied values.
    return name if len(name) <= _LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}"
