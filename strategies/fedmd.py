"""FedMD's server (Li and Wang, 2019)."""

import numpy as np
from flwr.common import NDArrays

from strategies.base import CentralStrategy, Replies, by_position


class FedMd(CentralStrategy):
    """The consensus on a public example is the mean of the clients' logits."""

    def combine(self, replies: Replies) -> NDArrays:
        [logits] = by_position(replies)
        return [np.mean(logits, axis=0)]
