"""PerAda's server (Xie et al., 2024): average the adapters, then distil them into the average."""

from collections.abc import Callable

import numpy as np
from flwr.common import NDArray, NDArrays

from strategies.roster import Roster
from strategies.rounds import Central, Exchange, Log, Replies, by_position

Distil = Callable[[NDArray, NDArrays], NDArray]
"""Given a student's weights and its teachers', returns the student's after distillation."""


class PerAda(Central):
    """Distilling needs a model, so it is handed in."""

    def __init__(self, roster: Roster, exchange: Exchange, log: Log, *, distil: Distil):
        super().__init__(roster, exchange, log)
        self._distil = distil

    def _combine(self, replies: Replies) -> NDArrays:
        [adapters] = by_position(replies)
        return [self._distil(np.mean(adapters, axis=0), adapters)]
