"""FedBoost (Hamer et al., 2020): learn only the shares of frozen models in their mixture."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from flwr.common import NDArray, NDArrays

from strategies.base import BaseStrategy, Message, Replies, by_position

UPLOAD_STEP = 1

_LARGEST_GRADIENT = 10.0


@dataclass
class FedBoost(BaseStrategy):
    """After every client has uploaded its model, each round sends out about `budget` of them."""

    budget: int
    weighted: bool
    learning_rate: float
    seed: int

    def __post_init__(self) -> None:
        super().__post_init__()
        count, self._rng = len(self.roster.names), np.random.default_rng(self.seed)
        self._models: NDArrays = []
        self._shares, self._logits = [np.full(count, 1 / count)], np.zeros(count)
        self._drawn: NDArray = np.empty(0, int)
        self._chances: NDArray = np.empty(0)

    @property
    def steps(self) -> int:
        return UPLOAD_STEP + self.exchange.rounds

    def select_clients(self, number: int) -> Sequence[str]:
        if number == UPLOAD_STEP:
            return self.roster.names
        self._drawn, self._chances = draw(self._shares[-1], self.budget, self.weighted, self._rng)
        return super().select_clients(number) if len(self._drawn) else []

    def instruction(self, name: str, number: int) -> Message:
        if number == UPLOAD_STEP:
            return [], {}
        unbiased = self._shares[-1][self._drawn] / self._chances
        return [unbiased, *(self._models[at] for at in self._drawn)], {}

    def aggregate(self, number: int, replies: Replies) -> None:
        [sent] = by_position(replies)
        if number == UPLOAD_STEP:
            self._models = sent
            return
        sizes = [reply.num_examples for reply in replies.values()]
        gradient = np.zeros(len(self._models))
        gradient[self._drawn] = np.average(sent, axis=0, weights=sizes) / self._chances
        self._logits -= self.learning_rate * gradient.clip(-_LARGEST_GRADIENT, _LARGEST_GRADIENT)
        shares = np.exp(self._logits - self._logits.max())
        self._shares.append(shares / shares.sum())

    def delivery(self, name: str) -> Message:
        return [np.mean(self._shares, axis=0), *self._models], {}


def draw(
    shares: NDArray, budget: int, weighted: bool, rng: np.random.Generator
) -> tuple[NDArray, NDArray]:
    """Return the models drawn for one round, and the chance that each of them had."""
    wanted = shares if weighted else np.full(len(shares), 1 / len(shares))
    chances = np.minimum(1, budget * wanted)
    drawn = np.flatnonzero(rng.random(len(shares)) < chances)
    return drawn, chances[drawn]
