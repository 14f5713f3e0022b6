"""A measurement, the table that shows it, and the file that keeps it."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from experiments.harness.rendering import UNMEASURED, markdown, origin_note, with_note
from fktke_flwr.files import read_json, write_json

RESULTS = Path(__file__).with_name("results.json")

_VERSION = 1


@dataclass(frozen=True)
class Figure:
    """What was measured, what it is to be read against, and the bound that it should keep."""

    name: str
    value: float
    beside: str = ""
    least: float | None = None
    most: float | None = None
    digits: int = 1

    def cells(self) -> list[str]:
        """Return its row. The verdict is on the value before rounding."""
        target, is_met = "", True
        if self.least is not None:
            target, is_met = f"at least {self.least:,g}", self.value >= self.least
        if self.most is not None:
            target, is_met = f"at most {self.most:,g}", self.value <= self.most
        verdict = target and ("met" if is_met else "**missed**")
        return [self.name, f"{self.value:,.{self.digits}f}", target, verdict, self.beside]


def print_figures(figures: Iterable[Figure]) -> None:
    """Print a Markdown table, each row as soon as it is measured."""
    print(markdown(["figure", "measured", "target", "", "beside"], []))
    for figure in figures:
        print(f"| {' | '.join(figure.cells())} |", flush=True)


class KeptFigures:
    """The figures of each part of the benchmark, with the commit and machine that gave them."""

    def __init__(self, path: Path):
        self._path = path
        self.parts: dict[str, Any] = read_json(path, _VERSION)["parts"] if path.exists() else {}

    def figures(self, part: str) -> list[Figure]:
        """Return a part's figures."""
        return [Figure(**one) for one in self.parts[part]["figures"]]

    def add(self, part: str, origin: dict[str, str], figures: Iterable[Figure]) -> None:
        """Keep a part's figures, in place of any earlier ones."""
        self.parts[part] = {"origin": origin, "figures": list(map(asdict, figures))}
        write_json(self._path, {"version": _VERSION, "parts": self.parts})

    def render(self, parts: Sequence[str]) -> str:
        """Return the manual's table of those of the parts that were measured. It has no targets."""
        figures = [one for part in parts if part in self.parts for one in self.figures(part)]
        rows = [[*one.cells()[:2], one.beside] for one in figures]
        table = markdown(["figure", "measured", "beside"], rows)
        return with_note(table, self.note(parts)) if figures else UNMEASURED

    def note(self, parts: Sequence[str]) -> str:
        """Say where the parts were measured, and which were not."""
        origins = [self.parts[part]["origin"] for part in parts if part in self.parts]
        return origin_note(origins, [f"`{part}`" for part in parts if part not in self.parts])
