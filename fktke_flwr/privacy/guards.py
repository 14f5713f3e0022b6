"""Claims in which no single record shows, for runs without `epsilon`.

The guards give no formal guarantee. docs/privacy.md has the attacks that they were measured by.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fktke_flwr.files import seed_from
from fktke_flwr.models.centres import part_sums, rare_classes, split_into_parts
from fktke_flwr.models.confidence import claim_confidence
from fktke_flwr.models.crossval import EncodedClient
from fktke_flwr.settings import Confidence

FEWEST_IN_A_CLASS = 5
FEWEST_IN_A_CENTRE = 8
_DRAWN_SHARE = 0.8
_NOISE_ON_A_SUM = 0.1
_NEARNESS_WEIGHT, _USUAL_SHARE = 0.8, 0.15  # These put a cosine on the scale of a confidence.


def guarded_claims(
    client: EncodedClient, kind: Confidence = "full", brought_scores: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Return a label and a confidence for each public text, from a draw of the client's examples.

    The labels come from a head that has seen only the draw, or from the logits of a brought
    classifier. A client with no class to teach gives confidences of 0, which claim nothing.
    """
    drawn, count = _drawn(client), len(client.public.keys)
    is_taught = drawn.labels.bincount(minlength=client.label_count) > 0
    if brought_scores is not None:
        is_taught &= brought_scores[0].isfinite()
    if not (count and is_taught.any()):
        return torch.zeros(count, dtype=torch.long), torch.zeros(count)
    scores = drawn.scores(client.public) if brought_scores is None else brought_scores
    scores = scores.masked_fill(~is_taught, -torch.inf)
    public, own = client.public.embeddings, drawn.examples.embeddings
    return scores.argmax(dim=1), claim_confidence(kind, scores, public, own, drawn.labels)


def guarded_centres(client: EncodedClient, most: int) -> dict[int, Tensor]:
    """Return up to `most` unit centres for each label, from the same draw as the other claims.

    A rare class gets one centre, by which a peer can tell that the class is rare here too.
    """
    draws = [draw for draw in _draws(client) if draw.size >= FEWEST_IN_A_CENTRE]
    rare, centres = rare_classes({draw.label: draw.size for draw in draws}), {}
    for label, _, rows, noise, generator in draws:
        examples = client.examples.embeddings[rows] + noise / len(rows)
        count = 1 if label in rare else most
        sums = part_sums(examples, split_into_parts(examples, FEWEST_IN_A_CENTRE, generator, count))
        if len(sums) > 1:  # Or the noise would cancel in the difference between two parts.
            sums += _NOISE_ON_A_SUM * torch.randn(sums.shape, generator=generator)
        centres[label] = normalize(sums)
    return centres


def with_withheld_classes(
    client: EncodedClient, labels: Tensor, confidences: Tensor
) -> tuple[Tensor, Tensor]:
    """Add to guarded claims those of the classes that were too small to send, for the client alone.

    If such a class is small everywhere, the peers give its texts other labels, and with nothing
    said against them the client would lose it.
    """
    own = client.examples.embeddings
    counts = client.labels.bincount(minlength=client.label_count)
    is_withheld = (counts > 0).index_fill(0, _drawn(client).labels, False)
    if not (len(labels) and is_withheld.any()):
        return labels, confidences
    answers = client.scores(client.public).argmax(dim=1)
    sums = own.new_zeros(client.label_count, own.shape[1]).index_add(0, client.labels, own)
    nearness = (client.public.embeddings * sums[answers]).sum(dim=1) / counts[answers]
    sureness = (_NEARNESS_WEIGHT * nearness + _USUAL_SHARE).clamp(0, 1)
    is_added = is_withheld[answers] & (sureness > confidences)
    return answers.where(is_added, labels), sureness.where(is_added, confidences)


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


def _drawn(client: EncodedClient) -> EncodedClient:
    """Return the client with only the examples that teach, and with noise on each class's sum."""
    draws = list(_draws(client))
    drawn = client.keeping(torch.cat([client.labels[:0], *(draw.rows for draw in draws)]))
    shares = [(draw.noise / len(draw.rows)).expand(len(draw.rows), -1) for draw in draws]
    noises = torch.cat([client.examples.embeddings[:0], *shares])
    examples = replace(drawn.examples, embeddings=drawn.examples.embeddings + noises)
    # The labels' codes follow from the run's seed, which must change no claim.
    head = replace(client.untrained, weight=torch.zeros_like(client.untrained.weight))
    return replace(drawn, untrained=head, examples=examples)
