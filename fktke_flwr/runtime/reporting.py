"""Write a folder's report."""

from pathlib import Path

from fktke_flwr.evaluation.report.page import write_report
from fktke_flwr.runtime.methods import SENDS


def report(run_or_comparison: str | Path) -> Path:
    """Write `report.html` into the folder of a run or a comparison, and return its path."""
    return write_report(Path(run_or_comparison), SENDS)
