"""Put what the strategy reports into the run's folder."""

import time
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

import rich
from flwr.common import Scalar

from fktke_flwr.evaluation.metrics import Scores
from fktke_flwr.evaluation.results import results_table, write_results
from fktke_flwr.phrases import counted
from fktke_flwr.runtime import run_folder
from fktke_flwr.runtime.audit_log import AuditLog
from fktke_flwr.runtime.gathering import gather_details
from fktke_flwr.runtime.methods import find_method
from fktke_flwr.runtime.plan import AnyPlan, Plan
from strategies.broadcast import Broadcast
from strategies.roster import Roster

ScoreSource = Callable[[str, Mapping[str, Scalar]], Scores]
"""Gives a client's scores, from its name and its last reply."""


class RunLog:
    """The run's audit log, progress and results."""

    def __init__(self, folder: Path, plan: AnyPlan, scores_of: ScoreSource):
        self._folder, self._plan, self._scores_of = folder, plan, scores_of
        self._settings = plan.settings
        self.audit = AuditLog(folder, list(plan.labels))
        self._left_out: dict[str, list[str]] = {}
        self._started = time.monotonic()

    def relayed_before(self, number: int) -> dict[str, Broadcast]:
        """Return what the audit log holds of a round."""
        return self.audit.broadcasts(number)

    def sparse_before(self) -> Collection[str]:
        """Return whom the audit log names as wanting a sparse relay."""
        return self.audit.sparse

    def relayed(
        self, number: int, rows: range, broadcasts: Mapping[str, Broadcast], sparse: Collection[str]
    ) -> None:
        """Add to the audit log."""
        self.audit.add(number, rows, broadcasts, sparse)
        step = f"round {number} of {self._settings.rounds}"
        run_folder.report(self._folder, f"{step}: relaying {counted(len(broadcasts), 'broadcast')}")

    def answered(self, number: int, steps: int, clients: int) -> None:
        """Report a step, and of a long run every tenth part."""
        if number == steps or number % max(1, steps // 10) == 0:
            answered = f"{counted(clients, 'client')} answered"
            run_folder.report(self._folder, f"step {number} of {steps}: {answered}")

    def left_out(self, step: str, causes: Mapping[str, str]) -> None:
        """Name each client now, and again in the results."""
        for name, cause in causes.items():
            self._left_out.setdefault(name, []).append(f"{step}: {cause}")
            run_folder.report(self._folder, f"warning: {name} is left out of {step}: {cause}")

    def finished(self, roster: Roster, metrics: Mapping[str, Mapping[str, Scalar]]) -> None:
        """Write the results."""
        seconds = round(time.monotonic() - self._started, 1)
        exchanges = find_method(self._settings.strategy).exchanges
        clients = {
            name: {
                **self._scores_of(name, metrics.get(name, {})),
                "bytes_up": roster.bytes_up[name],
                "bytes_down": roster.bytes_down[name],
                "rounds": self._settings.rounds if exchanges is None else exchanges,
                "seconds": seconds,
            }
            for name in roster.names
            if name not in self._plan.faulty
        }
        peers = self.audit.standings(self._plan.public_size) if self._plan.is_screened else {}
        if isinstance(self._plan, Plan):
            gather_details(self._folder, self._plan).write(self._folder)
        results = write_results(self._folder, self._settings, clients, self._left_out, peers)
        rich.print(results_table(results))
