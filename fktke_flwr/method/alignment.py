"""Which labels of different clients mean the same, going by their claims alone."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import combinations
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fktke_flwr.method.probes import lengthened, longest_noise
from fktke_flwr.method.summaries import Summary, sums_by

_LEAST_SIMILARITY = 0.89  # Two clients' centres of one class mostly come nearer than this.
_SURENESS_TEMPERATURE = 0.06  # A few dozen of a class's public texts then stand for it.

Class = tuple[str, str]
"""A client, and one of its labels."""


class Pair(NamedTuple):
    """Two clients' labels that seem to mean the same."""

    client: str
    label: str
    peer: str
    peer_label: str
    similarity: float


def centres_of_public_texts(public: Tensor, labels: Tensor, confidences: Tensor) -> Summary:
    """Return a centre for each label that one client claimed, from its surest texts."""
    claimed = labels[labels >= 0].unique()
    sureness = (confidences / _SURENESS_TEMPERATURE).where(labels == claimed[:, None], -torch.inf)
    return Summary(claimed, sureness.softmax(dim=1) @ public)


def centres_of_classes(summary: Summary, *, is_noisy: bool) -> dict[int, Tensor]:
    """Return one unit centre for each class. The names have no say, since they are in doubt."""
    labels, classes = summary.labels.unique(return_inverse=True)
    centres = sums_by(classes, summary.centres, len(labels))
    # A noisy centre that is no longer than noise alone could be is of an empty class.
    is_held = lengthened(centres).norm(dim=1) > is_noisy * longest_noise(centres.shape[1])
    return dict(zip(labels[is_held].tolist(), normalize(centres[is_held]), strict=True))


def matching_pairs(centres: Mapping[Class, Tensor]) -> list[Pair]:
    """Pair two clients' labels where each is the other's nearest and very near, surest first."""
    by_client: dict[str, list[str]] = {}
    for client, label in centres:
        by_client.setdefault(client, []).append(label)
    rows_of = {c: torch.stack([centres[c, one] for one in own]) for c, own in by_client.items()}
    # One client's classes differ, so they show how near different ones come under this encoder.
    apart = [(one @ one.T).fill_diagonal_(-1).amax(dim=1) for one in rows_of.values()]
    least = max(_LEAST_SIMILARITY, float(torch.cat([torch.zeros(1), *apart]).quantile(0.9)))
    pairs = []
    for (client, own), (peer, theirs) in combinations(by_client.items(), 2):
        cosines = rows_of[client] @ rows_of[peer].T
        nearest_own = cosines.argmax(dim=0)
        for row, (cosine, column) in enumerate(zip(*cosines.max(dim=1), strict=True)):
            if nearest_own[column] == row and cosine > least:
                pairs.append(Pair(client, own[row], peer, theirs[column], float(cosine)))
    return sorted(pairs, key=lambda pair: -pair.similarity)


def common_names(pairs: Iterable[Pair], classes: Iterable[Class]) -> dict[Class, str]:
    """Join the pairs into groups with one label of a client at most, and give each group a name."""
    group_of: dict[Class, set[Class]] = {}
    for client, label, peer, peer_label, _ in pairs:
        left, right = (group_of.get(one, {one}) for one in [(client, label), (peer, peer_label)])
        if not {name for name, _ in left} & {name for name, _ in right}:
            group_of |= dict.fromkeys(left | right, left | right)
    groups = sorted({tuple(sorted(group)) for group in group_of.values()})
    # A name stays with its unpaired classes, unless one group is all that shares it with them.
    groups_with = Counter(label for group in groups for label in {label for _, label in group})
    unpaired = {one[1] for one in classes if one not in group_of}
    taken = {label for label in unpaired if groups_with[label] > 1}
    names: dict[Class, str] = {}
    for group in groups:
        free = Counter(label for _, label in group if label not in taken)
        name = free.most_common(1)[0][0] if free else f"{group[0][1]} of {group[0][0]}"
        taken.add(name)
        names |= dict.fromkeys(group, name)
    return names
