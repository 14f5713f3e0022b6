"""Address clients by name, account for every reply, and count the bytes both ways."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TypeVar

from flwr.app import ConfigRecord
from flwr.common import EvaluateIns, EvaluateRes, FitIns, FitRes, Scalar
from flwr.server import ClientManager
from flwr.server.client_proxy import ClientProxy

_Instruction = TypeVar("_Instruction", FitIns, EvaluateIns)
_Reply = TypeVar("_Reply", FitRes, EvaluateRes)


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

    def participants(self, number: int) -> list[str]:
        """Return the clients that are to take part in a round."""
        return self.names

    def send(
        self, instructions: Mapping[str, _Instruction], nodes: ClientManager
    ) -> list[tuple[ClientProxy, _Instruction]]:
        """Address each instruction, and pair it with its client's node if that is connected."""
        node_of = self._nodes_by_name(nodes)
        self._asked = [name for name in instructions if name in node_of]
        self.left_out = {
            name: "it is not connected" for name in instructions if name not in node_of
        }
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
                raise ExchangeError(f"client {name}: it was not asked, or replied twice")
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


def _size(tensors: Sequence[bytes], values: Mapping[str, Scalar]) -> int:
    return sum(map(len, tensors)) + len(ConfigRecord(dict(values)).deflate())
