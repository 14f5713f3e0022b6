"""How sure a client is of the labels that it gives, and which classes the public set covers."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from fktke_flwr.settings import Confidence

_NEIGHBOURS = 6
_FEWEST_AVERAGED = 3
_SOFTMAX_WEIGHT = 0.05
_FAMILIARITY_WEIGHT = 0.8
_SHARE_WEIGHT = 0.1
_RIDGE = 0.5
_EXAMPLES_FOR_HALF_A_SHARE = 3
_FEWEST_IN_A_CENTRE = 6  # A class of 8 examples has so many in its draw.
_CELLS_AT_ONCE = 2**24
_COVERING_NEIGHBOURS = 3
_MOST_EXAMPLES = 1000
_FAR_EXAMPLES = 0.25
_FEWEST_TEXTS = 3


def softmax_confidence(scores: Tensor) -> Tensor:
    """Return the probability of each predicted label, as the paper does."""
    return scores.softmax(dim=1).amax(dim=1)


def claim_confidence(
    kind: Confidence, scores: Tensor, public: Tensor, own_embeddings: Tensor, own_labels: Tensor
) -> Tensor:
    """Return the confidence in each public text's predicted label, in [0, 1]."""
    if kind == "softmax":
        return softmax_confidence(scores)
    familiar = familiarity(scores, public, own_embeddings, own_labels)
    if kind == "familiarity":
        return familiar
    share = class_share(scores.argmax(dim=1), public, own_embeddings, own_labels)
    return (_FAMILIARITY_WEIGHT * familiar + _SHARE_WEIGHT * share).clamp(0, 1)


def class_share(
    predicted: Tensor, public: Tensor, own_embeddings: Tensor, own_labels: Tensor
) -> Tensor:
    """Return how much denser the predicted class is at each text than the public set is.

    This is the least-squares estimate of that ratio, scaled to about 1 inside the class. Unlike a
    cosine it heeds the directions that set the class apart, and not the text's topic.
    """
    shares, large = torch.zeros(len(public)), own_labels.bincount() >= _FEWEST_IN_A_CENTRE
    if not large.any():
        return shares
    texts, examples = (pad(one, (0, 1), value=1) for one in (public, own_embeddings))
    spread = texts.T @ texts + _RIDGE * torch.eye(texts.shape[1])
    whitened = torch.linalg.solve(spread, texts.T).T
    for label in large.nonzero()[:, 0]:
        alike = examples[own_labels == label]
        blocks = whitened.split(max(1, _CELLS_AT_ONCE // len(alike)))
        # As in `familiarity`, the example that counts most is skipped.
        ratios = whitened @ alike.sum(dim=0) - torch.cat([(b @ alike.T).amax(1) for b in blocks])
        if (inside := ratios.clamp(min=0)).any():
            usual = inside.pow(3).sum() / inside.square().sum()
            weight = len(alike) / (len(alike) + _EXAMPLES_FOR_HALF_A_SHARE)
            shares = (weight * ratios / usual).where(predicted == label, shares)
    return shares


def familiarity(
    scores: Tensor, embeddings: Tensor, own_embeddings: Tensor, own_labels: Tensor
) -> Tensor:
    """Return how like the client's own examples of the predicted class each text is, in [0, 1].

    The nearest example is skipped, since it would tell a peer whether a text is in the client's
    data. A class too small for three more neighbours counts the missing ones as 0.
    """
    predicted = scores.argmax(dim=1)
    closeness = torch.zeros(len(scores))
    for label in predicted.unique():
        texts = predicted == label
        cosines = embeddings[texts] @ own_embeddings[own_labels == label].T
        nearest = cosines.topk(min(_NEIGHBOURS, cosines.shape[1]), dim=1).values[:, 1:]
        closeness[texts] = nearest.sum(dim=1) / max(_FEWEST_AVERAGED, nearest.shape[1])
    return (closeness + _SOFTMAX_WEIGHT * softmax_confidence(scores).log()).clamp(0, 1)


def is_covered(public: Tensor, examples: Tensor) -> bool:
    """Tell whether some public texts are as near to one class's examples as most of those are."""
    examples = examples[:_MOST_EXAMPLES]
    among_themselves = _closeness((examples @ examples.T).fill_diagonal_(-1))
    near = _closeness(public @ examples.T) >= torch.quantile(among_themselves, _FAR_EXAMPLES)
    return int(near.sum()) >= _FEWEST_TEXTS


def _closeness(cosines: Tensor) -> Tensor:
    return cosines.topk(_COVERING_NEIGHBOURS, dim=1).values.mean(dim=1)
