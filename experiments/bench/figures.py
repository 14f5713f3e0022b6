"""A measurement, and the table that shows it."""

from collections.abc import Iterable
from dataclasses import dataclass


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
    print("| figure | measured | target | | beside |\n|" + " --- |" * 5, flush=True)
    for figure in figures:
        print(f"| {' | '.join(figure.cells())} |", flush=True)
