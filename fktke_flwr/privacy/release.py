"""Differentially private claims, made from one noisy release. docs/privacy.md has the guarantee."""

import hashlib
import secrets
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

_AXES = 64
_MOST_CLEARANCE = 2.2
_CLEARANCE_PER_SIGNAL = 0.05
_LIKENESS_WEIGHT = 0.7  # The cosine to a sum is what gives a member away.
_NEIGHBOURS = 3


def private_claims(
    public: Tensor,
    examples: Tensor,
    labels: Tensor,
    label_count: int,
    noise: float,
    secret: bytes | None = None,
) -> tuple[Tensor, Tensor]:
    """Return a label and a confidence for each public text, given embeddings.

    No example's embedding may depend on another example. `noise` is the Gaussian's deviation.
    """
    project = _projection(public)
    sums = noisy_sums(project(examples), labels, label_count, noise, secret)
    # From here on nothing private is read.
    length_of_noise = noise * sums.shape[1] ** 0.5
    # Where even a class of the usual size would hardly stand out, a high bar loses real ones.
    usual_signal = len(public) / label_count / noise
    clearance = noise * min(_MOST_CLEARANCE, _CLEARANCE_PER_SIGNAL * usual_signal)
    seems_held = sums.norm(dim=1) > length_of_noise + clearance
    cosines = (project(public) @ normalize(sums).T).masked_fill(~seems_held, -1)
    nearness, claimed = cosines.max(dim=1)
    confidences = nearness.float().lerp(_likeness(public, cosines, claimed), _LIKENESS_WEIGHT)
    return claimed, confidences.clamp(0, 1) * seems_held.any()


def noisy_sums(
    vectors: Tensor, labels: Tensor, label_count: int, noise: float, secret: bytes | None = None
) -> Tensor:
    """Return the release: every class's sum of unit vectors, which one record moves by 1.

    The noise follows from `secret`, which by default is new. Whoever knows it can undo the noise.
    """
    sums = torch.zeros(label_count, vectors.shape[1], dtype=torch.double)
    stream = hashlib.shake_256(secret or secrets.token_bytes(32)).digest(8 * sums.numel())
    uniform = ((np.frombuffer(stream, "<u8") >> np.uint64(12)) + 0.5) / 2**52
    draws: Tensor = torch.special.ndtri(torch.from_numpy(uniform)).view_as(sums)
    return sums.index_add(0, labels, normalize(vectors.double())) + noise * draws


def _likeness(public: Tensor, cosines: Tensor, claimed: Tensor) -> Tensor:
    """Return each text's familiarity, with the public texts nearest a class's sum as its examples.

    One record hardly changes which those are, so this dilutes its mark on the confidence.
    """
    count = min(len(public), max(_NEIGHBOURS + 1, len(public) // cosines.shape[1]))
    stand_ins = cosines.topk(count, dim=0).indices
    likeness = torch.zeros(len(public))
    for label in claimed.unique():
        texts, among = (claimed == label).nonzero(), stand_ins[:, label]
        near = (public[texts[:, 0]] @ public[among].T).masked_fill(texts == among, 0)
        likeness[texts[:, 0]] = near.topk(min(_NEIGHBOURS, count), dim=1).values.mean(dim=1)
    return likeness


def _projection(public: Tensor) -> Callable[[Tensor], Tensor]:
    """Keep the public set's main directions, since noise is added to each one that is kept."""
    mean = public.double().mean(dim=0)
    _, spreads, axes = torch.linalg.svd(public - mean, full_matrices=False)
    scaled = axes[:_AXES].T / spreads[:_AXES].clamp(min=0.01).sqrt()
    return lambda embeddings: normalize((embeddings - mean) @ scaled)
