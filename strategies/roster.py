"""Rosters address clients by name, account for every reply, and count the bytes both ways."""

import copy
import secrets
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import cycle
from typing import Self, TypeVar

import numpy as np
from flwr.app import ConfigRecord
from flwr.common import EvaluateIns, EvaluateRes, FitIns, FitRes, GetPropertiesIns, Scalar
from flwr.server import ClientManager
from flwr.server.client_proxy import ClientProxy

Instruction = TypeVar("Instruction", FitIns, EvaluateIns)
_Reply = TypeVar("_Reply", FitRes, EvaluateRes)

_LONGEST_CAUSE = 400
_LOOK_EVERY_SECONDS = 1
_SECONDS_TO_SAY_A_NAME = 120


class ExchangeError(Exception):
    """Too few clients did their part. The message names the others, each with its cause."""


class Roster(ABC):
    """The federation's clients. Each step of a run is a `send` and a `collect`."""

    def __init__(self, names: Sequence[str], quorum: int):
        self.names, self.quorum = list(names), quorum
        self.bytes_up: Counter[str] = Counter()
        self.bytes_down: Counter[str] = Counter()
        self.left_out: dict[str, str] = {}
        """The clients that have no part in the current step, each with the cause."""
        self._asked: list[str] = []

    def aside(self) -> Self:
        """Return a copy for messages that are no part of the method. Only the copy counts them."""
        other = copy.copy(self)
        other.bytes_up, other.bytes_down = self.bytes_up.copy(), self.bytes_down.copy()
        return other

    def traffic(self, name: str) -> dict[str, int]:
        """Return a client's bytes so far, under their names in the results."""
        return {"bytes_up": self.bytes_up[name], "bytes_down": self.bytes_down[name]}

    @property
    def receivers(self) -> list[str]:
        """The clients that get the final message."""
        return self.names

    def participants(self, number: int) -> list[str]:
        """Return the clients that are to take part in a round."""
        return self.names

    def send(
        self, instructions: Mapping[str, Instruction], nodes: ClientManager
    ) -> list[tuple[ClientProxy, Instruction]]:
        """Address each instruction, and pair it with its client's node if that is connected."""
        node_of = self._nodes_by_name(nodes)
        self._asked = [name for name in instructions if name in node_of]
        absent = [name for name in instructions if name not in node_of]
        self.left_out = dict.fromkeys(absent, "the client is not connected")
        for name in self._asked:
            instruction = instructions[name]
            instruction.config |= {"client": name, **self._envelope(name)}
            self.bytes_down[name] += _size(instruction.parameters.tensors, instruction.config)
        return [(node_of[name], instructions[name]) for name in self._asked]

    def collect(
        self, results: Sequence[tuple[ClientProxy, _Reply]], failures: Sequence[object]
    ) -> dict[str, _Reply]:
        """Return the sound replies, in the roster's order, and leave the other clients out."""
        replies: dict[str, _Reply] = {}
        for node, reply in results:
            name = self._sender(node, reply.metrics)
            if name not in self._asked or name in replies:
                raise ExchangeError(f"client {name}: the client was not asked, or replied twice")
            replies[name] = reply
            tensors = reply.parameters.tensors if isinstance(reply, FitRes) else []
            self.bytes_up[name] += _size(tensors, reply.metrics)

        for name in self._asked:
            # Flower does not say whose a failure is, but it is a client's that has no reply.
            if name not in replies:
                self.leave_out(name, self._silence(failures))
            elif fault := self._fault(name, replies[name].metrics):
                self.leave_out(name, fault)
        return {name: replies[name] for name in self._asked if name not in self.left_out}

    def leave_out(self, name: str, cause: str) -> None:
        """Note why a client has no part in this step."""
        self.left_out[name] = cause

    def require_quorum(self, present: int) -> None:
        """Raise, with the causes noted so far, if so many clients are too few."""
        if self._is_too_few(present):
            lines = [f"client {name}: {cause}" for name, cause in sorted(self.left_out.items())]
            raise ExchangeError("\n".join([*lines, *self._shortfall(present)]))

    @abstractmethod
    def _nodes_by_name(self, nodes: ClientManager) -> dict[str, ClientProxy]:
        """Return the node of each client that has one."""

    @abstractmethod
    def _sender(self, node: ClientProxy, metrics: Mapping[str, Scalar]) -> str:
        """Return the client that a reply is from."""

    @abstractmethod
    def _silence(self, failures: Sequence[object]) -> str:
        """Say what it means that a client gave no reply."""

    def _is_too_few(self, present: int) -> bool:
        return present < self.quorum

    def _envelope(self, name: str) -> dict[str, Scalar]:
        """Return what a client needs beside the strategy's instruction."""
        return {}

    def _fault(self, name: str, metrics: Mapping[str, Scalar]) -> str:
        """Say why a reply does not count, if it does not."""
        return str(metrics.get("failure", ""))

    def _shortfall(self, present: int) -> list[str]:
        """Return what to add to the causes when there is no quorum."""
        return []


class SimulatedRoster(Roster):
    """A simulated node can play any client, so the clients are dealt to the nodes that there are.

    That lets a bare `flwr run`, which starts two, run a federation of any size.
    """

    def __init__(
        self, names: Sequence[str], participation: float = 1.0, seed: int = 0, receivers: int = 0
    ):
        super().__init__(names, quorum=len(names))
        self._participation, self._seed, self._receivers = participation, seed, receivers

    @property
    def receivers(self) -> list[str]:
        return self.names[: self._receivers or None]

    def participants(self, number: int) -> list[str]:
        """Draw a round's clients: at least two, and the same ones under every method."""
        count = max(2, round(self._participation * len(self.names)))
        order = np.random.default_rng([self._seed, number]).permutation(len(self.names))
        return [self.names[at] for at in sorted(order[:count])]

    def _is_too_few(self, present: int) -> bool:
        return bool(self.left_out)

    def _nodes_by_name(self, nodes: ClientManager) -> dict[str, ClientProxy]:
        nodes.wait_for(1, timeout=600)
        return dict(zip(self.names, cycle(list(nodes.all().values()))))

    def _sender(self, node: ClientProxy, metrics: Mapping[str, Scalar]) -> str:
        return str(metrics.get("client"))

    def _silence(self, failures: Sequence[object]) -> str:
        gist = str(failures[0]).partition("\n")[0][:300] if failures else "no reply"
        return f"the client crashed or ran out of memory ({gist})"


class SiteRoster(Roster):
    """A site is known by the node that its key was registered as, whatever it calls itself.

    Every instruction bears a new secret ticket, and only a reply with that ticket counts. So none
    can come from another node, or from an earlier round.
    """

    def __init__(
        self,
        node_ids: Mapping[str, str | None],
        *,
        quorum: int,
        timeout: float,
        terms: Mapping[str, Scalar],
        until_answered: Mapping[str, Scalar],
        progress: Callable[[str], None],
    ):
        """`terms` go with every instruction, and `until_answered` until a site has taken one.

        Without authentication the ids are `None`, and nodes are asked for their names.
        """
        super().__init__(sorted(node_ids), quorum)
        self._name_of = {node_id: name for name, node_id in node_ids.items() if node_id}
        self._takes_their_word = not self._name_of
        self._timeout, self._terms, self._until_answered = timeout, terms, until_answered
        self._progress = progress
        self._tickets: dict[str, str] = {}
        self._answered: set[str] = set()

    def leave_out(self, name: str, cause: str) -> None:
        """Keep the cause to one plain line: another organisation may have worded it."""
        plain = "".join(sign if sign.isprintable() else " " for sign in cause[:_LONGEST_CAUSE])
        super().leave_out(name, plain)

    def _nodes_by_name(self, nodes: ClientManager) -> dict[str, ClientProxy]:
        deadline, node_of = time.monotonic() + self._timeout, self._connected(nodes)
        if len(node_of) < self.quorum:
            absent = ", ".join(name for name in self.names if name not in node_of)
            self._progress(
                f"waiting up to {self._timeout:g} seconds for a quorum; absent: {absent}"
            )
        while len(node_of) < self.quorum and time.monotonic() < deadline:
            time.sleep(_LOOK_EVERY_SECONDS)
            node_of = self._connected(nodes)
        return node_of

    def _connected(self, nodes: ClientManager) -> dict[str, ClientProxy]:
        online = list(nodes.all().values())
        if self._takes_their_word:
            unnamed = [node for node in online if node.cid not in self._name_of]
            with ThreadPoolExecutor() as executor:
                executor.map(self._ask_name, unnamed)
        node_of = {self._name_of.get(node.cid): node for node in online}
        return {name: node_of[name] for name in self.names if name in node_of}

    def _ask_name(self, node: ClientProxy) -> None:
        with suppress(ValueError):  # Flower's word for any failure of a node.
            answer = node.get_properties(GetPropertiesIns({}), _SECONDS_TO_SAY_A_NAME, None)
            self._name_of[node.cid] = str(answer.properties.get("client"))

    def _envelope(self, name: str) -> dict[str, Scalar]:
        self._tickets[name] = secrets.token_hex(16)
        extras = {} if name in self._answered else self._until_answered
        return {**self._terms, **extras, "ticket": self._tickets[name]}

    def _sender(self, node: ClientProxy, metrics: Mapping[str, Scalar]) -> str:
        return self._name_of[node.cid]

    def _fault(self, name: str, metrics: Mapping[str, Scalar]) -> str:
        if metrics.get("ticket") != self._tickets[name]:
            return "the site's reply is not to this round's message"
        if failure := super()._fault(name, metrics):
            return failure
        self._answered.add(name)
        return ""

    def _silence(self, failures: Sequence[object]) -> str:
        return (
            f"the site crashed, was cut off, or took over round_timeout={self._timeout:g} seconds"
        )

    def _shortfall(self, present: int) -> list[str]:
        return [f"no quorum: the run needs {self.quorum} sites and has {present}"]


def _size(tensors: Sequence[bytes], values: Mapping[str, Scalar]) -> int:
    return sum(map(len, tensors)) + len(ConfigRecord(dict(values)).deflate())
