"""The charts of the README and the docs, from the committed results."""

from pathlib import Path
from statistics import fmean

from experiments.catalogue import TABLES, measurements
from fktke_flwr.evaluation.report.chart import Point, accuracy_against_bytes, curves
from fktke_flwr.sources import ROOT


def figures() -> dict[Path, str]:
    """Return each chart as SVG, by its path."""
    return {
        ROOT / "docs" / "headline.svg": _banking77(),
        ROOT / "docs" / "public-set.svg": _public_set(),
    }


def _banking77() -> str:
    points = []
    for row in TABLES["headline"].rows:
        traffic, accuracy = (
            _seeds("headline", row, one) for one in ("Banking77, bytes", "Banking77")
        )
        if accuracy:
            points.append(
                Point(row.replace("`", ""), fmean(traffic), fmean(accuracy), is_ours="fktke" in row)
            )
    return accuracy_against_bytes(points, "Banking77 among ten clients, as the mean over the seeds")


def _public_set() -> str:
    sizes = ["0", "250", "1,000", "3,000: all"]
    found = {float(at): _seeds("public-set", size, "`fktke`") for at, size in enumerate(sizes)}
    return curves(
        {"fktke": {at: one for at, one in found.items() if one}}, "public texts", ticks=sizes
    )


def _seeds(table_name: str, row: str, column: str) -> list[float]:
    table, kept = TABLES[table_name], measurements()
    metric = table.choices(row, column)["show"]
    return [
        one for cell in table.cells(row, column) if (one := kept.figure(cell, metric)) is not None
    ]
