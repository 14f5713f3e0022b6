"""Selective-FD's server (Shao et al., 2024)."""

from dataclasses import dataclass

import numpy as np
from flwr.common import NDArrays

from strategies.base import CentralStrategy, Replies, by_position


@dataclass
class SelectiveFd(CentralStrategy):
    """The consensus is the mean of those clients that accept an example, if it is clear enough."""

    most_ambiguity: float

    def combine(self, replies: Replies) -> NDArrays:
        accepted, probabilities = by_position(replies)
        return select(accepted, probabilities, self.most_ambiguity)


def select(accepted: NDArrays, probabilities: NDArrays, most_ambiguity: float) -> NDArrays:
    """Return a bit for each example that is kept, and the mean probabilities there."""
    masks = np.unpackbits(np.stack(accepted), axis=1).astype(bool)
    sums = np.zeros((masks.shape[1], probabilities[0].shape[1]), np.float32)
    for mask, rows in zip(masks, probabilities, strict=True):
        sums[mask] += rows
    means = sums / np.maximum(1, masks.sum(axis=0, dtype=np.float32))[:, None]
    is_kept = masks.any(axis=0) & (2 * (1 - means.max(axis=1)) <= most_ambiguity)
    return [np.packbits(is_kept), means[is_kept]]
