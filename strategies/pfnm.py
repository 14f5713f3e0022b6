"""PFNM (Yurochkin et al., 2019): match the clients' hidden units, and fuse those that match."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from flwr.common import NDArray, NDArrays

from strategies.base import CentralStrategy, Replies, by_position

Assign = Callable[[NDArray], tuple[NDArray, NDArray]]
"""A function that solves a linear assignment problem for the least cost, as SciPy's does."""

_PASSES = 5
_PRIOR_BIAS = 0.1


@dataclass
class Pfnm(CentralStrategy):
    """The server fuses hidden units, each a row of input weights, bias and output weights."""

    assign: Assign
    variance: float
    seed: int

    def combine(self, replies: Replies) -> NDArrays:
        units, biases, counts = by_position(replies)
        return fuse(units, biases, counts, self.assign, self.variance, self.seed)


def fuse(
    units: NDArrays, biases: NDArrays, counts: NDArrays, assign: Assign, variance: float, seed: int
) -> NDArrays:
    """Return the fused units and output biases. The prior's variance and gamma are 1."""
    class_shares = np.array(counts) / np.maximum(1, np.sum(counts, axis=0))
    inputs = np.ones(units[0].shape[1] - class_shares.shape[1])
    precisions = [np.concatenate([inputs, shares]) / variance for shares in class_shares]
    prior = np.zeros(units[0].shape[1])
    prior[len(inputs) - 1] = _PRIOR_BIAS

    matching = _Matching(units, precisions, prior, places={})
    rng = np.random.default_rng(seed)
    passes = [rng.permutation(len(units)) for _ in range(_PASSES)]
    for client in np.concatenate([np.arange(len(units)), *passes]).tolist():
        matching.place(client, assign)
    sums, weights, _ = matching.posterior()

    trust = class_shares / variance
    bias = (_PRIOR_BIAS + (trust * biases).sum(axis=0)) / (1 + trust.sum(axis=0))
    return [(sums / weights).astype(np.float32), bias.astype(np.float32)]


@dataclass
class _Matching:
    units: NDArrays
    precisions: NDArrays
    prior: NDArray
    places: dict[int, NDArray]
    """For each client that is placed, the global unit that each of its own is matched to."""

    def posterior(self) -> tuple[NDArray, NDArray, NDArray]:
        """Return each global unit's weighted sum, its precision, and how many clients have it."""
        count = max((places.max() + 1 for places in self.places.values()), default=0)
        sums = np.tile(self.prior, (count, 1))
        weights, holders = np.ones_like(sums), np.zeros(count)
        for client, places in self.places.items():
            sums[places] += self.precisions[client] * self.units[client]
            weights[places] += self.precisions[client]
            holders[places] += 1
        return sums, weights, holders

    def place(self, client: int, assign: Assign) -> None:
        """Take a client's units out, and put each where it gains the most."""
        self.places.pop(client, None)
        if self.places:
            used = np.unique(np.concatenate(list(self.places.values())))
            self.places = {other: used.searchsorted(at) for other, at in self.places.items()}
        sums, weights, holders = self.posterior()
        clients, ranks = len(self.units), np.arange(1, len(self.units[client]) + 1)
        joining = self._gain(client, sums, weights) + np.log(holders / (clients - holders))
        fresh = self._gain(client, self.prior[None], np.ones((1, len(self.prior))))
        _, places = assign(-np.hstack([joining, fresh - 2 * np.log(clients * ranks)]))
        self.places[client] = places

    def _gain(self, client: int, sums: NDArray, weights: NDArray) -> NDArray:
        """Sum (a + s v)² / (b + s) - a² / b over the entries, as [own units, global units]."""
        added = self.precisions[client] * self.units[client]
        inverse = 1 / (weights + self.precisions[client])
        constant = (sums**2 * (inverse - 1 / weights)).sum(axis=1)
        gain: NDArray = 2 * added @ (sums * inverse).T + added**2 @ inverse.T + constant
        return gain
