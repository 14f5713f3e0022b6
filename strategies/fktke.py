"""FKT-KE's server: check each broadcast, log it, and pass on all of it or the surest claims."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from inspect import currentframe
from traceback import walk_stack

import numpy as np
from flwr.common import FitIns, FitRes, Parameters, parameters_to_ndarrays
from flwr.server import ClientManager, Server
from flwr.server.client_proxy import ClientProxy

from strategies.base import BaseStrategy, Config, Message, Recorder, Replies
from strategies.messages import Broadcast, Delivery, Exchange, pack_deliveries
from strategies.open_roster import OpenRoster
from strategies.roster import ExchangeError, Roster
from strategies.sparse_relay import NOBODY, Ranking, Screen

_UNKNOWN = Exchange(1, 0, 0, "")


@dataclass
class Relay(BaseStrategy):
    """Each `fit` delivers the rounds that a client lacks, and asks for its next broadcast.

    One `evaluate` at the end delivers the rest. A client that asks for a sparse relay gets only a
    shortlist, and that at the end, when screening has seen every round.

    `Relay()` takes the clients' names and the terms of the exchange from the nodes themselves.
    """

    roster: Roster = field(default_factory=OpenRoster)
    exchange: Exchange = _UNKNOWN
    recorder: Recorder = field(default_factory=Recorder)
    labels: Sequence[str] = ()
    screen: Screen | None = None
    """Without this, every client gets all claims."""
    min_available_clients: int = field(default=2, kw_only=True)
    """In any other Flower app, the exchange starts once so many nodes have connected."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._sparse = set(self.recorder.sparse_before())
        self._held: dict[int, dict[str, Broadcast]] = defaultdict(dict)
        self._rounds_delivered: Counter[str] = Counter()
        self._ranking: Ranking | None = None

    def initialize_parameters(self, client_manager: ClientManager) -> Parameters:
        """Meet the nodes, unless the roster was given."""
        if isinstance(self.roster, OpenRoster):
            terms = self.roster.gather(client_manager, self.min_available_clients)
            if self.exchange is _UNKNOWN and not terms:
                raise ExchangeError("no FktkeClient has answered; see the clients' logs")
            self.exchange = terms if terms and self.exchange is _UNKNOWN else self.exchange
            if (rounds := _rounds_of_the_server()) is not None and rounds < self.steps:
                raise ExchangeError(
                    f"the clients have rounds={self.steps}, and the server would stop after"
                    f" {rounds}; give it ServerConfig(num_rounds={self.steps})"
                )
        return super().initialize_parameters(client_manager)

    def configure_fit(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, FitIns]]:
        """Ask every client that is connected, since its table may have changed.

        A client that is away teaches with what it has said earlier in the same run.
        """
        if server_round > self.steps:
            return []
        logged = self.recorder.relayed_before(server_round)
        sent = super().configure_fit(server_round, parameters, client_manager)
        held = {name: logged[name] for name in self.roster.left_out if name in logged}
        self._held[server_round] = held
        for name in held:
            del self.roster.left_out[name]
        self.roster.require_quorum(len(held) + len(sent))
        if not sent:  # Then Flower skips `aggregate_fit`.
            self.recorder.left_out(f"round {server_round}", self.roster.left_out)
        return sent

    def aggregate_fit(
        self,
        server_round: int,
        results: list[tuple[ClientProxy, FitRes]],
        failures: list[tuple[ClientProxy, FitRes] | BaseException],
    ) -> tuple[None, Config]:
        """Take the replies. Broadcasts that are already held count towards the quorum too."""
        self.aggregate(server_round, self.roster.collect(results, failures))
        return None, {}

    def instruction(self, name: str, number: int) -> Message:
        return self._lacking(name, up_to=0 if name in self._sparse else number - 1)

    def aggregate(self, number: int, replies: Replies) -> None:
        """Check and log the broadcasts, and hold them for delivery."""
        sound = {}
        for name, reply in replies.items():
            if name not in self._sparse:
                self._rounds_delivered[name] = number - 1
            try:
                sound[name] = self._check(reply, number)
            except Exception as error:  # NumPy's reader raises many kinds for foreign bytes.
                self.roster.leave_out(
                    name, f"the client replied, but its broadcast is refused: {error}"
                )
        self._held[number] |= sound
        self._ranking = None
        self._sparse -= set(sound)
        # Decoding needs every peer's claims on the probes.
        if self.screen and not self.exchange.probe_count:
            self._sparse |= {name for name in sound if replies[name].metrics.get("sparse") is True}
        self.roster.require_quorum(len(self._held[number]))
        self.recorder.left_out(f"round {number}", self.roster.left_out)
        self.recorder.relayed(number, sound, sparse=self._sparse)

    def delivery(self, name: str) -> Message:
        if self.screen and name in self._sparse:
            self._ranking = self._ranking or self._ranked(self.screen)
            arrays, config = [self._ranking.shortlist(name).encode()], Config(sparse=True)
        else:
            arrays, config = self._lacking(name, up_to=max(self._held, default=0))
        heard = {name}.union(*self._held.values())
        if absent := [peer for peer in self.roster.names if peer not in heard]:
            config["absent"] = json.dumps(absent)
        return arrays, config

    def _ranked(self, screen: Screen) -> Ranking:
        names = sorted({name for held in self._held.values() for name in held})
        labels = np.full((len(names), self.exchange.public_size), NOBODY, np.int16)
        levels = np.zeros_like(labels)
        for number, held in self._held.items():
            rows = self.exchange.rows(number)
            for name, broadcast in held.items():
                place = names.index(name), slice(rows.start, rows.stop)
                labels[place], levels[place] = broadcast.arrays
        return Ranking(names, self.labels, labels, levels, screen)

    def _lacking(self, name: str, up_to: int) -> Message:
        deliveries = []
        for number in range(self._rounds_delivered[name] + 1, up_to + 1):
            held = self._held[number]
            peers = [peer for peer in self.roster.names if peer in held and peer != name]
            deliveries.append(Delivery(number, {peer: held[peer] for peer in peers}))
        arrays, manifest = pack_deliveries(deliveries)
        return arrays, {"deliveries": manifest}

    def _check(self, reply: FitRes, number: int) -> Broadcast:
        if reply.metrics.get("fingerprint") != self.exchange.fingerprint:
            raise ValueError("the public set or label set is not the run's")
        broadcast = self.exchange.read(parameters_to_ndarrays(reply.parameters), number)
        if broadcast.on_probes and reply.metrics.get("probes") != self.exchange.probe_fingerprint:
            raise ValueError(
                "its probes differ from the run's, so its encoder or its fktke is another one"
            )
        return broadcast


def _rounds_of_the_server() -> int | None:
    """Flower tells a strategy nothing of this, so it is read from the call that is running."""
    calls = (
        frame for frame, _ in walk_stack(currentframe()) if frame.f_code is Server.fit.__code__
    )
    return next((frame.f_locals["num_rounds"] for frame in calls), None)
