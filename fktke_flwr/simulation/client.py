"""A simulated node, which plays whichever of the plan's clients a message names."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from flwr.common import NDArrays

from fktke_flwr.clients.context import ClientContext, Namesake
from fktke_flwr.clients.scoring import embed_test_set
from fktke_flwr.errors import FktkeError, Progress
from fktke_flwr.memory.store import MEMORY_FILE
from fktke_flwr.models.hardware import Hardware
from fktke_flwr.progress import reporting
from fktke_flwr.runs.dispatch import DispatchingClient, client_for
from fktke_flwr.runs.plan import Plan, read_plan
from fktke_flwr.runs.run_folder import client_folder, moved_aside
from fktke_flwr.simulation.budgets import simulated_ledger
from strategies.base import Config


class SimulatedClient(DispatchingClient):
    """A simulated node finds every client's files in the run's plan."""

    def __init__(self, folder: Path, threads: int, progress: Progress):
        self._folder, self._threads, self._progress = folder, threads, progress

    def fit(self, parameters: NDArrays, config: Config) -> tuple[NDArrays, int, Config]:
        """Answer a round's instruction, or before a comparison's run do what runs may share."""
        if not config.get("warm_up"):
            return super().fit(parameters, config)
        # The run itself will meet any failure again, and name it.
        with (
            suppress(Exception),
            self._open_context(config) as context,
            reporting(context.progress),
        ):
            embed_test_set(context)
            getattr(client_for(context), "warm_up", lambda: None)()
        return [], 0, self._outgoing(config, [], {})

    @contextmanager
    def _open_context(self, config: Config) -> Iterator[ClientContext]:
        if not self._folder.is_dir():
            raise FktkeError("the client's Ray node cannot see the run's folder; share the disk")
        name, plan = str(config["client"]), read_plan(self._folder, Plan)
        yield simulated_context(plan, name, self._folder, self._threads, self._progress)

    def _outgoing(self, config: Config, arrays: NDArrays, metrics: Config) -> Config:
        return {**metrics, "client": config["client"]}


def simulated_context(
    plan: Plan, name: str, run: Path, threads: int, progress: Progress
) -> ClientContext:
    """Return the context of one of the plan's clients, for the run in the folder `run`."""
    spec, folder = plan.clients[name], client_folder(run, name)
    return ClientContext(
        spec=spec,
        settings=plan.settings,
        labels=plan.labels,
        read_public=plan.read_public,
        test_table=plan.test_table,
        folder=folder,
        earlier_folder=_continued_folder(plan, name),
        ledger=simulated_ledger(plan, name, run),
        hardware=Hardware.for_training(plan.settings.precision, threads),
        progress=lambda message: progress(f"{name}: {message}"),
        namesakes=list(_namesakes(plan, name, run)),
        seen_by_peers=plan.seen_test_rows,
        options=plan.method.options_in(plan.settings),
    )


def _namesakes(plan: Plan, name: str, run: Path) -> Iterator[Namesake]:
    for older in moved_aside(run):
        if ((folder := client_folder(older, name)) / MEMORY_FILE).exists():
            then = read_plan(older, Plan)
            is_same_place = then.clients[name].data == plan.clients[name].data
            yield Namesake(folder, is_same_place or then.private_digest == plan.private_digest)


def _continued_folder(plan: Plan, name: str) -> Path | None:
    """Return the client's folder in the latest continued run that it took part in."""
    run, seen = plan.continue_from, set()
    while run and run.exists() and run not in seen:
        if client_folder(run, name).is_dir():
            return client_folder(run, name)
        seen.add(run)
        run = read_plan(run, Plan).continue_from
    return None
