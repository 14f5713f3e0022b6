"""One-shot ridge regression (Fed3R: Fanì et al., 2024)."""

import numpy as np
from flwr.common import NDArrays

from strategies.roster import Roster
from strategies.rounds import Central, Exchange, Log, Replies, by_position


class Ridge(Central):
    """Each client sends the upper half of its Gram matrix, and its features summed by class."""

    def __init__(self, roster: Roster, exchange: Exchange, log: Log, *, penalty: float):
        super().__init__(roster, exchange, log)
        self._penalty = penalty

    def _combine(self, replies: Replies) -> NDArrays:
        half, sums = (np.array(sent, np.float64).sum(axis=0) for sent in by_position(replies))
        upper = np.zeros((len(sums), len(sums)))
        upper[np.triu_indices(len(sums))] = half
        system = upper + np.triu(upper, 1).T + self._penalty * np.eye(len(sums))
        return [np.linalg.solve(system, sums).astype(np.float32)]
