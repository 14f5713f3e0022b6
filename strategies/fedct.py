"""FedCT's server (Abourayya et al., 2025)."""

import numpy as np
from flwr.common import NDArray, NDArrays

from strategies.roster import Roster
from strategies.rounds import Central, Exchange, Log, Replies, by_position


class FedCt(Central):
    """The consensus on a public example is the label with the most votes."""

    def __init__(self, roster: Roster, exchange: Exchange, log: Log, *, least_agreement: float):
        super().__init__(roster, exchange, log)
        self._least_agreement = least_agreement

    def _combine(self, replies: Replies) -> NDArrays:
        [votes] = by_position(replies)
        return vote(np.stack(votes), self._least_agreement)


def vote(votes: NDArray, least_agreement: float) -> NDArrays:
    """Return a bit for each example that is kept, and the winners there. Ties go to the lowest."""
    tally = np.stack([(votes == label).sum(axis=0) for label in range(int(votes.max()) + 1)])
    is_kept = tally.max(axis=0) / len(votes) >= least_agreement
    return [np.packbits(is_kept), tally.argmax(axis=0).astype(votes.dtype)[is_kept]]
