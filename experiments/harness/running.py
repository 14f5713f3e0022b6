"""Measure the cells that are missing or stale, each in one process and several at a time."""

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

import joblib

from experiments.harness.measurements import Measurements
from experiments.harness.measuring import measure
from experiments.harness.tables import Cell
from experiments.harness.versions import code_version, provenance, whole_version
from fktke_flwr.errors import FktkeError, Progress
from fktke_flwr.evaluation.metrics import Scores
from fktke_flwr.files import digest, written_once


def run_cells(
    cells: Iterable[Cell],
    kept: Measurements,
    out: Path,
    source: Path | None,
    progress: Progress,
    processes: int = -1,
) -> None:
    """Keep each cell's figures as soon as it ends. A cell that fails does not stop the rest."""
    whole, where = whole_version(), provenance()
    folder = out.resolve() / whole
    origins = [
        (cell, {"code": code_version(cell), "data": cell.cut.data_version(source)})
        for cell in cells
    ]
    wanted = [(cell, origin) for cell, origin in origins if not kept.is_current(cell, origin)]
    progress(f"{len(wanted)} cells to run, in {folder}")
    jobs = (
        joblib.delayed(_outcome)(
            cell, _federation(cell, folder, source), folder / f"{cell.key}-{origin['data']}"
        )
        for cell, origin in wanted
    )
    outcomes, failures = joblib.Parallel(processes, return_as="generator")(jobs), []
    for (cell, origin), outcome in zip(wanted, outcomes, strict=True):
        what = f"{cell.chosen_of_cut} {dict(cell.settings)} seed {cell.seed}"
        if whole_version() != whole:  # Workers import the source as they go.
            raise FktkeError("the source has changed during the measurement; start it again")
        if isinstance(outcome, FktkeError):
            failures.append(f"{what}: {outcome}")
        else:
            kept.add(cell, origin | where, outcome)
            progress(f"{cell.key} is done: {what}")
    if failures:
        raise FktkeError("\n".join(failures))


def _federation(cell: Cell, folder: Path, source: Path | None) -> Path:
    name = digest(asdict(cell.cut), cell.seed, cell.cut.data_version(source))[:12]
    return written_once(
        folder / "federations" / name, lambda draft: cell.cut.write(draft, cell.seed, source)
    )


def _outcome(cell: Cell, federation: Path, out: Path) -> Scores | FktkeError:
    try:
        return measure(cell, federation, out)
    except FktkeError as error:
        return error
