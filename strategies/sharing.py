"""One exchange in which each client gets what its peers sent, unchanged."""

import json
from collections.abc import Mapping

from flwr.common import NDArrays

from strategies.roster import Roster
from strategies.rounds import Exchange, Log, Message, Replies, Rounds, arrays_of


class Sharing(Rounds):
    """The server of the ensemble, of distillation, of QKT and of pooled data."""

    def __init__(self, roster: Roster, exchange: Exchange, log: Log):
        super().__init__(roster, exchange, log)
        self._held: dict[str, NDArrays] = {}

    def _take(self, number: int, replies: Replies) -> None:
        self._held = arrays_of(replies)

    def _delivery(self, name: str) -> Message:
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
