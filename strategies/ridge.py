"""One-shot ridge regression (Fed3R: Fanì et al., 2024), with optimal scoring."""

from dataclasses import dataclass

import numpy as np
from flwr.common import NDArray, NDArrays

from strategies.base import CentralStrategy, Replies, by_position

_PENALTIES = np.geomspace(0.1, 10_000, 41)
_NEVER = -1e4


@dataclass
class Ridge(CentralStrategy):
    """Each client sends the upper half of its Gram matrix, and its features summed by class.

    The last feature is always 1, so these hold the counts too. With many classes, a regression on
    0 and 1 lets one class mask another. Optimal scoring mends that, and comes to a penalised linear
    discriminant (Hastie, Buja and Tibshirani, 1995).
    """

    penalty: float = 0
    """With 0, generalised cross-validation chooses."""

    def combine(self, replies: Replies) -> NDArrays:
        half, sums = (np.array(sent, np.float64).sum(axis=0) for sent in by_position(replies))
        upper = np.zeros((len(sums), len(sums)))
        upper[np.triu_indices(len(sums))] = half
        gram, counts = upper + np.triu(upper, 1).T, sums[-1]
        penalty = self.penalty or cross_validated_penalty(gram, sums)
        means = sums[:-1] / counts.clip(min=1)
        within = gram[:-1, :-1] - means @ sums[:-1].T + penalty * np.eye(len(means))
        weights = counts.sum() * np.linalg.solve(within, means)
        biases = np.where(
            counts > 0, np.log(counts.clip(min=1)) - (means * weights).sum(axis=0) / 2, _NEVER
        )
        return [np.vstack([weights, biases]).astype(np.float32)]


def cross_validated_penalty(gram: NDArray, sums: NDArray) -> float:
    """Return the penalty with the least generalised cross-validation error, from the sums alone."""
    variances, axes = np.linalg.eigh(gram)
    moments, count = np.square(axes.T @ sums).sum(axis=1), sums[-1].sum()
    shrunk = 1 / (variances.clip(min=0) + _PENALTIES[:, None])
    misfits = count - (2 * shrunk - variances * shrunk**2) @ moments
    return float(_PENALTIES[np.argmin(misfits / (count - shrunk @ variances) ** 2)])
