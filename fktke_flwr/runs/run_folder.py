"""A run's folder: starting in it, resuming in it, and logging progress to it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from fktke_flwr.errors import FktkeError, Progress
from fktke_flwr.evaluation.details import DETAILS_FILE
from fktke_flwr.evaluation.results import REPORT_FILE, RESULTS_FILE, read_results
from fktke_flwr.files import lock_or_refuse, open_privately, private_folder, write_json
from fktke_flwr.runs.broadcast_log import BROADCASTS_FILE, PROBES_FILE
from fktke_flwr.runs.plan import PLAN_FILE, AnyPlan, Plan, read_plan

PROGRESS_FILE = "progress.log"
FLOWER_LOG_FILE = "flower.log"

_EARLIER = "earlier"
# The plan comes last: while it is there, the folder is known to be a run's.
_CONTENTS = (
    *(RESULTS_FILE, DETAILS_FILE, REPORT_FILE, "clients", BROADCASTS_FILE, PROBES_FILE),
    *(PROGRESS_FILE, FLOWER_LOG_FILE, PLAN_FILE),
)

to_flowers_log = partial(print, flush=True)


def client_folder(run_folder: Path, name: str) -> Path:
    """Return where a client keeps all that it needs."""
    return run_folder / "clients" / name


def moved_aside(run_folder: Path) -> list[Path]:
    """Return the runs that were in this folder before, the latest first."""
    places = [place for place in run_folder.glob(f"{_EARLIER}/*") if place.name.isdecimal()]
    return sorted(places, key=lambda place: -int(place.name))


def begin(run_folder: Path, plan: AnyPlan) -> str | None:
    """Make the folder ready for `plan`, and return what the user should hear about that.

    An unfinished run of the same plan is resumed. Any other is moved aside, never overwritten,
    and the clients take their operators' changes from there.
    """
    if isinstance(plan, Plan) and plan.continue_from == run_folder:
        raise FktkeError(f"{run_folder} is the run to continue from; name another for the new one")
    run_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    present = [name for name in _CONTENTS if (run_folder / name).exists()]
    if present and PLAN_FILE not in present:
        raise FktkeError(f"{run_folder} holds no run but has {present[0]}; name another folder")
    notice = None
    if present:
        if _is_unfinished(run_folder, plan):
            if "clients" in present or BROADCASTS_FILE in present:
                notice = "resuming the unfinished run; a new one needs another folder"
        else:
            notice = f"moved the run that was here to {_move_aside(run_folder, present)}"
    write_json(run_folder / PLAN_FILE, plan.model_dump(mode="json"))
    return notice


def is_done(run_folder: Path, plan: Plan) -> bool:
    """Tell whether the folder holds this very plan's results, on the same test set."""
    with suppress(FktkeError):
        held = read_plan(run_folder, Plan)
        return (
            held.work() == plan.work()
            and held.scores_as(plan)
            and (run_folder / RESULTS_FILE).exists()
        )
    return False


def progress_log(folder: Path, echo: Progress = to_flowers_log) -> Progress:
    """Return a function that adds a line to the folder's progress.log, and hands it to `echo`."""

    def log(line: str) -> None:
        with open_privately(folder / PROGRESS_FILE, "a") as file:
            file.write(f"{line}\n")
        echo(line)

    return log


@contextmanager
def following_progress(folder: Path, show: Progress) -> Iterator[Callable[[], None]]:
    """Yield a function that shows the lines logged since it was last called."""
    with open_privately(folder / PROGRESS_FILE, "a+") as file:

        def show_new_lines() -> None:
            for line in file.readlines():
                show(line.rstrip("\n"))

        yield show_new_lines


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Refuse to go on if another run is using the folder."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = lock_or_refuse(folder / ".run.lock", f"another run is using {folder}")
    except OSError as error:
        raise FktkeError(f"cannot write to {folder}: {error.strerror}") from error
    with lock:
        yield


def _is_unfinished(run_folder: Path, plan: AnyPlan) -> bool:
    """Tell whether the folder's run has the same work, and a client for which it is not done."""
    with suppress(FktkeError, ValueError):
        has_results = (run_folder / RESULTS_FILE).exists()
        has_ended = has_results and not read_results(run_folder)["left_out"]
        return not has_ended and read_plan(run_folder, type(plan)).work() == plan.work()
    return False


def _move_aside(run_folder: Path, names: list[str]) -> Path:
    latest = max((int(place.name) for place in moved_aside(run_folder)), default=0)
    place = run_folder / _EARLIER / str(latest + 1)
    private_folder(place)
    for name in names:
        (run_folder / name).rename(place / name)
    return place
