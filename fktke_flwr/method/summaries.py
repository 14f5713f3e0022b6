"""A client's summary: a few centres of its classes, in which no single record shows.

These guards are for runs without `epsilon`, and give no formal guarantee. docs/privacy.md has the
attacks by which their numbers were chosen.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fktke_flwr import limits
from fktke_flwr.files import seed_from
from fktke_flwr.method.probes import shortened
from fktke_flwr.method.release import Release
from fktke_flwr.models.encoded import EncodedClient

FEWEST_IN_A_CLASS = 5  # A claim on a public text averages over at least this many records.
FEWEST_IN_A_CENTRE = 8  # A centre shows more than such claims do, and so needs more.

_DRAWN_SHARE = 0.8  # The records left out hide the one that was added.
_NOISE_ON_A_SUM = 0.1  # It hides a rare word, and costs a centre of eight little.
_RARE_SHARE = 0.25  # Of the other classes' mean size.
_K_MEANS_STARTS, _K_MEANS_STEPS = 3, 6  # More of either hardly moves three parts.


class Summary(NamedTuple):
    """Centres, each with its label. A label may have several, or none."""

    labels: Tensor
    centres: Tensor

    @classmethod
    def of_releases(cls, releases: Sequence[Release], width: int) -> "Summary":
        """Return a noisy centre for each label of each release, from its sums' embedding part."""
        sums = torch.cat([one.sums[:, :width] / one.noise for one in releases])
        return cls(torch.cat([one.labels for one in releases]), shortened(sums))


def guarded_summary(client: EncodedClient, most: int) -> Summary:
    """Return up to `most` unit centres for each class, from the same draw as the other claims.

    A rare class gets one centre, by which a peer can tell that the class is rare here too.
    """
    draws = [draw for draw in _draws(client) if draw.size >= FEWEST_IN_A_CENTRE]
    rare = rare_classes({draw.label: draw.size for draw in draws})
    labels, centres = [], [client.examples.embeddings[:0]]
    for label, _, rows, noise, generator in draws:
        examples = client.examples.embeddings[rows] + noise / len(rows)
        parts = split_into_parts(examples, generator, 1 if label in rare else most)
        sums = sums_by(parts, examples, int(parts.max()) + 1)
        if len(sums) > 1:  # Or the noise would cancel in the difference between two parts.
            sums += _NOISE_ON_A_SUM * torch.randn(sums.shape, generator=generator)
        labels += [label] * len(sums)
        centres.append(normalize(sums))
    return Summary(torch.tensor(labels, dtype=torch.long), torch.cat(centres))


def guarded_draw(client: EncodedClient) -> EncodedClient:
    """Return the client with only the examples that teach, and with noise on each class's sum."""
    draws = list(_draws(client))
    drawn = client.keeping(torch.cat([client.labels[:0], *(draw.rows for draw in draws)]))
    shares = [(draw.noise / len(draw.rows)).expand(len(draw.rows), -1) for draw in draws]
    noises = torch.cat([client.examples.embeddings[:0], *shares])
    examples = replace(drawn.examples, embeddings=drawn.examples.embeddings + noises)
    # The labels' codes follow from the run's seed, which must change no claim.
    head = replace(client.untrained, weight=torch.zeros_like(client.untrained.weight))
    return replace(drawn, untrained=head, examples=examples)


def parts_of_classes(examples: Tensor, labels: Tensor, rare: Collection[int]) -> Tensor:
    """Split a client's own classes as its peers split theirs. A class too small for it gets -1."""
    parts = torch.full_like(labels, -1)
    for label in (labels.bincount() >= FEWEST_IN_A_CENTRE).nonzero()[:, 0].tolist():
        rows, most = labels == label, 1 if label in rare else limits.PROBE_CENTRES
        generator = torch.Generator().manual_seed(0)
        parts[rows] = parts.max() + 1 + split_into_parts(examples[rows], generator, most)
    return parts


def rare_classes(sizes: Mapping[int, int]) -> set[int]:
    """Return the classes that are far smaller than the others are on average."""
    total, others = sum(sizes.values()), len(sizes) - 1
    return {label for label, size in sizes.items() if size * others < _RARE_SHARE * (total - size)}


def split_into_parts(examples: Tensor, generator: torch.Generator, most: int) -> Tensor:
    """Return each example's part, by a spherical k-means that leaves no part too small to send."""
    if (count := min(most, len(examples) // FEWEST_IN_A_CENTRE)) < 2:
        return torch.zeros(len(examples), dtype=torch.long)
    found = []
    for _ in range(_K_MEANS_STARTS):
        sums = examples[torch.randperm(len(examples), generator=generator)[:count]]
        for _ in range(_K_MEANS_STEPS):
            parts = _nearest_with_quota(examples @ normalize(sums).T, FEWEST_IN_A_CENTRE)
            sums = sums_by(parts, examples, count)
        found.append((float(sums.norm(dim=1).sum()), parts))
    return max(found, key=lambda one: one[0])[1]


def sums_by(groups: Tensor, rows: Tensor, count: int) -> Tensor:
    """Return the sum of the rows in each of `count` groups."""
    return rows.new_zeros(count, *rows.shape[1:]).index_add_(0, groups, rows)


class _Draw(NamedTuple):
    """The rows of one class that teach, the noise on their sum, and what drew both."""

    label: int
    size: int
    rows: Tensor
    noise: Tensor
    generator: torch.Generator


def _draws(client: EncodedClient) -> Iterator[_Draw]:
    public = set(client.public.keys)
    rows_by_class: dict[int, dict[str, int]] = defaultdict(dict)
    for row, (label, key) in enumerate(
        zip(client.labels.tolist(), client.examples.keys, strict=True)
    ):
        if key not in public:  # Its label would be broadcast with the text itself.
            rows_by_class[label].setdefault(key, row)  # Copies of a record count as one.

    for label, row_of in sorted(rows_by_class.items()):
        if len(keys := sorted(row_of)) < FEWEST_IN_A_CLASS:
            continue
        # Keyed by the class's texts, the draw repeats however often it is asked for, so that no
        # peer can average it away. One text more gives a new draw, which hides that text.
        generator = torch.Generator().manual_seed(seed_from("draw", keys))
        order = torch.randperm(len(keys), generator=generator)[: round(_DRAWN_SHARE * len(keys))]
        # The draw alone is noise only within the span of the examples.
        noise = torch.randn(client.examples.embeddings.shape[1], generator=generator)
        rows = torch.tensor([row_of[key] for key in keys])[order]
        yield _Draw(label, len(keys), rows, _NOISE_ON_A_SUM * noise, generator)


def _nearest_with_quota(cosines: Tensor, quota: int) -> Tensor:
    """Give each row its nearest column, but move those that mind least to fill every quota."""
    from scipy.optimize import linear_sum_assignment  # Slow to import, and predicting needs none.

    nearest, parts = cosines.max(dim=1)
    if parts.bincount(minlength=cosines.shape[1]).min() < quota:
        regrets = (nearest[:, None] - cosines).repeat_interleave(quota, dim=1)
        rows, seats = linear_sum_assignment(regrets.numpy())
        parts[rows] = torch.from_numpy(seats) // quota
    return parts
