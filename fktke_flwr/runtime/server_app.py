"""The ServerApp: hand a simulated or a deployed run to its method's strategy."""

import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from pkgutil import resolve_name

from flwr.app import Context
from flwr.server import Server, ServerAppComponents, ServerConfig, SimpleClientManager
from flwr.serverapp import ServerApp

from fktke_flwr.errors import FktkeError
from fktke_flwr.evaluation.results import read_scores
from fktke_flwr.runtime import run_folder, server_options
from fktke_flwr.runtime.budgets import require_budgets
from fktke_flwr.runtime.deployment.protocol import DeployedPlan, shared_scores
from fktke_flwr.runtime.methods import find_method
from fktke_flwr.runtime.plan import AnyPlan, Plan, draw_up_plan, read_plan
from fktke_flwr.runtime.run_log import RunLog
from fktke_flwr.runtime.succession import Succession
from fktke_flwr.settings import Settings, parse
from strategies.roster import Roster
from strategies.rounds import Exchange, Rounds
from strategies.simulated_roster import SimulatedRoster
from strategies.site_roster import SiteRoster


def _components(context: Context) -> ServerAppComponents:
    if folder := context.run_config.get("deployed_run"):
        return _deploy(Path(str(folder)))
    if planned := context.run_config.get("planned_runs"):
        folders = [Path(folder) for folder in json.loads(str(planned))]
        link = Path(str(context.run_config["out"]))
        return ServerAppComponents(server=Succession(folders, link, _simulation))
    strategy = _simulation(_plan_here(context.run_config))
    return ServerAppComponents(strategy=strategy, config=ServerConfig(strategy.steps))


def _plan_here(run_config: Mapping[str, object]) -> Path:
    """Do what the launcher does beforehand, for a bare `flwr run`. Return the run's folder."""
    config = dict(run_config)
    folder, federation, earlier = (
        Path(str(path)).resolve() if (path := config.pop(key)) else None
        for key in ("out", "federation", "continue_from")
    )
    if folder is None:
        raise FktkeError("the setting `out` must name a folder")
    plan, warnings = draw_up_plan(
        federation or run_folder.demo_federation(folder), parse(Settings, config), earlier
    )
    require_budgets(plan, folder)
    if notice := run_folder.begin(folder, plan):
        print(notice)
    for warning in warnings:
        run_folder.report(folder, f"warning: {warning}")
    return folder


def _simulation(folder: Path) -> Rounds:
    plan = read_plan(folder, Plan)
    roster = SimulatedRoster(list(plan.clients), plan.settings.participation, plan.settings.seed)
    log = RunLog(folder, plan, lambda name, _: read_scores(run_folder.client_folder(folder, name)))
    return _strategy(folder, plan, roster, log, find_method(plan.settings.strategy).options(plan))


def _deploy(folder: Path) -> ServerAppComponents:
    plan = read_plan(folder, DeployedPlan)
    public_set = plan.sent_public_set
    roster = SiteRoster(
        plan.sites,
        quorum=plan.quorum,
        timeout=plan.settings.round_timeout,
        terms={"terms": plan.terms.model_dump_json()},
        until_answered={"public_set": public_set.model_dump_json()} if public_set else {},
        report=partial(run_folder.report, folder),
    )
    log = RunLog(folder, plan, lambda _, metrics: shared_scores(metrics))
    log.audit.resume()  # A site that is away now still teaches with what it said before.
    strategy = _strategy(folder, plan, roster, log, server_options.relay(plan))
    server = Server(client_manager=SimpleClientManager(), strategy=strategy)
    # Flower waits for a few sites at a time, so slow ones would hold up the rest.
    server.set_max_workers(len(roster.names))
    config = ServerConfig(strategy.steps, plan.settings.round_timeout)
    return ServerAppComponents(server=server, config=config)


def _strategy(
    folder: Path, plan: AnyPlan, roster: Roster, log: RunLog, options: Mapping[str, object]
) -> Rounds:
    sizes = f"{len(roster.names)} clients, {len(plan.labels)} labels"
    run_folder.report(folder, f"{sizes}, {plan.public_size:,} public examples")
    exchange = Exchange(plan.settings.rounds, plan.public_size, len(plan.labels), plan.fingerprint)
    kind = resolve_name(f"strategies.{find_method(plan.settings.strategy).strategy}")
    strategy: Rounds = kind(roster, exchange, log, **options)
    return strategy


app = ServerApp(server_fn=_components)
