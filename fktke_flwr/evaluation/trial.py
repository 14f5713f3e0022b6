"""trial.json: what a federation would be worth, going by one organisation's own table."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, computed_field

TRIAL_FILE = "trial.json"
OWN_TRAFFIC = 0.85
"""Of the texts that reach a desk, this share is taken to be of its own classes."""

_LEAST_GAIN = 0.02
_WIDEST = 0.08  # An interval of more points than this says too little.
_FEWEST_TEST_ROWS = 40
_RESAMPLES = 200

Verdict = Literal["worth it", "only without epsilon", "hardly", "cannot tell"]
_Indices = NDArray[np.int64]


class Answers(NamedTuple):
    """A pretend partner's answers to the test rows, as indices of labels."""

    without_peers: _Indices
    federated: _Indices
    is_own: NDArray[np.bool_]
    """Whether each row is of one of the partner's own classes."""


class Gain(BaseModel):
    """A figure with no peers and with them, and the 95% interval of the difference."""

    without_peers: float
    federated: float
    low: float
    high: float

    @property
    def size(self) -> float:
        """The difference."""
        return self.federated - self.without_peers

    def __str__(self) -> str:
        return (
            f"{self.federated:.1%} ({100 * self.size:+.1f}, from {100 * self.low:+.1f} to"
            f" {100 * self.high:+.1f})"
        )


class Outcome(BaseModel):
    """What one kind of partners gives at one ε, as the mean over the pretend partners."""

    partners: Literal["unlike you", "like you"]
    epsilon: float | None
    all_classes: Gain
    own_traffic: Gain
    macro_f1: Gain

    @classmethod
    def of(
        cls, kind: str, epsilon: float | None, truths: _Indices, partners: Sequence[Answers]
    ) -> Self:
        """Score the answers. The intervals come from drawing the test rows anew."""
        draws = np.random.default_rng(0).poisson(size=(_RESAMPLES, len(truths)))
        figures = np.array(
            [
                np.mean(
                    [
                        [_figures(truths, said, one.is_own, weights) for said in one[:2]]
                        for one in partners
                    ],
                    axis=0,
                )
                for weights in [np.ones(len(truths)), *draws + 1e-9]
            ]
        )
        low, high = np.quantile(figures[1:, 1] - figures[1:, 0], [0.025, 0.975], axis=0)
        gains = {
            name: Gain(
                without_peers=figures[0, 0, at],
                federated=figures[0, 1, at],
                low=low[at],
                high=high[at],
            )
            for at, name in enumerate(("all_classes", "own_traffic", "macro_f1"))
        }
        return cls.model_validate({"partners": kind, "epsilon": epsilon, **gains})

    @property
    def is_worth_it(self) -> bool | None:
        """Whether accuracy or macro-F1 clearly gains and neither falls. `None` is unclear."""
        gains = self.all_classes, self.macro_f1
        if any(one.size >= _LEAST_GAIN and one.low > 0 for one in gains):
            return all(one.size > -_LEAST_GAIN / 2 for one in gains)
        is_unclear = (
            one.size >= _LEAST_GAIN or (one.high > _LEAST_GAIN and one.high - one.low > _WIDEST)
            for one in gains
        )
        return None if any(is_unclear) else False


class Trial(BaseModel):
    """The mean accuracy of pretend partners under each way to work."""

    version: int = 2
    alone: float
    label_names: float
    without_peers: float
    federated: float
    federated_private: float
    pooled: float
    macro_f1: dict[str, float]
    """The same ways by their macro-F1."""
    outcomes: list[Outcome]
    """The first is at `epsilon`, and decides the verdict with the same partners' one without."""
    epsilon: float
    partners: int
    classes: int
    public_size: int
    test_size: int

    @property
    def ways(self) -> dict[str, str]:
        """The key of each way, and the way in words."""
        return {
            "alone": "a plain classifier, alone",
            "label_names": "the labels' texts, with no data",
            "without_peers": "both together, with no peers",
            "federated_private": f"federated, with epsilon={self.epsilon:g}",
            "federated": "federated, with no epsilon",
            "pooled": "all tables pooled",
        }

    @property
    def by_way(self) -> dict[str, float]:
        """Each way in words, and its accuracy."""
        return {way: getattr(self, key) for key, way in self.ways.items()}

    @computed_field  # type: ignore[prop-decorator]
    @property
    def verdict(self) -> Verdict:
        """Whether a federation gains enough over having no peers."""
        private, plain = self.outcomes[0], next(one for one in self.outcomes if not one.epsilon)
        if private.is_worth_it is None or self.test_size < _FEWEST_TEST_ROWS:
            return "cannot tell"
        if private.is_worth_it:
            return "worth it"
        return "only without epsilon" if plain.is_worth_it else "hardly"

    @property
    def in_words(self) -> str:
        """The verdict as a sentence, with its figures."""
        gain, kind = self.outcomes[0].all_classes, self.outcomes[0].partners
        opening = {
            "worth it": "On this table a federation is worth it",
            "only without epsilon": (
                f"At epsilon={self.epsilon:g} a federation hardly raises the accuracy on this"
                " table, and without epsilon it does"
            ),
            "hardly": "On this table a federation hardly raises the accuracy",
            "cannot tell": (
                f"From {self.test_size:,} test rows the trial cannot tell whether a federation"
                " gains"
            ),
        }[self.verdict]
        return (
            f"{opening}: partners {kind} take it from {gain.without_peers:.1%} with no peers to"
            f" {gain} at epsilon={self.epsilon:g}."
        )

    @property
    def about_epsilon(self) -> str:
        """A sentence that says what ε is."""
        return (
            "Epsilon bounds what partners can learn of any one text: a smaller one adds more"
            " noise to what is sent, which protects more and teaches less."
        )


def _figures(
    truths: _Indices, answers: _Indices, is_own: NDArray[np.bool_], weights: NDArray[np.float64]
) -> list[float]:
    """Return the accuracy on all classes and on own traffic, and the macro-F1."""
    hits, count = weights * (answers == truths), max(truths.max(), answers.max()) + 1
    sides = [
        (share, rows)
        for share, rows in ((OWN_TRAFFIC, is_own), (1 - OWN_TRAFFIC, ~is_own))
        if rows.any()
    ]
    traffic = np.average(
        [hits[rows].sum() / weights[rows].sum() for _, rows in sides],
        weights=[share for share, _ in sides],
    )
    right, true, named = (
        np.bincount(at, one, count)
        for at, one in ((truths, hits), (truths, weights), (answers, weights))
    )
    f1 = 2 * right[true > 0.5] / (true + named)[true > 0.5]
    return [hits.sum() / weights.sum(), traffic, f1.mean() if len(f1) else 0]
