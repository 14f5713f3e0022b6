"""FedPFT (Beitollahi et al., 2024): train one head on samples from the clients' mixtures."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from flwr.common import NDArray, NDArrays

from strategies.base import CentralStrategy, Replies, by_position

_SAMPLES_PER_EXAMPLE = 4
_ENOUGH_SAMPLES = 20_000


@dataclass
class FedPft(CentralStrategy):
    """Each client sends its Gaussians' labels, numbers of examples, means and deviations."""

    train: Callable[[NDArray, NDArray], NDArrays]
    """This function gives a head's weights, from features and their labels."""
    seed: int

    def combine(self, replies: Replies) -> NDArrays:
        labels, sizes, means, deviations = map(np.concatenate, by_position(replies))
        factor = np.clip(_ENOUGH_SAMPLES / sizes.sum(), 1, _SAMPLES_PER_EXAMPLE)
        drawn = np.arange(len(sizes)).repeat(np.rint(factor * sizes).astype(int))
        noise = np.random.default_rng(self.seed).standard_normal(
            (len(drawn), means.shape[1]), np.float32
        )
        return self.train(means[drawn] + deviations[drawn] * noise, labels[drawn])
