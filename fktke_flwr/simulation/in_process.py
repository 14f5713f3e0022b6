"""Run a federation inside this process, with no SuperLink and no Ray.

Flower's own server loop drives the same strategy and clients as in any run, so the stored files and
the counted bytes are the same. Experiments, benchmarks and tests use this to save Flower's start.
"""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn

import joblib
from flwr.client import Client
from flwr.common import EvaluateIns, EvaluateRes, FitIns, FitRes
from flwr.server.client_proxy import ClientProxy

from fktke_flwr.errors import FktkeError, Progress
from fktke_flwr.evaluation.results import Results, read_results
from fktke_flwr.runs.plan import Plan, make_plan
from fktke_flwr.runs.run_folder import progress_log
from fktke_flwr.simulation.client import SimulatedClient
from fktke_flwr.simulation.launcher import begin_runs, progress_of
from fktke_flwr.simulation.server import SequentialServer, simulated_strategy
from strategies.base import BaseStrategy
from strategies.roster import ExchangeError


def run_in_process(
    federation: Path,
    out: Path,
    settings: Mapping[str, object],
    continue_from: Path | None = None,
    *,
    threads: int = 0,
) -> Results:
    """Run one federation into the folder `out`, with no report, and return its results."""
    plan, _ = make_plan(federation.resolve(), settings, continue_from)
    simulate_in_process({out.resolve(): plan}, out.resolve(), lambda line: None, threads=threads)
    return read_results(out)


def simulate_in_process(
    plans: Mapping[Path, Plan], out: Path, progress: Progress, *, threads: int = 0
) -> None:
    """Do what `simulate_in_flower` does. The clients take turns, by default on all cores."""
    begin_runs(plans, out, progress)
    node = _Node("in process")

    def begin(folder: Path) -> BaseStrategy:
        log = progress_log(folder, progress_of(folder, out, progress))
        node.client = SimulatedClient(folder, threads or joblib.cpu_count(), log).to_client()
        return simulated_strategy(folder, log)

    server = SequentialServer(list(plans), begin)
    server.client_manager().register(node)
    server.set_max_workers(1)
    # Flower logs several lines for every round.
    logging.getLogger("flwr").setLevel(logging.WARNING)
    try:
        server.fit(num_rounds=0, timeout=None)
    except ExchangeError as error:
        raise FktkeError(str(error)) from error


class _Node(ClientProxy):
    """A node that hands each instruction straight to its client."""

    client: Client

    def fit(self, ins: FitIns, timeout: float | None, group_id: int | None) -> FitRes:
        return self.client.fit(ins)

    def evaluate(
        self, ins: EvaluateIns, timeout: float | None, group_id: int | None
    ) -> EvaluateRes:
        return self.client.evaluate(ins)

    def _never_sent(self, ins: object, timeout: float | None, group_id: int | None) -> NoReturn:
        raise TypeError(f"a simulated strategy sends no {type(ins).__name__}")

    get_properties = get_parameters = reconnect = _never_sent
