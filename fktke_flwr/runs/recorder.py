"""Record in a run's folder what its strategy did, and the results that the run ended with."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from fktke_flwr.data.client_tables import ClientTables, scan_own_test
from fktke_flwr.data.examples import Examples, Layout
from fktke_flwr.errors import Progress, counted
from fktke_flwr.evaluation.details import Details
from fktke_flwr.evaluation.metrics import Scores
from fktke_flwr.evaluation.results import read_client_details, write_results
from fktke_flwr.files import digest
from fktke_flwr.method.screening.standings import by_majority
from fktke_flwr.runs.broadcast_log import BroadcastLog
from fktke_flwr.runs.plan import AnyPlan, Plan, digest_of_clients, digest_of_tests
from fktke_flwr.runs.run_folder import client_folder
from strategies.base import Config, Recorder
from strategies.messages import Broadcast
from strategies.roster import Roster

_SHORTEST_QUOTATION = 12  # Shorter texts, such as "no", lie inside many others by chance.


@dataclass
class RunRecorder(Recorder):
    """A recorder writes a run's broadcast log, progress and results."""

    folder: Path
    plan: AnyPlan
    roster: Roster
    scores_of: Callable[[str, Config], Scores]
    """This function gives a client's scores, from its name and its last reply."""
    progress: Progress
    when_finished: Callable[[], None] = lambda: None

    def __post_init__(self) -> None:
        self.broadcast_log = BroadcastLog(
            self.folder, self.plan.exchange, list(self.plan.labels), self.plan.probes
        )
        self._left_out: dict[str, list[str]] = {}
        self._started, self._setup_seconds = time.monotonic(), 0.0
        self._by_round: dict[str, dict[str, Scores]] = {}
        sizes = f"{len(self.roster.names)} clients, {len(self.plan.labels)} labels"
        probes = f", {len(self.plan.probes):,} probes" if self.plan.probes else ""
        self.progress(f"{sizes}, {self.plan.public_size:,} public examples{probes}")

    def relayed_before(self, number: int) -> dict[str, Broadcast]:
        """Return what the broadcast log holds of a round."""
        return self.broadcast_log.broadcasts(number)

    def sparse_before(self) -> Collection[str]:
        """Return whom the broadcast log names as wanting a sparse relay."""
        return self.broadcast_log.sparse

    def relayed(
        self, number: int, broadcasts: Mapping[str, Broadcast], sparse: Collection[str]
    ) -> None:
        """Add to the broadcast log."""
        self.broadcast_log.add(number, broadcasts, sparse)
        step = f"round {number} of {self.plan.settings.rounds}"
        self.progress(f"{step}: relaying {counted(len(broadcasts), 'broadcast')}")

    def answered(self, number: int, steps: int, clients: int) -> None:
        """Log a step's progress. A long run logs only ten of its steps."""
        if number == steps or number % max(1, steps // 10) == 0:
            answered = f"{counted(clients, 'client')} answered"
            self.progress(f"step {number} of {steps}: {answered}")

    def left_out(self, step: str, causes: Mapping[str, str]) -> None:
        """Name each client now, and again in the results."""
        for name, cause in causes.items():
            self._left_out.setdefault(name, []).append(f"{step}: {cause}")
            self.progress(f"warning: {name} is left out of {step}: {cause}")

    def warmed_up(self) -> None:
        """Start the method's own clock."""
        self._setup_seconds, self._started = time.monotonic() - self._started, time.monotonic()

    def scored(self, number: int, scores: Mapping[str, Config], seconds: float) -> None:
        """Keep a round's scores for the results. Scoring is no part of the method's time."""
        self._started += seconds
        self._by_round[str(number)] = {
            name: {key: one for key, one in scores[name].items() if isinstance(one, int | float)}
            for name in scores
            if name not in self.plan.faulty
        }

    def finished(self, metrics: Mapping[str, Config]) -> None:
        """Write the results."""
        settings, roster = self.plan.settings, self.roster
        seconds = round(time.monotonic() - self._started, 1)
        exchanges = self.plan.method.exchanges
        clients = {
            name: {
                **self.scores_of(name, metrics.get(name, {})),
                **roster.traffic(name),
                "rounds": settings.rounds if exchanges is None else exchanges,
                "seconds": seconds,
                "setup_seconds": round(self._setup_seconds, 1),
            }
            for name in roster.receivers
            if name not in self.plan.faulty
        }
        is_noisy = settings.epsilon is not None
        peers = self.broadcast_log.standings(is_noisy=is_noisy) if self.plan.is_screened else {}
        if isinstance(self.plan, Plan):
            (details := gather_details(self.folder, self.plan)).write(self.folder)
            # Clients know their own classes, so a crowd of liars cannot mislead them as it can us.
            peers |= by_majority([one.standings for one in details.clients.values()])
        sends = self.plan.method.sends
        write_results(
            self.folder,
            settings,
            clients,
            self._left_out,
            peers,
            sends=sends,
            by_round=self._by_round,
        )
        self.when_finished()


def gather_details(run_folder: Path, plan: Plan) -> Details:
    """Return every scored client's details, with the test texts of its edits."""
    honest = [name for name in plan.clients if name not in plan.faulty]
    clients = {
        name: read_client_details(client_folder(run_folder, name))
        for name in honest[: plan.settings.scored_clients or None]
    }
    test, training = _tables_as_planned(plan, honest)
    private = _PrivateTexts(text for table in training for text in table.texts)
    for name, one in clients.items():
        if plan.clients[name].test:  # Those texts are as private as its others.
            one.edits = []
        one.edits = [
            edit.model_copy(update={"text": test[edit.row]})
            for edit in one.edits
            if test and not any(map(private.overlap, (test[edit.row], edit.source_text)))
        ]
    return Details(
        labels=list(plan.labels),
        public_size=plan.public_size,
        test_size=len(test),
        data_digest=digest(plan.fingerprint, plan.private_digest, plan.test_digest),
        clients=clients,
    )


def _tables_as_planned(plan: Plan, clients: list[str]) -> tuple[list[str], list[Examples]]:
    """Return the test texts and the clients' tables, or nothing if any changed during the run."""
    if plan.test_table is None:
        return [], []
    test, _ = Layout.of(plan.settings).scan(plan.test_table, part="test")
    specs = [plan.clients[name] for name in clients]
    public = plan.read_public().texts if any(one.predictions for one in specs) else []
    tables = [ClientTables.scan(one, public) for one in specs]
    found = (
        digest_of_tests(test, (scan_own_test(one)[0] for one in specs)),
        digest_of_clients(one.examples for one in tables),
    )
    training = [one.private for one in tables]
    scored = test.without(set(plan.seen_test_rows)).texts
    return (scored, training) if found == (plan.test_digest, plan.private_digest) else ([], [])


class _PrivateTexts:
    """The clients' training texts, compared by their letters and digits alone."""

    def __init__(self, texts: Iterable[str]):
        self._texts = set(map(_folded, texts))

    def overlap(self, text: str) -> bool:
        """Tell whether the text is one of them, quotes one, or is a part of one."""
        folded = _folded(text)
        long_ones = (one for one in self._texts if len(one) >= _SHORTEST_QUOTATION)
        return folded in self._texts or (
            len(folded) >= _SHORTEST_QUOTATION
            and any(one in folded or folded in one for one in long_ones)
        )


def _folded(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold())) or text
