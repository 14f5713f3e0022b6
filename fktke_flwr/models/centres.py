"""A class's centres, and how a claim on a probe measures them."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fktke_flwr import limits

_AT_A_RIGHT_ANGLE = 0.2  # The confidence for a cosine of 0, since cosines go below that.
_LEAST_CONFIDENCE = 0.004  # One step of a byte, since a confidence of 0 claims nothing.
_RARE_SHARE = 0.25
_STARTS, _ITERATIONS = 3, 6


def claims_on_probes(centres: Mapping[int, Tensor], probes: Tensor) -> tuple[Tensor, Tensor]:
    """Return each probe's label, and its confidences as [centres, probes].

    `centres` holds each label's centres as rows. A probe gets the label of the nearest centre, and
    a confidence for each centre of that label. Where a label has fewer centres, the rest is 0.
    """
    labels = torch.zeros(len(probes), dtype=torch.long)
    confidences = torch.zeros(max(map(len, centres.values()), default=1), len(probes))
    nearest = torch.full((len(probes),), -torch.inf)
    for label, rows in centres.items():
        closeness = (normalize(rows) @ probes.T).amax(dim=0)
        is_nearer, nearest = closeness > nearest, closeness.maximum(nearest)
        measured = _AT_A_RIGHT_ANGLE + (1 - _AT_A_RIGHT_ANGLE) * rows @ probes[is_nearer].T
        labels[is_nearer], confidences[:, is_nearer] = label, 0
        confidences[: len(rows), is_nearer] = measured.clamp(_LEAST_CONFIDENCE, 1)
    return labels, confidences


def measured_cosines(confidences: Tensor) -> Tensor:
    """Return the cosines that confidences on probes stand for."""
    return (confidences - _AT_A_RIGHT_ANGLE) / (1 - _AT_A_RIGHT_ANGLE)


def rare_classes(sizes: Mapping[int, int]) -> set[int]:
    """Return the classes that are under a quarter as large as the others are on average."""
    total, others = sum(sizes.values()), len(sizes) - 1
    return {label for label, size in sizes.items() if size * others < _RARE_SHARE * (total - size)}


def split_into_parts(
    examples: Tensor, fewest: int, generator: torch.Generator, most: int = limits.PROBE_CENTRES
) -> Tensor:
    """Return each example's part, by a spherical k-means that leaves no part under `fewest`."""
    if (count := min(most, len(examples) // fewest)) < 2:
        return torch.zeros(len(examples), dtype=torch.long)
    found = []
    for _ in range(_STARTS):
        sums = examples[torch.randperm(len(examples), generator=generator)[:count]]
        for _ in range(_ITERATIONS):
            parts = _nearest_with_quota(examples @ normalize(sums).T, fewest)
            sums = part_sums(examples, parts)
        found.append((float(sums.norm(dim=1).sum()), parts))
    return max(found, key=lambda one: one[0])[1]


def part_sums(examples: Tensor, parts: Tensor) -> Tensor:
    """Return the sum of each part's examples, [parts, width]."""
    return examples.new_zeros(int(parts.max()) + 1, examples.shape[1]).index_add_(
        0, parts, examples
    )


def _nearest_with_quota(cosines: Tensor, quota: int) -> Tensor:
    """Give each row its nearest column, but move those that mind least to fill every quota."""
    from scipy.optimize import linear_sum_assignment  # Slow to import, and predicting needs none.

    nearest, parts = cosines.max(dim=1)
    if parts.bincount(minlength=cosines.shape[1]).min() < quota:
        regrets = (nearest[:, None] - cosines).repeat_interleave(quota, dim=1)
        rows, seats = linear_sum_assignment(regrets.numpy())
        parts[rows] = torch.from_numpy(seats) // quota
    return parts
