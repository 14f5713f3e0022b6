"""What a client learns from its own examples, each answered as if its fold had been left out."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fktke_flwr.method.posterior import residuals
from fktke_flwr.method.summaries import FEWEST_IN_A_CENTRE, FEWEST_IN_A_CLASS, sums_by

FOLDS = 5

_NEAR_COPY = 0.9  # A cosine. Such a twin would give a held-out example's label away.
_SPREAD_OUT = 0.8  # Of the whole table's spread. A real class of intents has about half of it.
_UNSEEN_SHARE = 0.02  # How often, on own examples, a class may be named that they do not show.
_USUAL_AS_EXAMPLES = 30  # The weight of the usual temperature, which few examples must not move.
_BETWEEN_CLASSES = 0.1  # How far one class's usual closeness lies from that of all classes.
_LOOSEST = 0.05  # A lower quantile would be one of the mislabelled examples.
_QUANTILES = 200
_MOST_LOSS = 6  # In nats. A few examples are mislabelled, or alone in their class.


class OwnExamples(NamedTuple):
    """The client's labelled texts, with an entry for each."""

    embeddings: Tensor
    labels: Tensor
    folds: Tensor
    alone: Tensor
    """The answer of a task model that was trained without the example's fold."""
    weights: Tensor
    """How many rows of the client's table the example stands for."""

    @property
    def is_of_own_class(self) -> Tensor:
        """Whether the client has enough of the example's class to measure anything."""
        return self.labels.bincount()[self.labels] >= FEWEST_IN_A_CLASS


@dataclass(frozen=True)
class HarmLimit:
    """How far the memory holds back, and what it costs the own classes on held-out examples."""

    margin: float = 0.0
    """The lead in evidence that a label needs to overrule the task model."""
    loss: float | None = None
    unrestrained_loss: float | None = None


def with_near_copies(embeddings: Tensor, keys: Tensor) -> Tensor:
    """Give each text the least key among its near-copies, so that they are held out together."""
    if not len(keys):
        return keys
    order = keys.argsort()
    leaders = order[(embeddings @ embeddings[order].T > _NEAR_COPY).byte().argmax(dim=1)]
    while not leaders.equal(leaders[leaders]):
        leaders = leaders[leaders]
    return keys[leaders]


def catch_all(own: OwnExamples) -> int | None:
    """Return the class that is as spread out as the whole table, if the others are not."""
    counts = own.labels.bincount()
    if len(large := (counts >= FEWEST_IN_A_CENTRE).nonzero()[:, 0]) < 3:
        return None
    misfits = sums_by(own.labels, residuals(own.embeddings, own.labels).square(), len(counts))
    spreads = misfits.sum(dim=1)[large] / (counts[large] - 1) / own.embeddings.var(dim=0).sum()
    is_catch_all = spreads.max() >= 1 and spreads.median() < _SPREAD_OUT
    return int(large[spreads.argmax()]) if is_catch_all else None


def catch_all_floor(closeness: Tensor, own: OwnExamples, label: int) -> float:
    """Return the closeness to the best other label below which a text is the catch-all's.

    It lies between the loosest texts of real classes and the catch-all's usual one.
    """
    best = closeness.index_fill(1, torch.tensor(label), -1).amax(dim=1)
    real, strays = best[own.labels != label], best[own.labels == label]
    if not len(real):
        return 0
    if len(strays) < FEWEST_IN_A_CLASS:
        return float(real.quantile(_UNSEEN_SHARE / 2))
    return float(real.quantile(_LOOSEST) + strays.median()) / 2


def ordinary_closeness(
    closeness: Tensor, own: OwnExamples, is_real: Tensor, *, of_other_classes: bool = False
) -> Tensor:
    """Return quantiles of how close texts of real classes are to their nearest label.

    Classes differ in how tight they are. The fewer a client has, the less they say of the others.
    """
    rows = is_real[own.labels]
    best = closeness[rows].masked_fill(~is_real, -1).amax(dim=1)
    steps = (torch.arange(_QUANTILES) + 0.5) / _QUANTILES
    if len(best) < 2:
        return steps - 2  # Then nothing seems strange.
    if of_other_classes:
        unseen = _BETWEEN_CLASSES * (2 / len(own.labels[rows].unique())) ** 0.5
        best = (best[:, None] + unseen * torch.special.ndtri(steps[10::20])).flatten()
    return best.quantile(steps)


def rare_class_offsets(evidence: Tensor, own: OwnExamples, is_rare: Tensor) -> Tensor:
    """Return what to add to each label's evidence, so that a rare one is named as it occurs.

    The nearest centre ignores how rare a class is, and the regression all but never names it.
    """
    offsets, (best, named) = torch.zeros(len(is_rare)), evidence.topk(2, dim=1)
    for label in is_rare.nonzero()[:, 0] if len(evidence) else ():
        rivals = best[:, 0].where(named[:, 0] != label, best[:, 1])
        leads, order = (evidence[:, label] - rivals).sort(descending=True)
        occurs = own.weights[own.labels == label]
        is_seen = len(occurs) >= FEWEST_IN_A_CLASS
        wanted = occurs.sum() + (0 if is_seen else _UNSEEN_SHARE * own.weights.sum())
        count = max(1, int((own.weights[order].cumsum(dim=0) <= wanted).sum()))
        cut = float(leads[count - 1 : count + 1].mean())
        offsets[label] = -cut if is_seen else min(0, -cut)
    return offsets


def temperatures(
    held_out: Tensor, as_if_taught: Tensor, own: OwnExamples, is_own: Tensor, usual: float
) -> Tensor:
    """Return a temperature for answers with an own label, and one for all others.

    Each example counts once as it is, and once as a text of a class that peers have taught.
    """
    evidence, labels = torch.cat([held_out, as_if_taught]), own.labels.repeat(2)
    named, is_second = evidence.argmax(dim=1), torch.arange(len(labels)) >= len(held_out)
    is_taught = ~is_own[named] | (is_second & (named == labels) & ~is_own.all())
    weights = own.weights.repeat(2)
    return torch.stack(
        [temperature(evidence, labels, weights * rows, usual) for rows in (~is_taught, is_taught)]
    )


def temperature(evidence: Tensor, labels: Tensor, weights: Tensor, usual: float) -> Tensor:
    """Return the temperature that best explains the labels, and is not far from the usual."""
    steps = torch.linspace(-1.5, 1.5, 31)
    losses = [
        cross_entropy(evidence / (usual * step.exp()), labels, reduction="none")
        .clamp(max=_MOST_LOSS)
        .dot(weights)
        for step in steps
    ]
    return usual * steps[(torch.stack(losses) + _USUAL_AS_EXAMPLES * steps.square()).argmin()].exp()


def harm_limit(evidence: Tensor, own: OwnExamples, is_taken: Tensor, tolerance: float) -> HarmLimit:
    """Return the least margin that keeps the loss on the client's own classes within tolerance.

    An example is edited if its lead exceeds the margin and the client takes the label.
    """
    if not (counted := own.is_of_own_class).any():
        return HarmLimit()
    best, named = evidence.max(dim=1)
    leads = (best - evidence.gather(1, own.alone[:, None])[:, 0])[counted]
    losses = ((own.alone == own.labels).int() - (named == own.labels).int()) * is_taken[named]
    margins, ranks = torch.cat([torch.zeros(1), leads]).unique(return_inverse=True)
    spared = ranks[1:].bincount(losses[counted].double()).cumsum(dim=0)
    costs = (losses[counted].sum() - spared) / len(leads)
    at = int((costs <= tolerance).nonzero()[0])
    return HarmLimit(float(margins[at]), float(costs[at]), float(costs[0]))


def answers(evidence: Tensor, own: OwnExamples, is_taken: Tensor, margin: float) -> Tensor:
    """Return what the client would answer for each example, under a margin."""
    best, named = evidence.max(dim=1)
    leads = best - evidence.gather(1, own.alone[:, None])[:, 0]
    return named.where((leads > margin) & is_taken[named], own.alone)
