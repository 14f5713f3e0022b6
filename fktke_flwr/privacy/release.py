"""Differentially private claims, made from one noisy release. docs/privacy.md has the guarantee."""

import hashlib
import secrets
from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

_AXES = 64
_MOST_CLEARANCE = 2.2
_CLEARANCE_PER_SIGNAL = 0.05
_LIKENESS_WEIGHT = 0.7  # The cosine to a sum is what gives a member away.
_NEIGHBOURS = 3
_USUAL_LENGTH = 0.8  # Of the mean of a class's unit vectors.
_WHITENING, _WHITENING_FLOOR = 0.35, 0.6
_CLEARANCE = 3.0  # In deviations of the noise's squared length.
_HALF_TRUSTED_SIGNAL = 15.0  # In deviations of the noise.


def private_claims(
    public: Tensor,
    examples: Tensor,
    labels: Tensor,
    label_count: int,
    noise: float,
    secret: bytes | None = None,
) -> tuple[Tensor, Tensor]:
    """Return a label and a confidence for each public text, for a client that sends no probes.

    Texts and examples are embeddings.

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
    claimed, confidences = _claims(public, cosines)
    return claimed, confidences * seems_held.any()


def private_centres(
    shared: Tensor,
    examples: Tensor,
    labels: Tensor,
    label_count: int,
    noise: float,
    secret: bytes | None = None,
) -> dict[int, Tensor]:
    """Return one centre for each class that stands out from the noise of one release.

    `shared` are the embeddings of the probes and the public texts. A centre is the shorter, the
    less it stands out, so a receiver that adds up several gives each its due.
    """
    variances, axes = torch.linalg.eigh(shared.double().T.cov())
    scales = (variances / variances.mean() + _WHITENING_FLOOR) ** -_WHITENING
    # Unlike the axes, whose signs may differ between machines, this matrix is unique.
    whitening = axes * scales @ axes.T
    sums = noisy_sums(examples.double() @ whitening, labels, label_count, noise, secret)
    # From here on nothing private is read.
    excess = (sums / noise).square().sum(dim=1) - sums.shape[1]
    held = (excess > _CLEARANCE * (2 * sums.shape[1]) ** 0.5).nonzero()[:, 0]
    signals = excess[held, None].sqrt()
    lengths = signals / (signals + _HALF_TRUSTED_SIGNAL)
    centres = lengths * normalize(sums[held] @ whitening.inverse())
    return dict(zip(held.tolist(), centres.float()[:, None], strict=True))


def claims_from_centres(
    public: Tensor, centres: Mapping[int, Tensor], label_count: int
) -> tuple[Tensor, Tensor]:
    """Return a label and a confidence for each public text, from noisy centres alone."""
    if not (centres and len(public)):
        return torch.zeros(len(public), dtype=torch.long), torch.zeros(len(public))
    project, held = _projection(public), list(centres)
    places = _USUAL_LENGTH * normalize(torch.cat(list(centres.values())))
    cosines = torch.full((len(public), label_count), -1.0).double()
    cosines[:, held] = project(public) @ project(places).T
    return _claims(public, cosines)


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


def _claims(public: Tensor, cosines: Tensor) -> tuple[Tensor, Tensor]:
    nearness, claimed = cosines.max(dim=1)
    confidences = nearness.float().lerp(_likeness(public, cosines, claimed), _LIKENESS_WEIGHT)
    return claimed, confidences.clamp(0, 1)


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
