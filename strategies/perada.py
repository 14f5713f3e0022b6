"""PerAda's server (Xie et al., 2024): average the adapters, then distil them into the average."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from flwr.common import NDArray, NDArrays

from strategies.base import CentralStrategy, Replies, by_position


@dataclass
class PerAda(CentralStrategy):
    """The server is handed a function that distils, since distilling needs a model."""

    distil: Callable[[NDArray, NDArrays], NDArray]
    """Given a student's weights and its teachers', this returns the student's new weights."""

    def combine(self, replies: Replies) -> NDArrays:
        [adapters] = by_position(replies)
        return [self.distil(np.mean(adapters, axis=0), adapters)]
