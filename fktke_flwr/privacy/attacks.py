"""How well a peer could tell from a broadcast whether a text is among the client's examples."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from rich import box
from rich.table import Table
from rich.text import Text
from scipy.stats import bootstrap, rankdata
from torch import Tensor

from fktke_flwr.models.crossval import EncodedClient

Claimer = Callable[[EncodedClient], tuple[Tensor, Tensor]]
"""A function that gives the label and confidence that a client would send for each public text."""

FEWEST_EXAMPLES = 20

_FOLDS = 5
_MOST_PER_FOLD = 500
_FALSE_POSITIVES = 0.01
_RESAMPLES = 300
_NEIGHBOURS = 3

_Scores = NDArray[np.float32]


@dataclass(frozen=True)
class Estimate:
    """A figure and its 95% interval."""

    value: float
    low: float
    high: float

    def __format__(self, form: str) -> str:
        return f"{self.value:{form}} ({self.low:{form}} to {self.high:{form}})"


@dataclass(frozen=True)
class Leak:
    """The success of the best attack by each measure. Guessing gets 0.5 and 0.01."""

    auc: Estimate
    true_positives: Estimate
    """The share of members that the attack finds while accusing 1% of the others."""


def audit_membership(client: EncodedClient, claim: Claimer, seed: int) -> tuple[Leak, Leak]:
    """Return the leak about texts outside the public set, and about texts inside it.

    Each example is tried once as a member and once as a non-member, so the classes match exactly.
    """
    folds = _folds(client.labels, seed)
    tried = [(folds == fold).nonzero()[:_MOST_PER_FOLD, 0] for fold in range(_FOLDS)]
    ordinary, worst = [], []
    for fold in range(_FOLDS):
        trained = client.keeping(folds != fold)
        suspects = client.keeping(torch.cat([tried[fold - 1], tried[fold]]))
        sides = [len(tried[fold - 1]), len(tried[fold])]
        ordinary.append(_from_neighbours(suspects, *claim(trained)).split(sides))
        planted = replace(trained, public=client.public + suspects.examples)
        worst.append(_from_own_claim(suspects, *claim(planted)).split(sides))
    return _leak(ordinary, seed), _leak(worst, seed)


def leak_table(leaks: Mapping[str, tuple[Leak, Leak]]) -> Table:
    """Return two rows for each client."""
    caption = "Guessing gets 0.50 and 1%. In brackets: the 95% interval."
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, caption=caption)
    for heading in ("client", "the text is", "AUC", "found at 1% false alarms"):
        table.add_column(heading, overflow="fold")
    for name, cases in leaks.items():
        for case, leak in zip(("not public", "public (worst case)"), cases, strict=True):
            table.add_row(Text(name), case, f"{leak.auc:.2f}", f"{leak.true_positives:.0%}")
    return table


def auc(members: _Scores, others: _Scores) -> float:
    """Return the chance that a member outscores a non-member. A tie counts half."""
    ranks = rankdata(np.concatenate([members, others]))[: len(members)]
    return float((ranks.mean() - (len(members) + 1) / 2) / len(others))


def true_positives(members: _Scores, others: _Scores) -> float:
    """Return the share of members above the lowest threshold that accuses at most 1% wrongly."""
    return float(np.mean(members > np.sort(others)[-1 - int(_FALSE_POSITIVES * len(others))]))


def _folds(labels: Tensor, seed: int) -> Tensor:
    shuffled = torch.randperm(len(labels), generator=torch.Generator().manual_seed(seed))
    return shuffled[labels[shuffled].argsort(stable=True)].argsort() % _FOLDS


def _from_neighbours(suspects: EncodedClient, labels: Tensor, confidences: Tensor) -> Tensor:
    """Score each suspect by the claims on the public texts around it, [suspects, attacks]."""
    cosines, confidence = _surroundings(suspects, labels, confidences)
    # A member raises the familiarity of the texts near it.
    return torch.stack([confidence, cosines * confidence, _unexplained(confidence, cosines)], dim=1)


def _from_own_claim(suspects: EncodedClient, labels: Tensor, confidences: Tensor) -> Tensor:
    """Score suspects that follow the public texts in the broadcast, [suspects, attacks]."""
    public = len(suspects.public.embeddings)
    backing = confidences[public:] * (labels[public:] == suspects.labels)
    same_class = (suspects.labels[:, None] == suspects.labels).float()
    usual_for_class = same_class @ backing / same_class.sum(dim=1)
    # A typical text gets a high confidence, member or not.
    surroundings = _surroundings(suspects, labels[:public], confidences[:public])
    attacks = [backing, backing - usual_for_class, _unexplained(backing, *surroundings)]
    return torch.stack(attacks, dim=1)


def _surroundings(
    suspects: EncodedClient, labels: Tensor, confidences: Tensor
) -> tuple[Tensor, Tensor]:
    """Return how near the nearest public texts with a suspect's label are, and their confidence."""
    agrees = labels == suspects.labels[:, None]
    cosines = suspects.examples.embeddings @ suspects.public.embeddings.T * agrees
    nearest, rows = cosines.topk(min(_NEIGHBOURS, len(labels)), dim=1)
    return nearest.mean(dim=1), (confidences * agrees).gather(1, rows).mean(dim=1)


def _unexplained(scores: Tensor, *causes: Tensor) -> Tensor:
    inputs = torch.stack([torch.ones_like(scores), *causes], dim=1)
    residuals: Tensor = scores - inputs @ (torch.linalg.pinv(inputs) @ scores)
    return residuals


def _leak(by_fold: list[tuple[Tensor, ...]], seed: int) -> Leak:
    # A fold's examples were the members in the next fold's turn.
    members = torch.cat([sides[0] for sides in [*by_fold[1:], by_fold[0]]]).numpy()
    others = torch.cat([sides[1] for sides in by_fold]).numpy()
    attacks = list(zip(members.T, others.T, strict=True))

    def best(measure: Callable[[_Scores, _Scores], float]) -> Estimate:
        scores = max(attacks, key=lambda attack: measure(*attack))
        resampled = bootstrap(
            scores, measure, paired=True, method="percentile", n_resamples=_RESAMPLES, rng=seed
        )
        return Estimate(measure(*scores), *map(float, resampled.confidence_interval))

    return Leak(best(auc), best(true_positives))
