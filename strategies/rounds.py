"""What every method's server does: ask some clients each round, and deliver to all at the end."""

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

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
from flwr.server.strategy import Strategy

from strategies.broadcast import Broadcast
from strategies.roster import Roster

Message = tuple[NDArrays, dict[str, Scalar]]
Replies = Mapping[str, FitRes]


@dataclass(frozen=True)
class Exchange:
    """What the server and every client have to agree on."""

    rounds: int
    public_size: int
    label_count: int
    fingerprint: str
    """A digest of the public texts and the labels, both in order."""


class Log(Protocol):
    """Where a strategy writes what it did."""

    def relayed_before(self, number: int) -> dict[str, Broadcast]:
        """Return the broadcasts of a round that an unfinished run has logged."""

    def sparse_before(self) -> Collection[str]:
        """Return the clients that asked an unfinished run for a sparse relay."""

    def relayed(
        self, number: int, rows: range, broadcasts: Mapping[str, Broadcast], sparse: Collection[str]
    ) -> None:
        """Record a round's new broadcasts before any is passed on, and who wants a sparse relay."""

    def answered(self, number: int, steps: int, clients: int) -> None:
        """Record that so many clients did their part in a step."""

    def left_out(self, step: str, causes: Mapping[str, str]) -> None:
        """Record the clients that had no part in a step."""

    def finished(self, roster: Roster, metrics: Mapping[str, Mapping[str, Scalar]]) -> None:
        """Record which clients took their delivery, with what each replied."""


class Rounds(Strategy):
    """Each step is a `fit` of the clients that take part. One `evaluate` ends the run."""

    def __init__(self, roster: Roster, exchange: Exchange, log: Log):
        self._roster, self._exchange, self._log = roster, exchange, log
        self._heard_from: set[str] = set()

    @property
    def steps(self) -> int:
        """How many rounds Flower has to run."""
        return self._exchange.rounds

    def initialize_parameters(self, client_manager: ClientManager) -> Parameters:
        """Return no parameters. Given `None`, Flower would ask a client for its weights."""
        return ndarrays_to_parameters([])

    def configure_fit(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, FitIns]]:
        """Send this step's message to the clients that take part in it."""
        instructions = {
            name: FitIns(*self._packed(name, server_round, self._message(name, server_round)))
            for name in self._asked(server_round)
        }
        return self._roster.send(instructions, client_manager)

    def aggregate_fit(
        self,
        server_round: int,
        results: list[tuple[ClientProxy, FitRes]],
        failures: list[tuple[ClientProxy, FitRes] | BaseException],
    ) -> tuple[None, dict[str, Scalar]]:
        """Hand the replies to the method, in the roster's order, so that no sum depends on luck."""
        replies = self._roster.collect(results, failures)
        self._roster.require_quorum(len(replies))
        self._heard_from.update(replies)
        self._take(server_round, replies)
        self._log.answered(server_round, self.steps, len(replies))
        return None, {}

    def configure_evaluate(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, EvaluateIns]]:
        """After the final step, deliver to every client, whether or not it took part."""
        if server_round < self.steps:
            return []
        instructions = {
            name: EvaluateIns(*self._packed(name, server_round, self._delivery(name)))
            for name in self._roster.names
        }
        sent = self._roster.send(instructions, client_manager)
        self._roster.require_quorum(len(sent))
        return sent

    def aggregate_evaluate(
        self,
        server_round: int,
        results: list[tuple[ClientProxy, EvaluateRes]],
        failures: list[tuple[ClientProxy, EvaluateRes] | BaseException],
    ) -> tuple[None, dict[str, Scalar]]:
        """Make sure that enough clients took their delivery."""
        replies = self._roster.collect(results, failures)
        self._roster.require_quorum(len(replies))
        self._log.left_out("the delivery", self._roster.left_out)
        self._finish({name: one.metrics for name, one in replies.items()})
        return None, {}

    def evaluate(self, server_round: int, parameters: Parameters) -> None:
        """Do nothing: the server has no test set."""

    def _asked(self, number: int) -> Sequence[str]:
        """Return the clients that take part in a step."""
        return self._roster.participants(number)

    def _message(self, name: str, number: int) -> Message:
        """Return what a client needs for a step."""
        return [], {}

    @abstractmethod
    def _take(self, number: int, replies: Replies) -> None:
        """Work a step's replies into the server's state."""

    @abstractmethod
    def _delivery(self, name: str) -> Message:
        """Return what a client gets at the end."""

    def _finish(self, metrics: Mapping[str, Mapping[str, Scalar]]) -> None:
        self._log.finished(self._roster, metrics)

    def _packed(
        self, name: str, number: int, message: Message
    ) -> tuple[Parameters, dict[str, Scalar]]:
        arrays, config = message
        # Only then may a client use its state. Any other was left by a run that broke off.
        resumes = {"resume": True} if name in self._heard_from else {}
        return ndarrays_to_parameters(arrays), {"round": number, **config, **resumes}


class Central(Rounds):
    """A server that turns each round's replies into one result, which is the same for all."""

    def __init__(self, roster: Roster, exchange: Exchange, log: Log):
        super().__init__(roster, exchange, log)
        self._result: NDArrays = []

    def _message(self, name: str, number: int) -> Message:
        return self._result, {}

    def _take(self, number: int, replies: Replies) -> None:
        self._result = self._combine(replies)

    def _delivery(self, name: str) -> Message:
        return self._result, {}

    @abstractmethod
    def _combine(self, replies: Replies) -> NDArrays:
        """Return the result of a round."""


def arrays_of(replies: Replies) -> dict[str, NDArrays]:
    """Return the arrays that each client sent."""
    return {name: parameters_to_ndarrays(reply.parameters) for name, reply in replies.items()}


def by_position(replies: Replies) -> list[NDArrays]:
    """Return every client's first array, then every client's second, and so on."""
    return [list(arrays) for arrays in zip(*arrays_of(replies).values(), strict=True)]
