"""One exchange in which each client gets what its peers sent, unchanged."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

from flwr.common import NDArrays

from strategies.base import BaseStrategy, Message, Replies, arrays_of


@dataclass
class AllToAll(BaseStrategy):
    """The server of the ensemble, of distillation, of QKT and of pooled data."""

    _held: dict[str, NDArrays] = field(default_factory=dict, init=False)

    def aggregate(self, number: int, replies: Replies) -> None:
        self._held = arrays_of(replies)

    def delivery(self, name: str) -> Message:
        return pack({peer: arrays for peer, arrays in self._held.items() if peer != name})


def pack(by_peer: Mapping[str, NDArrays]) -> Message:
    """Put equally many arrays of each peer into one message."""
    arrays = [array for sent in by_peer.values() for array in sent]
    return arrays, {"peers": json.dumps(list(by_peer), separators=(",", ":"))}


def unpack(message: Message) -> dict[str, NDArrays]:
    """Undo `pack`."""
    arrays, config = message
    peers = json.loads(str(config["peers"]))
    each = len(arrays) // max(1, len(peers))
    return {peer: arrays[at * each : (at + 1) * each] for at, peer in enumerate(peers)}
