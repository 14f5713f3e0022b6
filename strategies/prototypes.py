"""One-shot prototypes (FedNCM: Legate et al., 2023)."""

import numpy as np
from flwr.common import NDArrays

from strategies.base import CentralStrategy, Replies, by_position


class Prototypes(CentralStrategy):
    """Each client sends the classes that it has, with their feature sums and counts."""

    def combine(self, replies: Replies) -> NDArrays:
        labels, sums, counts = (np.concatenate(arrays) for arrays in by_position(replies))
        held = np.unique(labels)
        means = [sums[labels == one].sum(axis=0) / counts[labels == one].sum() for one in held]
        return [held, np.array(means, np.float32)]
