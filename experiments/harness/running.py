"""Measure the cells that are missing or stale, each in one process and several at a time."""

import shutil
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

import joblib

from experiments.harness.measurements import Measurements
from experiments.harness.tables import Cell, Choices
from experiments.harness.versions import code_version
from fktke_flwr.errors import FktkeError, Progress
from fktke_flwr.evaluation.metrics import Scores, mean
from fktke_flwr.files import digest, written_once
from fktke_flwr.simulation.audit import audit, federation_contexts
from fktke_flwr.simulation.in_process import run_in_process


def run_cells(
    cells: Iterable[Cell],
    kept: Measurements,
    out: Path,
    source: Path | None,
    progress: Progress,
    processes: int = -1,
) -> None:
    """Keep each cell's figures as soon as it ends. A cell that fails does not stop the rest."""
    code = code_version()
    folder = out.resolve() / code
    origins = [(cell, {"code": code, "data": cell.cut.data_version(source)}) for cell in cells]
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
        what = f"{cell.cut.data} {cell.cut.partition} {dict(cell.settings)} seed {cell.seed}"
        if isinstance(outcome, FktkeError):
            failures.append(f"{what}: {outcome}")
        else:
            kept.add(cell, origin, outcome)
            progress(f"{cell.key} is done: {what}")
    if failures:
        raise FktkeError("\n".join(failures))


def _federation(cell: Cell, folder: Path, source: Path | None) -> Path:
    name = digest(asdict(cell.cut), cell.seed, cell.cut.data_version(source))[:12]
    return written_once(
        folder / "federations" / name, lambda draft: cell.cut.write(draft, cell.seed, source)
    )


def _outcome(cell: Cell, federation: Path, out: Path) -> Scores | FktkeError:
    settings = {**cell.settings, "seed": cell.seed}
    try:
        if settings.pop("audit", False):
            return _audited(federation, settings)
        results = run_in_process(federation, out, settings, threads=1)
    except FktkeError as error:
        return error
    shutil.rmtree(out / "clients")  # They are most of a run's size.
    return results["summary"]


def _audited(federation: Path, settings: Choices) -> Scores:
    found = audit(federation_contexts(federation, settings, lambda line: None), None).values()
    return {
        "ordinary_auc": mean(one.membership.ordinary.auc.value for one in found),
        "worst_auc": mean(one.membership.worst_case.auc.value for one in found),
        "member": mean(one.membership.by_centre.true_positives.value for one in found),
        "added": mean(one.added.value for one in found if one.added),
        "word": mean(one.word.value for one in found if one.word),
    }
