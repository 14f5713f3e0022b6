"""Run a federation in Flower's simulation, from start to results."""

import json
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path

from fktke_flwr.evaluation.results import Results, read_results
from fktke_flwr.runtime import run_folder
from fktke_flwr.runtime.actors import Machine, cluster_config, federation_config
from fktke_flwr.runtime.budgets import require_budgets
from fktke_flwr.runtime.plan import Plan, draw_up_plan
from fktke_flwr.runtime.ray_cluster import nodes_of
from fktke_flwr.runtime.reporting import report
from fktke_flwr.runtime.superlink import private_superlink, write_app
from fktke_flwr.settings import Settings, parse


def run(
    federation: str | Path,
    out: str | Path,
    *,
    settings: Mapping[str, object] | None = None,
    continue_from: str | Path | None = None,
    progress: Callable[[str], None] = lambda line: None,
) -> Results:
    """Run the federation in the folder `federation`, and return what `out/results.json` holds.

    `settings` are those of docs/settings.md. With `continue_from`, an earlier run's folder, the
    clients start from their memories there. `progress` is called with each line of progress.
    """
    checked = parse(Settings, settings or {})
    federation, out = Path(federation).resolve(), Path(out).resolve()
    earlier = Path(continue_from).resolve() if continue_from else None
    plan, warnings = draw_up_plan(federation, checked, earlier)
    with run_folder.sole_use_of(out):
        for warning in warnings:
            progress(f"warning: {warning}")
        simulate({out: plan}, out, progress)
        report(out)
        return read_results(out)


def simulate(plans: Mapping[Path, Plan], out: Path, progress: Callable[[str], None]) -> None:
    """Carry out each plan in its folder, which is `out` or lies below it, in one run of Flower."""
    for folder, plan in plans.items():
        require_budgets(plan, folder)
    first = next(iter(plans.values()))
    cluster, sizes = first.settings.ray_address, (len(first.clients), first.settings.actors)
    resources = (
        cluster_config(nodes_of(cluster), *sizes)
        if cluster
        else federation_config(Machine.detect(), *sizes)
    )
    with ExitStack() as stack:
        followers = []
        for folder, plan in plans.items():
            show = progress if folder == out else _prefixing(folder.relative_to(out), progress)
            if notice := run_folder.begin(folder, plan):
                show(notice)
            followers.append(stack.enter_context(run_folder.following_progress(folder, show)))

        def show_new_lines() -> None:
            for follow in followers:
                follow()

        progress("starting Flower")
        superlink = stack.enter_context(
            private_superlink(out / run_folder.FLOWER_LOG_FILE, cluster)
        )
        link = (out if cluster else superlink.scratch) / ".running"  # Every node must see it.
        stack.callback(link.unlink, missing_ok=True)
        run_config = {"planned_runs": json.dumps(list(map(str, plans))), "out": str(link)}
        app = write_app(superlink.scratch / "app", run_config)
        superlink.wait(superlink.submit(app, run_config, resources), show_new_lines)


def _prefixing(name: Path, progress: Callable[[str], None]) -> Callable[[str], None]:
    return lambda line: progress(f"{name}: {line}")
