"""Run a federation in Flower's simulation, from start to results."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import tomli_w
from filelock import FileLock, Timeout

from fktke_flwr.errors import FktkeError
from fktke_flwr.evaluation.results import Results, read_results
from fktke_flwr.runtime import run_folder
from fktke_flwr.runtime.actors import Machine, federation_config
from fktke_flwr.runtime.plan import draw_up_plan
from fktke_flwr.runtime.superlink import private_superlink
from fktke_flwr.settings import Settings, parse

COMPONENTS = {
    "serverapp": "fktke_flwr.runtime.server_app:app",
    "clientapp": "fktke_flwr.runtime.client_app:app",
}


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
    with _sole_use_of(out):
        if notice := run_folder.begin(out, plan):
            progress(notice)
        progress("starting Flower")
        with (
            _following(out / run_folder.PROGRESS_FILE, progress) as show_new_lines,
            private_superlink(out / run_folder.FLOWER_LOG_FILE) as superlink,
        ):
            app = write_app(superlink.scratch / "app", run_config, COMPONENTS)
            resources = federation_config(Machine.detect(), len(plan.clients), checked.actors)
            superlink.wait(superlink.submit(app, run_config, resources), show_new_lines)
        return read_results(out)


def write_app(folder: Path, config: Mapping[str, object], components: Mapping[str, str]) -> Path:
    """Write a Flower app with no source of its own, so that Flower runs the installed package."""
    app = {"publisher": "fktke", "components": components, "config": config}
    project = {"name": "fktke-flwr", "version": version("fktke-flwr")}
    folder.mkdir()
    content = tomli_w.dumps({"project": project, "tool": {"flwr": {"app": app}}})
    (folder / "pyproject.toml").write_bytes(content.encode())
    return folder


@contextmanager
def _sole_use_of(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / ".run.lock").acquire(blocking=False)
    except Timeout:
        raise FktkeError(f"another run is writing to {folder}") from None
    except OSError as error:
        raise FktkeError(f"cannot write to {folder}: {error.strerror}") from error
    with lock:
        yield


@contextmanager
def _following(path: Path, show: Callable[[str], None]) -> Iterator[Callable[[], None]]:
    """Yield a function that shows the lines added to `path` since it was last called."""
    with path.open("a+", encoding="utf-8") as file:

        def show_new_lines() -> None:
            for line in file.readlines():
                show(line.rstrip("\n"))

        yield show_new_lines
