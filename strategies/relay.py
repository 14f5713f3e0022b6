"""FKT-KE's server: check each broadcast, log it, and pass it on. Nothing is aggregated."""

from collections import Counter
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
from strategies.delivery import Delivery, pack
from strategies.roster import Roster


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

    def relayed_before(self, number: int) -> dict[str, Broadcast]:
        """Return the broadcasts of a round that an unfinished run has logged."""

    def relayed(self, number: int, rows: range, broadcasts: Mapping[str, Broadcast]) -> None:
        """Record a round's new broadcasts, before any is passed on."""

    def left_out(self, step: str, causes: Mapping[str, str]) -> None:
        """Record the clients that had no part in a step."""

    def finished(self, roster: Roster, metrics: Mapping[str, Mapping[str, Scalar]]) -> None:
        """Record which clients have every broadcast, with what each replied."""


class Relay(Strategy):
    """Each `fit` delivers the rounds that a client lacks, and asks for its next broadcast.

    One `evaluate` at the end delivers the rest.
    """

    def __init__(self, roster: Roster, exchange: Exchange, log: RelayLog):
        self._roster, self._exchange, self._log = roster, exchange, log
        self._held: dict[int, dict[str, Broadcast]] = {}
        self._rounds_delivered: Counter[str] = Counter()

    def initialize_parameters(self, client_manager: ClientManager) -> Parameters:
        """Return no parameters. Given `None`, Flower would ask a client for its weights."""
        return ndarrays_to_parameters([])

    def configure_fit(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, FitIns]]:
        """Ask every client whose broadcast of this round is not yet held."""
        logged = self._log.relayed_before(server_round)
        held = {name: logged[name] for name in self._roster.names if name in logged}
        self._held[server_round] = held
        instructions = {
            name: FitIns(*self._instruction(name, server_round, deliver_to=server_round - 1))
            for name in self._roster.names
            if name not in held
        }
        sent = self._roster.send(instructions, client_manager)
        self._roster.require_quorum(len(held) + len(sent))
        if not sent:  # Then Flower skips `aggregate_fit`.
            self._log.left_out(f"round {server_round}", self._roster.left_out)
        return sent

    def aggregate_fit(
        self,
        server_round: int,
        results: list[tuple[ClientProxy, FitRes]],
        failures: list[tuple[ClientProxy, FitRes] | BaseException],
    ) -> tuple[None, dict[str, Scalar]]:
        """Check and log the broadcasts, and hold them for delivery."""
        rows = rows_of_round(server_round, self._exchange.rounds, self._exchange.public_size)
        sound = {}
        for name, reply in self._roster.collect(results, failures).items():
            self._rounds_delivered[name] = server_round - 1
            try:
                sound[name] = self._check(reply, rows)
            except Exception as error:  # NumPy's reader raises many kinds for foreign bytes.
                self._roster.leave_out(name, f"its broadcast is refused: {error}")
        self._held[server_round] |= sound
        self._roster.require_quorum(len(self._held[server_round]))
        self._log.left_out(f"round {server_round}", self._roster.left_out)
        self._log.relayed(server_round, rows, sound)
        return None, {}

    def configure_evaluate(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, EvaluateIns]]:
        """After the final round, deliver all that each client lacks."""
        if server_round < self._exchange.rounds:
            return []
        instructions = {
            name: EvaluateIns(*self._instruction(name, server_round, deliver_to=server_round))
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
        self._log.finished(self._roster, {name: one.metrics for name, one in replies.items()})
        return None, {}

    def evaluate(self, server_round: int, parameters: Parameters) -> None:
        """Do nothing: the relay has no model."""

    def _instruction(
        self, name: str, server_round: int, deliver_to: int
    ) -> tuple[Parameters, dict[str, Scalar]]:
        deliveries = []
        for number in range(self._rounds_delivered[name] + 1, deliver_to + 1):
            held = self._held[number]
            peers = [peer for peer in self._roster.names if peer in held and peer != name]
            deliveries.append(Delivery(number, peers, Broadcast.stack([held[p] for p in peers])))
        arrays, manifest = pack(deliveries)
        return ndarrays_to_parameters(arrays), {"round": server_round, "deliveries": manifest}

    def _check(self, reply: FitRes, rows: range) -> Broadcast:
        if reply.metrics.get("fingerprint") != self._exchange.fingerprint:
            raise ValueError("its public set or label set is not the run's")
        arrays = parameters_to_ndarrays(reply.parameters)
        return Broadcast.decode(arrays, (len(rows),), self._exchange.label_count)
