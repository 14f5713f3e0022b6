"""Run a federation in Flower's simulation, from start to results."""

from collections.abc import Callable, Mapping
from pathlib import Path

from fktke_flwr.evaluation.results import Results, read_results
from fktke_flwr.runtime import run_folder
from fktke_flwr.runtime.actors import Machine, federation_config
from fktke_flwr.runtime.plan import draw_up_plan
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
    plan, _ = draw_up_plan(federation, checked, earlier)  # The server reports the warnings.
    run_config = {
        **checked.model_dump(),
        "federation": str(federation),
        "out": str(out),
        "continue_from": str(earlier or ""),
    }
    with run_folder.sole_use_of(out):
        if notice := run_folder.begin(out, plan):
            progress(notice)
        progress("starting Flower")
        with (
            run_folder.following_progress(out, progress) as show_new_lines,
            private_superlink(out / run_folder.FLOWER_LOG_FILE) as superlink,
        ):
            app = write_app(superlink.scratch / "app", run_config)
            resources = federation_config(Machine.detect(), len(plan.clients), checked.actors)
            superlink.wait(superlink.submit(app, run_config, resources), show_new_lines)
        return read_results(out)
