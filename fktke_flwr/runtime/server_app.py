"""The ServerApp: plan the run, hand it to the method's strategy, and write the results."""

import time
from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name

import rich
from flwr.app import Context
from flwr.server import ServerAppComponents, ServerConfig
from flwr.serverapp import ServerApp

from fktke_flwr.errors import FktkeError
from fktke_flwr.evaluation.results import read_scores, results_table, write_results
from fktke_flwr.runtime import run_folder
from fktke_flwr.runtime.audit import AuditLog
from fktke_flwr.runtime.methods import find_method
from fktke_flwr.runtime.plan import Plan, draw_up_plan
from fktke_flwr.settings import Settings, parse
from strategies.broadcast import Broadcast
from strategies.relay import Exchange
from strategies.roster import Roster


class _RunLog:
    """Puts what the strategy reports into the run's folder."""

    def __init__(self, folder: Path, plan: Plan):
        self._folder, self._settings = folder, plan.settings
        self._audit = AuditLog(folder, list(plan.labels))
        self._started = time.monotonic()

    def relayed(self, number: int, rows: range, broadcasts: Mapping[str, Broadcast]) -> None:
        self._audit.add(number, rows, broadcasts)
        progress = f"round {number} of {self._settings.rounds}"
        run_folder.report(self._folder, f"{progress}: relaying {len(broadcasts)} broadcasts")

    def finished(self, roster: Roster) -> None:
        seconds = round(time.monotonic() - self._started, 1)
        clients = {
            name: {
                **read_scores(run_folder.client_folder(self._folder, name)),
                "bytes_up": roster.bytes_up[name],
                "bytes_down": roster.bytes_down[name],
                "rounds": self._settings.rounds,
                "seconds": seconds,
            }
            for name in roster.names
        }
        rich.print(results_table(write_results(self._folder, self._settings, clients)))


def _components(context: Context) -> ServerAppComponents:
    config = dict(context.run_config)
    folder, federation, earlier = (
        Path(str(path)).resolve() if (path := config.pop(key)) else None
        for key in ("out", "federation", "continue_from")
    )
    if folder is None:
        raise FktkeError("the setting `out` must name a folder")
    settings = parse(Settings, config)
    plan, warnings = draw_up_plan(
        federation or run_folder.demo_federation(folder), settings, earlier
    )
    if notice := run_folder.begin(folder, plan):
        print(notice)
    for warning in warnings:
        run_folder.report(folder, f"warning: {warning}")
    sizes = f"{len(plan.clients)} clients, {len(plan.labels)} labels"
    run_folder.report(folder, f"{sizes}, {plan.public_size:,} public texts")

    exchange = Exchange(settings.rounds, plan.public_size, len(plan.labels), plan.fingerprint)
    strategy = resolve_name(find_method(settings.strategy).strategy)
    return ServerAppComponents(
        strategy=strategy(Roster(list(plan.clients)), exchange, _RunLog(folder, plan)),
        config=ServerConfig(num_rounds=settings.rounds),
    )


app = ServerApp(server_fn=_components)
