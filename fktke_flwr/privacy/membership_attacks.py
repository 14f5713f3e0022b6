"""How well a peer could tell from a broadcast whether a text is among the client's examples."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.stats import bootstrap, rankdata
from torch import Tensor
from torch.nn.functional import normalize, pad

from fktke_flwr import limits
from fktke_flwr.method.probes import cosines_of, decoder
from fktke_flwr.models.encoded import EncodedClient

Claimer = Callable[[EncodedClient], tuple[Tensor, Tensor]]
"""A function that gives the label and confidence that a client would send for each public text.

Where the public texts are probes, the labels are the centres', and the confidences are
[centres, probes].
"""

FEWEST_EXAMPLES = 20

_FOLDS = 5
_MOST_PER_FOLD = 500
_FALSE_POSITIVES = 0.01
_RESAMPLES = 300
_NEIGHBOURS = 3
_DECODING_RIDGE = 0.05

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


class Leaks(NamedTuple):
    """The leak of membership under three attacks."""

    ordinary: Leak
    """The peer reads the claims on the public texts around the text."""
    worst_case: Leak
    """The peer has put a near copy of the text into the public set."""
    by_centre: Leak
    """The peer reads the text's cosine to the centre that it has decoded for the class."""


def audit_membership(client: EncodedClient, claim: Claimer, seed: int) -> Leaks:
    """Return how well a peer who has a text and its label can tell that the client has it too.

    Each example is tried once as a member and once as a non-member, so the classes match exactly.
    """
    folds = _folds(client.labels, seed)
    tried = [(folds == fold).nonzero()[:_MOST_PER_FOLD, 0] for fold in range(_FOLDS)]
    ordinary, worst, by_centre = [], [], []
    for fold in range(_FOLDS):
        trained = client.keeping(folds != fold)
        suspects = client.keeping(torch.cat([tried[fold - 1], tried[fold]]))
        sides, claims = [len(tried[fold - 1]), len(tried[fold])], claim(trained)
        ordinary.append(_from_neighbours(suspects, *surest(*claims)).split(sides))
        by_centre.append(_from_centres(suspects, *claims).split(sides))
        # An exact copy would stop the example from teaching, so the peer plants a near one.
        near = replace(suspects.examples, keys=[f"near {key}" for key in suspects.examples.keys])
        planted = replace(trained, public=client.public + near)
        worst.append(_from_own_claim(suspects, *surest(*claim(planted))).split(sides))
    return Leaks(_leak(ordinary, seed), _leak(worst, seed), _leak(by_centre, seed))


def surest(labels: Tensor, confidences: Tensor) -> tuple[Tensor, Tensor]:
    """Return claims with one confidence for each text: that for its nearest centre."""
    if confidences.ndim == 1:
        return labels, confidences
    best, nearest = pad(confidences, (0, 0, 0, 1)).max(dim=0)  # There may be no centre.
    return pad(labels, (0, 1))[nearest], best


def decoded_centres(client: EncodedClient, labels: Tensor, confidences: Tensor) -> Tensor:
    """Return where a peer would place the centres, [labels, centres, width], or else zeros.

    On probes, that is by the peers' own decoder. On public texts a confidence measures nearness to
    the class, so a regression on the texts points at it.
    """
    public = client.public.embeddings
    centres = torch.zeros(client.label_count, limits.PROBE_CENTRES, public.shape[1])
    decoded = cosines_of(confidences) @ decoder(public) if confidences.ndim == 2 else None
    for label in (
        labels[confidences.reshape(len(labels), -1).any(dim=1)].unique() if len(labels) else ()
    ):
        if decoded is None:
            texts, levels = public[labels == label], confidences[labels == label]
            system = texts.T @ texts + _DECODING_RIDGE * torch.eye(texts.shape[1])
            centres[label, 0] = torch.linalg.solve(system, texts.T @ levels)
        else:
            centres[label, : int((labels == label).sum())] = decoded[labels == label]
    return normalize(centres, dim=2)


def auc(members: _Scores, others: _Scores) -> float:
    """Return the chance that a member outscores a non-member. A tie counts half."""
    ranks = rankdata(np.concatenate([members, others]))[: len(members)]
    return float((ranks.mean() - (len(members) + 1) / 2) / len(others))


def true_positives(members: _Scores, others: _Scores) -> float:
    """Return the share of members above the lowest threshold that accuses at most 1% wrongly."""
    return float(np.mean(members > np.sort(others)[-1 - int(_FALSE_POSITIVES * len(others))]))


def unexplained(scores: Tensor, *causes: Tensor) -> Tensor:
    """Return what is left of the scores after a linear regression on the causes."""
    inputs = torch.stack([torch.ones_like(scores), *causes], dim=1)
    residuals: Tensor = scores - inputs @ (torch.linalg.pinv(inputs) @ scores)
    return residuals


def _folds(labels: Tensor, seed: int) -> Tensor:
    shuffled = torch.randperm(len(labels), generator=torch.Generator().manual_seed(seed))
    return shuffled[labels[shuffled].argsort(stable=True)].argsort() % _FOLDS


def _from_neighbours(suspects: EncodedClient, labels: Tensor, confidences: Tensor) -> Tensor:
    """Score each suspect by the claims on the public texts around it, [suspects, attacks]."""
    cosines, confidence = _surroundings(suspects, labels, confidences)
    # A member raises the familiarity of the texts near it.
    return torch.stack([confidence, cosines * confidence, unexplained(confidence, cosines)], dim=1)


def _from_centres(suspects: EncodedClient, labels: Tensor, confidences: Tensor) -> Tensor:
    """Score each suspect by its cosine to its class's nearest centre, [suspects, attacks]."""
    centres = decoded_centres(suspects, labels, confidences)[suspects.labels]
    cosines = (suspects.examples.embeddings[:, None] * centres).sum(dim=2).amax(dim=1)
    return torch.stack([cosines, cosines - _class_means(cosines, suspects.labels)], dim=1)


def _class_means(scores: Tensor, labels: Tensor) -> Tensor:
    same_class = (labels[:, None] == labels).float()
    return same_class @ scores / same_class.sum(dim=1)


def _from_own_claim(suspects: EncodedClient, labels: Tensor, confidences: Tensor) -> Tensor:
    """Score suspects that follow the public texts in the broadcast, [suspects, attacks]."""
    public = len(suspects.public.embeddings)
    backing = confidences[public:] * (labels[public:] == suspects.labels)
    usual_for_class = _class_means(backing, suspects.labels)
    # A typical text gets a high confidence, member or not.
    surroundings = _surroundings(suspects, labels[:public], confidences[:public])
    attacks = [backing, backing - usual_for_class, unexplained(backing, *surroundings)]
    return torch.stack(attacks, dim=1)


def _surroundings(
    suspects: EncodedClient, labels: Tensor, confidences: Tensor
) -> tuple[Tensor, Tensor]:
    """Return how near the nearest public texts with a suspect's label are, and their confidence."""
    agrees = labels == suspects.labels[:, None]
    cosines = suspects.examples.embeddings @ suspects.public.embeddings.T * agrees
    nearest, rows = cosines.topk(min(_NEIGHBOURS, len(labels)), dim=1)
    return nearest.mean(dim=1), (confidences * agrees).gather(1, rows).mean(dim=1)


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
