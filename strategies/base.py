"""What every method's server does: ask some clients each round, and deliver to all at the end."""

import time
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from logging import getLogger
from statistics import fmean

from flwr.common import (
    EvaluateIns,
    EvaluateRes,
    FitIns,
    FitRes,
    NDArrays,
    Parameters,
    Scalar,
    ndarrays_to_parameters,
    parameters_to_ndarrays,
)
from flwr.server import ClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.server.server import fit_clients
from flwr.server.strategy import Strategy

from strategies.messages import Broadcast, Exchange
from strategies.roster import Roster

Config = dict[str, Scalar]
Message = tuple[NDArrays, Config]
Replies = Mapping[str, FitRes]


class Recorder:
    """Where a strategy writes what it did. This one keeps nothing, and warns in Flower's log."""

    def relayed_before(self, number: int) -> dict[str, Broadcast]:
        """Return the broadcasts of a round that an unfinished run has logged."""
        return {}

    def sparse_before(self) -> Collection[str]:
        """Return the clients that asked an unfinished run for a sparse relay."""
        return ()

    def relayed(
        self, number: int, broadcasts: Mapping[str, Broadcast], sparse: Collection[str]
    ) -> None:
        """Record a round's new broadcasts before any is passed on, and who wants a sparse relay."""

    def answered(self, number: int, steps: int, clients: int) -> None:
        """Record that so many clients did their part in a step."""

    def left_out(self, step: str, causes: Mapping[str, str]) -> None:
        """Record the clients that had no part in a step."""
        for name, cause in causes.items():
            getLogger("flwr").warning("%s is left out of %s: %s", name, step, cause)

    def warmed_up(self) -> None:
        """Record that the clients have done the work that comes before the first message."""

    def scored(self, number: int, scores: Mapping[str, Config], seconds: float) -> None:
        """Record how the clients would stand if the run ended with this round."""

    def finished(self, metrics: Mapping[str, Config]) -> None:
        """Record which clients took their delivery, with what each replied."""


@dataclass
class BaseStrategy(Strategy):
    """Each step is a `fit` of the clients that take part, and one `evaluate` ends the run.

    A method overrides `aggregate` and `delivery`, and perhaps `select_clients` and `instruction`.
    A method's arguments are further fields of the dataclass.
    """

    roster: Roster
    exchange: Exchange
    recorder: Recorder
    score_every: int = field(default=0, kw_only=True)
    """After every so many rounds, the clients score what they would get if the run ended there."""

    def __post_init__(self) -> None:
        self._heard_from: set[str] = set()
        self._scoring_since, self._delivering = 0.0, self.roster

    @property
    def steps(self) -> int:
        """How many rounds Flower has to run."""
        return self.exchange.rounds

    def initialize_parameters(self, client_manager: ClientManager) -> Parameters:
        """Return no parameters. Given `None`, Flower would ask a client for its weights."""
        return ndarrays_to_parameters([])

    def configure_fit(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, FitIns]]:
        """Send this step's message to the clients that take part in it."""
        instructions = {
            name: FitIns(*self._packed(name, server_round, self.instruction(name, server_round)))
            for name in self.select_clients(server_round)
        }
        return self.roster.send(instructions, client_manager)

    def aggregate_fit(
        self,
        server_round: int,
        results: list[tuple[ClientProxy, FitRes]],
        failures: list[tuple[ClientProxy, FitRes] | BaseException],
    ) -> tuple[None, Config]:
        """Hand the replies to the method, in the roster's order, so that no sum depends on luck."""
        replies = self.roster.collect(results, failures)
        self.roster.require_quorum(len(replies))
        self._heard_from.update(replies)
        self.aggregate(server_round, replies)
        self.recorder.answered(server_round, self.steps, len(replies))
        return None, {}

    def configure_evaluate(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, EvaluateIns]]:
        """After the final step, deliver to every client, whether or not it took part."""
        is_interim = server_round < self.steps
        if server_round > self.steps or (is_interim and not self._is_scored(server_round)):
            return []
        self._scoring_since, instructions = time.monotonic(), {}
        self._delivering = roster = self.roster.aside() if is_interim else self.roster
        mark = {"interim": True} if is_interim else {}
        for name in roster.receivers:
            parameters, config = self._packed(name, server_round, self.delivery(name))
            instructions[name] = EvaluateIns(parameters, config | mark)
        sent = roster.send(instructions, client_manager)
        roster.require_quorum(len(sent))
        return sent

    def aggregate_evaluate(
        self,
        server_round: int,
        results: list[tuple[ClientProxy, EvaluateRes]],
        failures: list[tuple[ClientProxy, EvaluateRes] | BaseException],
    ) -> tuple[float | None, Config]:
        """Make sure that enough clients took their delivery. Return the means of shared scores."""
        replies = self._delivering.collect(results, failures)
        self._delivering.require_quorum(len(replies))
        metrics = {name: one.metrics for name, one in replies.items()}
        if server_round < self.steps:
            scores = {name: metrics[name] | self._delivering.traffic(name) for name in metrics}
            seconds = time.monotonic() - self._scoring_since
            self.recorder.scored(self._round_of(server_round), scores, seconds)
            return None, {}
        self.recorder.left_out("the delivery", self.roster.left_out)
        self._finish(metrics)
        return _means([one for one in replies.values() if one.num_examples])

    def warm_up(self, client_manager: ClientManager) -> None:
        """Have every client do the work that other runs may share. No byte of this counts."""
        cues = {
            name: FitIns(*self._packed(name, 0, ([], {"warm_up": True})))
            for name in self.roster.names
        }
        fit_clients(self.roster.aside().send(cues, client_manager), None, None, group_id=0)
        self.recorder.warmed_up()

    def evaluate(self, server_round: int, parameters: Parameters) -> None:
        """Do nothing: the server has no test set."""

    def select_clients(self, number: int) -> Sequence[str]:
        """Return the clients that take part in a step."""
        return self.roster.participants(number)

    def instruction(self, name: str, number: int) -> Message:
        """Return what a client needs for a step."""
        return [], {}

    @abstractmethod
    def aggregate(self, number: int, replies: Replies) -> None:
        """Work a step's replies into the server's state."""

    @abstractmethod
    def delivery(self, name: str) -> Message:
        """Return what a client gets at the end."""

    def _round_of(self, step: int) -> int:
        return step - (self.steps - self.exchange.rounds)

    def _is_scored(self, step: int) -> bool:
        number = self._round_of(step)
        return number > 0 and self.score_every > 0 and number % self.score_every == 0

    def _finish(self, metrics: Mapping[str, Config]) -> None:
        self.recorder.finished(metrics)

    def _packed(self, name: str, number: int, message: Message) -> tuple[Parameters, Config]:
        arrays, config = message
        # A client may use its state only if it took part. Any other is from a run that broke off.
        resumes = {"resume": True} if name in self._heard_from else {}
        return ndarrays_to_parameters(arrays), {"round": number, **config, **resumes}


class CentralStrategy(BaseStrategy):
    """A server that turns each round's replies into one result, which is the same for all."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.result: NDArrays = []

    def instruction(self, name: str, number: int) -> Message:
        return self.result, {}

    def aggregate(self, number: int, replies: Replies) -> None:
        self.result = self.combine(replies)

    def delivery(self, name: str) -> Message:
        return self.result, {}

    @abstractmethod
    def combine(self, replies: Replies) -> NDArrays:
        """Return the result of a round."""


def _means(replies: Sequence[EvaluateRes]) -> tuple[float | None, Config]:
    numbers = defaultdict(list)
    for reply in replies:
        for key, value in reply.metrics.items():
            if isinstance(value, float):
                numbers[key].append(value)
    loss = fmean(one.loss for one in replies) if replies else None
    return loss, {key: fmean(values) for key, values in numbers.items()}


def arrays_of(replies: Replies) -> dict[str, NDArrays]:
    """Return the arrays that each client sent."""
    return {name: parameters_to_ndarrays(reply.parameters) for name, reply in replies.items()}


def by_position(replies: Replies) -> list[NDArrays]:
    """Return every client's first array, then every client's second, and so on."""
    return [list(arrays) for arrays in zip(*arrays_of(replies).values(), strict=True)]
