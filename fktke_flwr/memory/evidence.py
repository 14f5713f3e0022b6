"""What all traces together say about a text: the evidence for each label."""

import math

import torch
from torch import Tensor

from fktke_flwr.memory.contents import Memory

_LEAST_EVIDENCE = 1e-3


def all_embeddings(memory: Memory) -> Tensor:
    """Return the embeddings that `Located.row` indexes."""
    return torch.cat([memory.embeddings, memory.anchors.embeddings])


def kernel_(cosines: Tensor, sharpness: float) -> Tensor:
    """Turn cosines into how much each text says about the other, in place."""
    return cosines.sub_(1).mul_(sharpness).exp_()


def weigh(embeddings: Tensor, memory: Memory, coefficients: Tensor) -> Tensor:
    """Return the evidence for each label, [texts, labels]."""
    return kernel_(embeddings @ all_embeddings(memory).T, memory.rule.sharpness) @ coefficients


def lead(evidence: Tensor, own_labels: Tensor) -> Tensor:
    """Return by how much the best label's evidence exceeds that of the model's own answer."""
    return evidence.amax(dim=1) - evidence.gather(1, own_labels[:, None])[:, 0]


def probabilities(evidence: Tensor) -> Tensor:
    """Turn evidence into calibrated probabilities. docs/method.md says where the power is from."""
    power = 1.3 + 0.4 * math.log(evidence.shape[1])
    return (power * evidence.clamp(min=_LEAST_EVIDENCE).log()).softmax(dim=1)
