"""Run a federation in Flower's simulation, from its folder to its results and report."""

import json
import shutil
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

from fktke_flwr.data.examples import Layout
from fktke_flwr.data.frames import FOLDER_PREFIX, Table, federation_of_tables
from fktke_flwr.errors import FktkeError, Progress
from fktke_flwr.evaluation.report.page import write_report
from fktke_flwr.evaluation.results import Results, read_results
from fktke_flwr.processes.actors import Machine, cluster_config, federation_config
from fktke_flwr.processes.ray_cluster import nodes_of, require_ray
from fktke_flwr.processes.superlink import private_superlink, write_app
from fktke_flwr.runs import run_folder
from fktke_flwr.runs.plan import Plan, make_plan
from fktke_flwr.runs.registry import find_method, what_leaves
from fktke_flwr.settings import Settings, parse
from fktke_flwr.simulation.budgets import require_budgets


def run(
    federation: str | Path | Mapping[str, Table],
    out: str | Path,
    *,
    public: Table | Iterable[str] | None = None,
    test: Table | None = None,
    settings: Mapping[str, object] | None = None,
    continue_from: str | Path | None = None,
    progress: Progress = lambda line: None,
) -> Results:
    """Run a federation, and return what `out/results.json` holds.

    `federation` is a folder, or each client's table by its name, with any `public` and `test`.
    `settings` are those of docs/settings.md. With `continue_from`, an earlier run's folder, the
    clients start from their memories there. `progress` is called with each line of progress.
    """
    out = Path(out).resolve()
    folder = federation_folder(federation, out, settings or {}, public, test)
    earlier = Path(continue_from).resolve() if continue_from else None
    plan, warnings = make_plan(folder, settings or {}, earlier)
    with run_folder.locked(out):
        for warning in warnings:
            progress(f"warning: {warning}")
        simulate_in_flower({out: plan}, out, progress)
        for older in {*out.glob(f"{FOLDER_PREFIX}*")} - {folder}:  # They hold private texts.
            shutil.rmtree(older)
        report(out)
        return read_results(out)


def federation_folder(
    federation: str | Path | Mapping[str, Table],
    out: Path,
    settings: Mapping[str, object],
    public: Table | Iterable[str] | None,
    test: Table | None,
) -> Path:
    """Return the federation's folder. Tables that are held in memory get one inside `out`."""
    if isinstance(federation, Mapping):
        return federation_of_tables(out, federation, layout_in(settings), public, test)
    if not isinstance(federation, str | Path):
        raise FktkeError(
            'give a folder, or each client\'s table by its name, as in {"north": frame}'
        )
    if public is not None or test is not None:
        raise FktkeError("public and test go with tables; a folder has its public.csv and test.csv")
    return Path(federation).resolve()


def layout_in(settings: Mapping[str, object]) -> Layout:
    """Return the layout of tables that these settings give."""
    return Layout.of(
        parse(Settings, {key: settings[key] for key in vars(Layout()).keys() & settings})
    )


def simulate_in_flower(plans: Mapping[Path, Plan], out: Path, progress: Progress) -> None:
    """Carry out each plan in its folder, which is `out` or lies below it, in one run of Flower."""
    require_ray()
    first = next(iter(plans.values()))
    cluster, sizes = first.settings.ray_address, (len(first.clients), first.settings.actors)
    if cluster:
        resources = cluster_config(nodes_of(cluster), *sizes)
    else:
        resources = federation_config(Machine.detect(), *sizes)
    begin_runs(plans, out, progress)
    with ExitStack() as stack:
        followers = [
            stack.enter_context(run_folder.following_progress(at, progress_of(at, out, progress)))
            for at in plans
        ]

        def show_new_lines() -> None:
            for follow in followers:
                follow()

        progress("starting Flower")
        log_path = out / run_folder.FLOWER_LOG_FILE
        superlink = stack.enter_context(private_superlink(log_path, cluster))
        link = (out if cluster else superlink.scratch) / ".running"  # Every node must see it.
        stack.callback(link.unlink, missing_ok=True)
        run_config = {"planned_runs": json.dumps(list(map(str, plans))), "out": str(link)}
        app = write_app(superlink.scratch / "app", run_config)
        superlink.wait(superlink.submit(app, run_config, resources), show_new_lines)


def report(run_or_comparison: str | Path) -> Path:
    """Write `report.html` into the folder of a run or a comparison, and return its path."""
    return write_report(Path(run_or_comparison), what_leaves())


def begin_runs(plans: Mapping[Path, Plan], out: Path, progress: Progress) -> None:
    """Make each run's folder ready, unless a run would pass a ceiling or undo a change."""
    require_budgets(plans)
    for folder, plan in plans.items():
        _require_changes_kept(plan, folder)
    for folder, plan in plans.items():
        if notice := run_folder.begin(folder, plan):
            progress_of(folder, out, progress)(notice)


def progress_of(folder: Path, out: Path, progress: Progress) -> Progress:
    """Return `progress` for one run. The lines of a run below `out` start with its folder."""
    if folder == out:
        return progress
    return lambda line: progress(f"{folder.relative_to(out)}: {line}")


def _require_changes_kept(plan: Plan, folder: Path) -> None:
    """Refuse to put a baseline, which has no memory, in place of memories that were changed."""
    if find_method(plan.settings.strategy).is_fktke:
        return
    for file in folder.glob("clients/*/memory.safetensors"):
        from fktke_flwr.memory.store import MemoryStore

        if MemoryStore(file.parent).read().changes:
            raise FktkeError(
                f"{file.parent} holds an operator's changes, which {plan.settings.strategy} cannot"
                " keep; name another folder for the run"
            )
