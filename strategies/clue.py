"""The CLUE-style server: for each queried class, find the peer with the most examples of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from flwr.common import NDArrays

from strategies.base import BaseStrategy, Message, Replies, arrays_of

COUNTS_STEP = 1


@dataclass
class Clue(BaseStrategy):
    """First every client sends its class counts and its query, then the experts their weights."""

    _experts: dict[str, dict[int, str]] = field(default_factory=dict, init=False)
    """For each client, this names the expert on each class that the client asked for."""
    _excerpts: dict[tuple[str, int], NDArrays] = field(default_factory=dict, init=False)

    @property
    def steps(self) -> int:
        return COUNTS_STEP + 1

    def select_clients(self, number: int) -> Sequence[str]:
        return [name for name in self.roster.names if number == COUNTS_STEP or self._owed(name)]

    def instruction(self, name: str, number: int) -> Message:
        return [] if number == COUNTS_STEP else [np.array(self._owed(name), np.uint16)], {}

    def aggregate(self, number: int, replies: Replies) -> None:
        sent = arrays_of(replies)
        if number == COUNTS_STEP:
            counts = {name: sent[name][0] for name in self.roster.participants(number)}
            self._experts = {name: _experts(name, sent[name][1], counts) for name in sent}
            return
        for name, (indices, values) in sent.items():
            for row, label in enumerate(self._owed(name)):
                self._excerpts[name, label] = [indices[row], values[row]]

    def delivery(self, name: str) -> Message:
        experts = self._experts[name]
        parts = [part for label, peer in experts.items() for part in self._excerpts[peer, label]]
        return [np.array(list(experts), np.uint16), *parts], {}

    def _owed(self, name: str) -> list[int]:
        pairs = (pair for experts in self._experts.values() for pair in experts.items())
        return sorted({label for label, expert in pairs if expert == name})


def _experts(student: str, query: np.ndarray, counts: dict[str, np.ndarray]) -> dict[int, str]:
    peers = [name for name in counts if name != student]
    table = np.stack([counts[peer] for peer in peers])
    return {int(label): peers[table[:, label].argmax()] for label in query if table[:, label].any()}
