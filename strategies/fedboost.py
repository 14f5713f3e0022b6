"""FedBoost (Hamer et al., 2020): learn only the shares of frozen models in their mixture."""

from collections.abc import Sequence

import numpy as np
from flwr.common import NDArray, NDArrays

from strategies.roster import Roster
from strategies.rounds import Exchange, Log, Message, Replies, Rounds, by_position

UPLOAD_STEP = 1

_LARGEST_GRADIENT = 10.0


class FedBoost(Rounds):
    """After every client has uploaded its model, each round sends out about `budget` of them."""

    def __init__(
        self,
        roster: Roster,
        exchange: Exchange,
        log: Log,
        *,
        budget: int,
        weighted: bool,
        learning_rate: float,
        seed: int,
    ):
        super().__init__(roster, exchange, log)
        self._budget, self._weighted, self._learning_rate = budget, weighted, learning_rate
        self._rng = np.random.default_rng(seed)
        self._models: NDArrays = []
        self._shares = [np.full(len(roster.names), 1 / len(roster.names))]
        self._logits = np.zeros(len(roster.names))
        self._drawn: NDArray = np.empty(0, int)
        self._chances: NDArray = np.empty(0)

    @property
    def steps(self) -> int:
        """How many rounds Flower has to run."""
        return UPLOAD_STEP + self._exchange.rounds

    def _asked(self, number: int) -> Sequence[str]:
        if number == UPLOAD_STEP:
            return self._roster.names
        self._drawn, self._chances = draw(self._shares[-1], self._budget, self._weighted, self._rng)
        return super()._asked(number) if len(self._drawn) else []

    def _message(self, name: str, number: int) -> Message:
        if number == UPLOAD_STEP:
            return [], {}
        unbiased = self._shares[-1][self._drawn] / self._chances
        return [unbiased, *(self._models[at] for at in self._drawn)], {}

    def _take(self, number: int, replies: Replies) -> None:
        [sent] = by_position(replies)
        if number == UPLOAD_STEP:
            self._models = sent
            return
        sizes = [reply.num_examples for reply in replies.values()]
        gradient = np.zeros(len(self._models))
        gradient[self._drawn] = np.average(sent, axis=0, weights=sizes) / self._chances
        self._logits -= self._learning_rate * gradient.clip(-_LARGEST_GRADIENT, _LARGEST_GRADIENT)
        shares = np.exp(self._logits - self._logits.max())
        self._shares.append(shares / shares.sum())

    def _delivery(self, name: str) -> Message:
        return [np.mean(self._shares, axis=0), *self._models], {}


def draw(
    shares: NDArray, budget: int, weighted: bool, rng: np.random.Generator
) -> tuple[NDArray, NDArray]:
    """Return the models drawn for one round, and the chance that each of them had."""
    wanted = shares if weighted else np.full(len(shares), 1 / len(shares))
    chances = np.minimum(1, budget * wanted)
    drawn = np.flatnonzero(rng.random(len(shares)) < chances)
    return drawn, chances[drawn]
