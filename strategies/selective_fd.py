"""Selective-FD's server (Shao et al., 2024)."""

import numpy as np
from flwr.common import NDArrays

from strategies.roster import Roster
from strategies.rounds import Central, Exchange, Log, Replies, by_position


class SelectiveFd(Central):
    """The consensus is the mean of those clients that accept an example, if it is clear enough."""

    def __init__(self, roster: Roster, exchange: Exchange, log: Log, *, most_ambiguity: float):
        super().__init__(roster, exchange, log)
        self._most_ambiguity = most_ambiguity

    def _combine(self, replies: Replies) -> NDArrays:
        accepted, probabilities = by_position(replies)
        return select(accepted, probabilities, self._most_ambiguity)


def select(accepted: NDArrays, probabilities: NDArrays, most_ambiguity: float) -> NDArrays:
    """Return a bit for each example that is kept, and the mean probabilities there."""
    masks = np.unpackbits(np.stack(accepted), axis=1).astype(bool)
    sums = np.zeros((masks.shape[1], probabilities[0].shape[1]), np.float32)
    for mask, rows in zip(masks, probabilities, strict=True):
        sums[mask] += rows
    means = sums / np.maximum(1, masks.sum(axis=0, dtype=np.float32))[:, None]
    is_kept = masks.any(axis=0) & (2 * (1 - means.max(axis=1)) <= most_ambiguity)
    return [np.packbits(is_kept), means[is_kept]]
