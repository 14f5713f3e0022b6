"""The experiments by name, and where their results are kept."""

from pathlib import Path

from experiments import ablations, cifar, main_table, sweeps, trust
from experiments.harness.measurements import Measurements

EXPERIMENTS = {
    "main": main_table.TABLES,
    "ablations": ablations.TABLES,
    "sweeps": sweeps.TABLES,
    "trust": trust.TABLES,
    "cifar": cifar.TABLES,
}
RESULTS = Path(__file__).with_name("results")


def measurements(experiment: str) -> Measurements:
    """Return an experiment's committed results."""
    return Measurements(RESULTS / f"{experiment}.jsonl")
