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
RESULTS = Path(__file__).with_name("results.jsonl")
TABLES = {table.name: table for tables in EXPERIMENTS.values() for table in tables}


def measurements() -> Measurements:
    """Return the committed results. Tables that have a run in common share it."""
    return Measurements(RESULTS)
