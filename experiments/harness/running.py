"""Measure the cells that are missing or stale, each in one process and several at a time."""

import shutil
from collections.abc import Iterable
from dataclasses import asdict
from functools import partial
from pathlib import Path

import joblib

from experiments.harness.measurements import Measurements
from experiments.harness.tables import Cell, Choices
from experiments.harness.versions import code_version, provenance
from fktke_flwr.errors import FktkeError, Progress
from fktke_flwr.evaluation.details import Details
from fktke_flwr.evaluation.metrics import Scores, mean
from fktke_flwr.files import digest, written_once
from fktke_flwr.simulation.audit import audit, federation_contexts
from fktke_flwr.simulation.comparison import compare
from fktke_flwr.simulation.in_process import simulate_in_process


def run_cells(
    cells: Iterable[Cell],
    kept: Measurements,
    out: Path,
    source: Path | None,
    progress: Progress,
    processes: int = -1,
) -> None:
    """Keep each cell's figures as soon as it ends. A cell that fails does not stop the rest."""
    code, where = code_version(), provenance()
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
        if code_version() != code:  # Workers import the source as they go.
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
    settings, simulate = dict(cell.settings), partial(simulate_in_process, threads=1)
    try:
        if settings.pop("audit", False):
            return _audited(federation, settings | {"seed": cell.seed})
        results, failure = compare(
            federation, out, {"run": settings}, [cell.seed], lambda line: None, simulate
        )
    except FktkeError as error:
        return error
    if failure:
        return failure
    details = Details.read(out / "run")
    shutil.rmtree(out)
    flagged = [one.f1_by_class.get("flag") for one in details.clients.values()] if details else []
    return results["run"][0]["summary"] | {"rare_f1": mean(one and one.after for one in flagged)}


def _audited(federation: Path, settings: Choices) -> Scores:
    found = audit(federation_contexts(federation, settings, lambda line: None), None).values()
    return {
        "ordinary_auc": mean(one.membership.ordinary.auc.value for one in found),
        "worst_auc": mean(one.membership.worst_case.auc.value for one in found),
        "member": mean(one.membership.by_centre.true_positives.value for one in found),
        "added": mean(one.added.value for one in found if one.added),
        "word": mean(one.word.value for one in found if one.word),
    }
