"""How sure a client is of the label that it gives a public text."""

import torch
from torch import Tensor

_NEIGHBOURS = 6
_FEWEST_AVERAGED = 3
_SOFTMAX_WEIGHT = 0.05


def softmax_confidence(scores: Tensor) -> Tensor:
    """Return the probability of each predicted label, as the paper does."""
    return scores.softmax(dim=1).amax(dim=1)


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
