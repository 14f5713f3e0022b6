"""The charts of the README and the docs, from the committed results."""

from collections.abc import Iterable
from pathlib import Path

from experiments.catalogue import EXPERIMENTS, measurements
from experiments.harness.versions import ROOT
from fktke_flwr.evaluation.report.chart import Point, accuracy_against_bytes
from fktke_flwr.runs.registry import METHODS

_BEST_KNOWN = ["local", "fktke", "pooled", "fedavg", "fedmd", "fedct", "ridge", "ensemble"]


def figures() -> dict[Path, str]:
    """Return each chart as SVG, by its path."""
    return {
        ROOT / "docs" / "headline.svg": _banking77(_BEST_KNOWN),
        ROOT / "docs" / "all-methods.svg": _banking77(METHODS),
    }


def _banking77(strategies: Iterable[str]) -> str:
    table = next(one for one in EXPERIMENTS["main"] if one.name == "pathological")
    kept, points = measurements("main"), []
    for name in strategies:
        [cell] = table.cells(f"`{name}`", "Banking77")
        traffic, accuracy = kept.figure(cell, "bytes"), kept.figure(cell, "accuracy_after")
        if traffic is not None and accuracy is not None:
            points.append(Point(name, traffic, accuracy, is_ours=name == "fktke"))
    return accuracy_against_bytes(points, "Banking77 among ten clients, with one seed")
