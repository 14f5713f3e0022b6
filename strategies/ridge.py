"""One-shot ridge regression (Fed3R: Fanì et al., 2024)."""

from dataclasses import dataclass

import numpy as np
from flwr.common import NDArrays

from strategies.base import CentralStrategy, Replies, by_position


@dataclass
class Ridge(CentralStrategy):
    """Each client sends the upper half of its Gram matrix, and its features summed by class."""

    penalty: float

    def combine(self, replies: Replies) -> NDArrays:
        half, sums = (np.array(sent, np.float64).sum(axis=0) for sent in by_position(replies))
        upper = np.zeros((len(sums), len(sums)))
        upper[np.triu_indices(len(sums))] = half
        system = upper + np.triu(upper, 1).T + self.penalty * np.eye(len(sums))
        return [np.linalg.solve(system, sums).astype(np.float32)]
