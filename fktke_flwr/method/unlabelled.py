"""Let a client's unlabelled texts sharpen the centres, as far as they are of the known classes."""

from collections.abc import Callable

import torch
from torch import Tensor

from fktke_flwr.method.classifier import NearestCentres
from fktke_flwr.method.posterior import Posterior

_PASSES = 3  # With more, a wrong guess confirms itself.
_TEMPERATURE = 0.02  # Softer labels blur the centres.
_AS_EXAMPLES, _EACH_AT_MOST = 3.0, 0.3  # What all of a label's texts may weigh, and one of them.
_BENEFIT_OF_DOUBT = 1.3  # The texts of badly known classes look like strangers too.
_COMPACT = 0.3  # Classes that explain this share of the spread are clusters. Topics hide others.
_BALANCE, _BALANCING_STEPS = 0.7, 5  # Class sizes differ, so they are not evened out wholly.


def worth_keeping(closeness: Tensor, ordinary: Tensor, spread: float) -> tuple[Tensor, float]:
    """Return which texts seem to be of the known classes, and how far to believe them.

    `closeness` is each text's to its best label, and `ordinary` the same for labelled texts.
    `spread` is the share of the texts' variance that lies within classes.
    """
    known = min(1, 2 * float((closeness > ordinary.median()).float().mean()))
    is_kept = closeness >= closeness.quantile(1 - min(1, _BENEFIT_OF_DOUBT * known))
    return is_kept, known**2 * min(1, max(0, (1 - spread) / _COMPACT))


def sharpened(
    posterior: Posterior,
    around: Callable[[Posterior], NearestCentres],
    texts: Tensor,
    belief: float,
    is_own: Tensor,
) -> Posterior:
    """Label the texts softly by the centres, and add them to the posterior, a few times over."""
    sharper = posterior
    for _ in range(_PASSES if belief else 0):
        beliefs = _balanced(around(sharper).closeness(texts) / _TEMPERATURE, is_own)
        sizes = beliefs.sum(dim=0)
        weights = belief * (_AS_EXAMPLES / sizes).clamp(max=_EACH_AT_MOST)
        sharper = posterior.given_weighed(weights * sizes, weights[:, None] * (beliefs.T @ texts))
    return sharper


def _balanced(logits: Tensor, is_own: Tensor) -> Tensor:
    """Even sizes out among own labels and among the others, since a desk gets more of its own."""
    shifts = torch.zeros(len(is_own))
    for _ in range(_BALANCING_STEPS):
        sizes = (logits + shifts).softmax(dim=1).sum(dim=0) + 0.1
        usual = sizes[is_own].mean().where(is_own, sizes[~is_own].mean())
        shifts = (shifts + _BALANCE * (shifts - (sizes / usual).log())) / 2
    return (logits + shifts + usual.log()).softmax(dim=1)
