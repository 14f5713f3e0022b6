"""FedCT's server (Abourayya et al., 2025)."""

from dataclasses import dataclass

import numpy as np
from flwr.common import NDArray, NDArrays

from strategies.base import CentralStrategy, Replies, by_position


@dataclass
class FedCt(CentralStrategy):
    """The consensus on a public example is the label with the most votes."""

    least_agreement: float

    def combine(self, replies: Replies) -> NDArrays:
        [votes] = by_position(replies)
        return vote(np.stack(votes), self.least_agreement)


def vote(votes: NDArray, least_agreement: float) -> NDArrays:
    """Return a bit for each example that is kept, and the winners there. Ties go to the lowest."""
    tally = np.stack([(votes == label).sum(axis=0) for label in range(int(votes.max()) + 1)])
    is_kept = tally.max(axis=0) / len(votes) >= least_agreement
    return [np.packbits(is_kept), tally.argmax(axis=0).astype(votes.dtype)[is_kept]]
