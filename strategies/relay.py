"""FKT-KE's server: check each broadcast, log it, and pass it on. Nothing is aggregated."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from flwr.common import (
    EvaluateIns,
    EvaluateRes,
    FitIns,
    FitRes,
    Parameters,
    Scalar,
    ndarrays_to_parameters,
    parameters_to_ndarrays,
)
from flwr.server import ClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.server.strategy import Strategy

from strategies.broadcast import Broadcast, rows_of_round
from strategies.roster import ExchangeError, Roster


@dataclass(frozen=True)
class Exchange:
    """What the relay and every client have to agree on."""

    rounds: int
    public_size: int
    label_count: int
    fingerprint: str
    """A digest of the public texts and the labels, both in order."""


class RelayLog(Protocol):
    """Where the relay writes what it did."""

    def relayed(self, number: int, rows: range, broadcasts: Mapping[str, Broadcast]) -> None:
        """Record a round's broadcasts, before any is passed on."""

    def finished(self, roster: Roster) -> None:
        """Record that every client has every broadcast."""


class Relay(Strategy):
    """Each `fit` delivers the last round's broadcasts and asks for the next.

    One `evaluate` at the end delivers the final round's.
    """

    def __init__(self, roster: Roster, exchange: Exchange, log: RelayLog):
        self._roster, self._exchange, self._log = roster, exchange, log
        self._undelivered: dict[str, Broadcast] = {}

    def initialize_parameters(self, client_manager: ClientManager) -> Parameters:
        """Return no parameters. Given `None`, Flower would ask a client for its weights."""
        return ndarrays_to_parameters([])

    def configure_fit(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, FitIns]]:
        """Ask every client for this round's broadcast."""
        instructions = {
            name: FitIns(*self._delivery(name, server_round)) for name in self._roster.names
        }
        return self._roster.send(instructions, client_manager)

    def aggregate_fit(
        self,
        server_round: int,
        results: list[tuple[ClientProxy, FitRes]],
        failures: list[tuple[ClientProxy, FitRes] | BaseException],
    ) -> tuple[None, dict[str, Scalar]]:
        """Check and log the broadcasts, and hold them for delivery."""
        rows = rows_of_round(server_round, self._exchange.rounds, self._exchange.public_size)
        replies = self._roster.collect(results, failures)
        self._undelivered = {name: self._check(name, one, rows) for name, one in replies.items()}
        self._log.relayed(server_round, rows, self._undelivered)
        return None, {}

    def configure_evaluate(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, EvaluateIns]]:
        """Deliver the final round's broadcasts."""
        if server_round < self._exchange.rounds:
            return []
        instructions = {
            name: EvaluateIns(*self._delivery(name, server_round)) for name in self._roster.names
        }
        return self._roster.send(instructions, client_manager)

    def aggregate_evaluate(
        self,
        server_round: int,
        results: list[tuple[ClientProxy, EvaluateRes]],
        failures: list[tuple[ClientProxy, EvaluateRes] | BaseException],
    ) -> tuple[None, dict[str, Scalar]]:
        """Make sure that every client took its delivery."""
        self._roster.collect(results, failures)
        self._log.finished(self._roster)
        return None, {}

    def evaluate(self, server_round: int, parameters: Parameters) -> None:
        """Do nothing: the relay has no model."""

    def _delivery(self, name: str, server_round: int) -> tuple[Parameters, dict[str, Scalar]]:
        others = {peer: one for peer, one in self._undelivered.items() if peer != name}
        arrays = Broadcast.stack(list(others.values())).arrays if others else []
        return ndarrays_to_parameters(arrays), {"round": server_round, "peers": ";".join(others)}

    def _check(self, name: str, reply: FitRes, rows: range) -> Broadcast:
        if reply.metrics.get("fingerprint") != self._exchange.fingerprint:
            raise ExchangeError(f"client {name}: its public set or label set is not the run's")
        try:
            arrays = parameters_to_ndarrays(reply.parameters)
            return Broadcast.decode(arrays, (len(rows),), self._exchange.label_count)
        except (ValueError, EOFError) as error:
            raise ExchangeError(f"client {name}: its broadcast is malformed: {error}") from error
