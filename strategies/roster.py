"""Address clients by name, account for every reply, and count the bytes both ways."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import TypeVar

from flwr.app import ConfigRecord
from flwr.common import EvaluateIns, EvaluateRes, FitIns, FitRes, Scalar
from flwr.server import ClientManager
from flwr.server.client_proxy import ClientProxy

_Instruction = TypeVar("_Instruction", FitIns, EvaluateIns)
_Reply = TypeVar("_Reply", FitRes, EvaluateRes)


class ExchangeError(Exception):
    """A client failed, or sent what it may not. The message names the client and the cause."""


class Roster:
    """The federation's clients.

    A simulated node can play any client, so the clients are dealt to however many nodes there
    are. That lets a bare `flwr run`, which starts two, run a federation of any size.
    """

    def __init__(self, names: Sequence[str]):
        self.names = list(names)
        self.bytes_up: Counter[str] = Counter()
        self.bytes_down: Counter[str] = Counter()

    def send(
        self, instructions: Mapping[str, _Instruction], nodes: ClientManager
    ) -> list[tuple[ClientProxy, _Instruction]]:
        """Write each client's name on its instruction, and pair it with a node."""
        nodes.wait_for(1, timeout=600)
        for name, instruction in instructions.items():
            instruction.config["client"] = name
            self.bytes_down[name] += _size(instruction.parameters.tensors, instruction.config)
        return list(zip(cycle(list(nodes.all().values())), instructions.values()))

    def collect(
        self, results: Sequence[tuple[ClientProxy, _Reply]], failures: Sequence[object]
    ) -> dict[str, _Reply]:
        """Return one reply for each client, in the roster's order, or raise."""
        replies: dict[str, _Reply] = {}
        for _, reply in results:
            name = str(reply.metrics.get("client"))
            if name not in self.names or name in replies:
                raise ExchangeError(f"client {name}: it is not in the federation, or replied twice")
            replies[name] = reply
            tensors = reply.parameters.tensors if isinstance(reply, FitRes) else []
            self.bytes_up[name] += _size(tensors, reply.metrics)

        # Flower does not say whose a failure is, but a client that crashed is one with no reply.
        crash = f"it crashed or ran out of memory ({_gist(failures)})"
        causes = {
            name: replies[name].metrics.get("failure") if name in replies else crash
            for name in self.names
        }
        if failed := [f"client {name}: {cause!s}" for name, cause in causes.items() if cause]:
            raise ExchangeError("\n".join(failed))
        return {name: replies[name] for name in self.names}


def _size(tensors: Sequence[bytes], values: Mapping[str, Scalar]) -> int:
    return sum(map(len, tensors)) + len(ConfigRecord(dict(values)).deflate())


def _gist(failures: Sequence[object]) -> str:
    return str(failures[0]).partition("\n")[0][:300] if failures else "no reply"
