"""The server of a simulation: each run's strategy, and several runs in one start of Flower."""

import traceback
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from flwr.server import History, Server, SimpleClientManager

from fktke_flwr.errors import Progress
from fktke_flwr.evaluation.metrics import Scores
from fktke_flwr.evaluation.results import read_scores
from fktke_flwr.runs.method import StrategyInputs, class_of
from fktke_flwr.runs.plan import Plan, read_plan
from fktke_flwr.runs.recorder import RunRecorder
from fktke_flwr.runs.run_folder import client_folder
from fktke_flwr.texts.passages import find_boilerplate
from strategies.base import BaseStrategy
from strategies.roster import ExchangeError, SimulatedRoster

if TYPE_CHECKING:
    from fktke_flwr.models.baselines.shared_setup import SharedSetup


def simulated_strategy(
    folder: Path, progress: Progress, when_finished: Callable[[], None] = lambda: None
) -> BaseStrategy:
    """Return the strategy for the run that is planned in `folder`."""
    plan = read_plan(folder, Plan)
    settings, method = plan.settings, plan.method
    roster = SimulatedRoster(
        list(plan.clients), settings.participation, settings.seed, settings.scored_clients
    )

    def scores_of(name: str, _: object) -> Scores:
        return read_scores(client_folder(folder, name))

    recorder = RunRecorder(folder, plan, roster, scores_of, progress, when_finished)
    inputs = StrategyInputs(
        method.options_in(settings), settings.seed, list(plan.labels), partial(_shared_setup, plan)
    )
    strategy: BaseStrategy = class_of(method.strategy)(
        roster, plan.exchange, recorder, **method.strategy_arguments(inputs)
    )
    strategy.score_every = settings.score_every
    return strategy


class SequentialServer(Server):
    """Flower's server, with one run after another. A run that fails does not stop the rest.

    Flower takes longer to start than many a method takes to run, so a comparison starts it once.
    """

    def __init__(self, folders: Sequence[Path], begin: Callable[[Path], BaseStrategy]):
        """`begin` points the nodes at a run's folder, and returns that run's strategy."""
        super().__init__(client_manager=SimpleClientManager())
        self._folders, self._begin = folders, begin

    def fit(self, num_rounds: int, timeout: float | None) -> tuple[History, float]:
        """Run each folder's plan, for as many rounds as its strategy needs."""
        failures, seconds = [], 0.0
        for folder in self._folders:
            try:
                self.set_strategy(strategy := self._begin(folder))
                if read_plan(folder, Plan).comparison:
                    strategy.warm_up(self.client_manager())
                seconds += super().fit(strategy.steps, timeout)[1]
            except Exception as error:
                traceback.print_exc()
                failures.append(f"{folder}:\n{error}" if len(self._folders) > 1 else str(error))
        if failures:
            raise ExchangeError("\n".join(failures))
        return History(), seconds


def _shared_setup(plan: Plan) -> "SharedSetup":
    from fktke_flwr.models.baselines.shared_setup import SharedSetup
    from fktke_flwr.models.hardware import Hardware
    from fktke_flwr.texts.passages import Reading

    [model] = {spec.model for spec in plan.clients.values()}
    settings, options = plan.settings, plan.method.options_in(plan.settings)
    hardware = Hardware.for_training(settings.precision, threads=1)
    reading = Reading(
        settings.max_tokens, tuple(sorted(find_boilerplate(plan.read_public().texts)))
    )
    return SharedSetup(
        model, plan.labels, plan.read_public, options.image_size, settings.seed, hardware, reading
    )
