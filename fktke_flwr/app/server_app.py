"""The ServerApp: hand a simulated or a deployed run to its method's strategy."""

import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import rich
from flwr.app import Context
from flwr.server import Server, ServerAppComponents, ServerConfig, SimpleClientManager
from flwr.serverapp import ServerApp

from fktke_flwr.data.demo import demo_federation
from fktke_flwr.deployment.protocol import DeployedPlan, shared_scores
from fktke_flwr.errors import FktkeError
from fktke_flwr.evaluation.results import read_results, results_table, whereabouts
from fktke_flwr.method.screening.public_texts import screen
from fktke_flwr.processes.ray_cluster import wait_longer_for_ray
from fktke_flwr.runs.options import resolve_settings, run_config_defaults
from fktke_flwr.runs.plan import make_plan, read_plan
from fktke_flwr.runs.recorder import RunRecorder
from fktke_flwr.runs.run_folder import progress_log
from fktke_flwr.simulation.launcher import begin_runs, report
from fktke_flwr.simulation.server import SequentialServer, simulated_strategy
from strategies.base import BaseStrategy
from strategies.fktke import Relay
from strategies.roster import SiteRoster


def _components(context: Context) -> ServerAppComponents:
    if folder := context.run_config.get("deployed_run"):
        return _deployment(Path(str(folder)))
    wait_longer_for_ray()
    if planned := context.run_config.get("planned_runs"):
        folders = [Path(folder) for folder in json.loads(str(planned))]
        begin = partial(_begin, link=Path(str(context.run_config["out"])))
        return ServerAppComponents(server=SequentialServer(folders, begin))
    out = _plan_here(context.run_config)
    strategy = simulated_strategy(out, progress_log(out), partial(_sum_up, out))
    return ServerAppComponents(strategy=strategy, config=ServerConfig(strategy.steps))


def _sum_up(out: Path) -> None:
    rich.print(results_table(read_results(out)))
    print(whereabouts(out))
    print(f"Report: {report(out)}", flush=True)


def _begin(folder: Path, link: Path) -> BaseStrategy:
    """Point `link`, where the nodes look for their run, at `folder`. Return the run's strategy."""
    link.unlink(missing_ok=True)
    link.symlink_to(folder)
    return simulated_strategy(folder, progress_log(folder))


def _plan_here(run_config: Mapping[str, object]) -> Path:
    """Do what the launcher does beforehand, for a bare `flwr run`. Return the run's folder."""
    config = dict(run_config)
    folder, federation, earlier = (
        Path(str(path)).resolve() if (path := config.pop(key)) else None
        for key in ("out", "federation", "continue_from")
    )
    if folder is None:
        raise FktkeError("the setting `out` must name a folder")
    print(f"The run goes to {folder}.", flush=True)
    # Flower passes every declared key, so only one that has left its default was set by the user.
    defaults = run_config_defaults()
    given = {key: value for key, value in config.items() if value != defaults.get(key)}
    if federation is None:
        federation = demo_federation(folder, public=not resolve_settings(given).has_probes)
    plan, warnings = make_plan(federation, given, earlier)
    begin_runs({folder: plan}, folder, print)
    for warning in warnings:
        progress_log(folder)(f"warning: {warning}")
    return folder


def _deployment(folder: Path) -> ServerAppComponents:
    plan = read_plan(folder, DeployedPlan)
    public_set, progress = plan.sent_public_set, progress_log(folder)
    roster = SiteRoster(
        plan.sites,
        quorum=plan.quorum,
        timeout=plan.settings.round_timeout,
        terms={"terms": plan.terms.in_a_run().model_dump_json()},
        until_answered={"public_set": public_set.model_dump_json()} if public_set else {},
        progress=progress,
    )
    recorder = RunRecorder(
        folder, plan, roster, lambda _, metrics: shared_scores(metrics), progress
    )
    recorder.broadcast_log.resume()  # A site that is away now teaches with what it said before.
    strategy = Relay(roster, plan.exchange, recorder, list(plan.labels), screen)
    server = Server(client_manager=SimpleClientManager(), strategy=strategy)
    # Flower waits for a few sites at a time, so slow ones would hold up the rest.
    server.set_max_workers(len(roster.names))
    config = ServerConfig(strategy.steps, plan.settings.round_timeout)
    return ServerAppComponents(server=server, config=config)


app = ServerApp(server_fn=_components)
