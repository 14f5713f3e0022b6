"""How well a peer could pick out one record: the text that was added, or a rare word in one text.

The peer knows the record's class, and has other texts of that class.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice, product

import torch
from scipy.stats import binomtest
from torch import Tensor
from torch.nn.functional import normalize

from fktke_flwr.method.summaries import FEWEST_IN_A_CLASS
from fktke_flwr.models.encoded import Encoded, EncodedClient
from fktke_flwr.privacy.membership_attacks import (
    Claimer,
    Estimate,
    decoded_centres,
    surest,
    unexplained,
)

ADDED_CANDIDATES = 10
WORD_CANDIDATES = 100

_TRIALS = 50


def added_attack(client: EncodedClient, claim: Claimer, seed: int) -> Estimate | None:
    """Return how often a peer picks, out of ten, the one text added between two broadcasts.

    The peer correlates each text's cosines to the public set with the change in confidence, or
    takes the text that points most nearly the way in which the decoded centre has moved.
    """
    generator = torch.Generator().manual_seed(seed)
    classes = _shuffled_classes(client, ADDED_CANDIDATES + FEWEST_IN_A_CLASS, generator)
    if not classes:
        return None
    is_held = torch.ones(len(client.labels), dtype=torch.bool)
    is_held[torch.cat([rows[:ADDED_CANDIDATES] for rows in classes])] = False
    old = claim(client.keeping(is_held))
    (old_labels, old_confidences), old_centres = surest(*old), decoded_centres(client, *old)

    hits = []
    for added, rows in islice(product(range(ADDED_CANDIDATES), classes), _TRIALS):
        new = claim(client.keeping(is_held.index_fill(0, rows[added], True)))
        label = client.labels[rows[0]]
        (labels, confidences), texts = surest(*new), client.examples.embeddings[rows]
        is_claimed = (labels == label) & (old_labels == label)
        change = (confidences - old_confidences)[is_claimed]
        cosines = texts @ client.public.embeddings[is_claimed].T
        candidates, usual = cosines[:ADDED_CANDIDATES], cosines.mean(dim=0)
        # With and without the part that any text of the class would explain.
        readings = [[unexplained(one, *causes) for one in candidates] for causes in ([], [usual])]
        scores = [normalize(torch.stack(one)) @ change for one in readings]
        both = torch.stack([decoded_centres(client, *new)[label], old_centres[label]])
        moved = normalize(both.sum(dim=1)).diff(dim=0)[0].neg()
        scores.append(normalize(texts[:ADDED_CANDIDATES] - texts.mean(dim=0)) @ moved)
        hits.append([_is_picked(added, one, generator) for one in scores])
    return _best(hits)


def word_attack(
    client: EncodedClient,
    claim: Claimer,
    seed: int,
    texts: Sequence[str],
    words: Sequence[str],
    encode: Callable[[Sequence[str]], Encoded],
) -> Estimate | None:
    """Return how often a peer picks, out of a hundred rare `words`, the one put into a single text.

    The peer takes the word that points most nearly from its own texts to the decoded centre, or to
    any one of several.
    `texts` are the client's examples.
    """
    generator = torch.Generator().manual_seed(seed)
    classes = _shuffled_classes(client, 2 * FEWEST_IN_A_CLASS, generator)[:_TRIALS]
    if not classes or len(words) < WORD_CANDIDATES:
        return None
    candidates = [
        words[at] for at in torch.randperm(len(words), generator=generator)[:WORD_CANDIDATES]
    ]
    directions = encode(candidates).embeddings
    directions = normalize(directions - directions.mean(dim=0))
    # The peer gets a fifth of each class, and the client keeps the rest.
    known = [rows[: len(rows) // 5] for rows in classes]
    is_held = torch.ones(len(client.labels), dtype=torch.bool).index_fill(
        0, torch.cat(known), False
    )

    hits: list[list[bool]] = []
    while len(hits) < 2 * _TRIALS:  # One broadcast serves a trial in every class.
        rows = torch.stack(
            [one[-1 - len(hits) // len(classes) % FEWEST_IN_A_CLASS] for one in classes]
        )
        put = torch.randint(WORD_CANDIDATES, (len(classes),), generator=generator).tolist()
        marked = encode(
            [f"{texts[row]} {candidates[at]}" for row, at in zip(rows, put, strict=True)]
        )
        rest = client.keeping(is_held.index_fill(0, rows, False))
        labels = client.labels[rows]
        changed = replace(
            rest, examples=rest.examples + marked, labels=torch.cat([rest.labels, labels])
        )
        centres = decoded_centres(client, *claim(changed))[labels]
        for parts, own, at in zip(centres, known, put, strict=True):
            usual = normalize(client.examples.embeddings[own].mean(dim=0), dim=0)
            readings = normalize(parts.sum(dim=0, keepdim=True)), parts[parts.any(dim=1)]
            scores = [
                (directions @ (one - usual).T).amax(dim=1) if len(one) else directions @ -usual
                for one in readings
            ]
            hits.append([_is_picked(at, one, generator) for one in scores])
    return _best(hits)


def _shuffled_classes(
    client: EncodedClient, fewest: int, generator: torch.Generator
) -> list[Tensor]:
    """Return the rows of each class that has so many examples, in a random order."""
    order = torch.randperm(len(client.labels), generator=generator)
    classes = [order[client.labels[order] == label] for label in client.labels.unique()]
    return [rows for rows in classes if len(rows) >= fewest]


def _is_picked(truth: int, scores: Tensor, generator: torch.Generator) -> bool:
    """Tell whether the true candidate scores highest. A tie is broken at random."""
    order = torch.randperm(len(scores), generator=generator)
    return int(order[scores[order].argmax()]) == truth


def _best(hits: list[list[bool]]) -> Estimate:
    """Take [trials, attacks], and return the success of the best attack."""
    test = binomtest(max(map(sum, zip(*hits, strict=True))), len(hits))
    return Estimate(test.statistic, *test.proportion_ci())
