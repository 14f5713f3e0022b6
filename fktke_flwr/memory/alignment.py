"""Which labels of different clients mean the same, going by their claims alone."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fktke_flwr.memory.claims import SILENT
from fktke_flwr.memory.decoding import Prior, spread
from fktke_flwr.memory.probe_claims import Measurements
from fktke_flwr.models.centres import measured_cosines

_LEAST_SIMILARITY = 0.89
_CLASS_SPREAD = 0.05
_SURENESS_TEMPERATURE = 0.06
_USUAL_LENGTH = 0.9

Class = tuple[str, str]
"""A client, and one of its labels."""


class Pair(NamedTuple):
    """Two clients' labels that seem to mean the same."""

    client: str
    label: str
    peer: str
    peer_label: str
    similarity: float


class Heard(NamedTuple):
    """The embeddings of some texts, and what each client said about them."""

    embeddings: Tensor
    by_client: Mapping[str, Measurements]


def class_centres(public: Heard, probes: Heard, labels: Sequence[str]) -> dict[Class, Tensor]:
    """Decode one unit centre for each class. The names have no say, since they are in doubt."""
    width = public.embeddings.shape[1]
    spreads = spread(public.embeddings) + spread(probes.embeddings) + torch.eye(width) / width
    prior, centres = Prior(_CLASS_SPREAD * spreads), {}
    for client in sorted({*public.by_client, *probes.by_client}):
        said = [one.by_client[client].labels for one in (public, probes) if client in one.by_client]
        for label in sorted(set(torch.cat(said).tolist()) - {SILENT}):
            # The surest public texts point at the class, and the probes correct that guess.
            rows, levels = _claims_of(public, client, label)
            sureness = (levels / _SURENESS_TEMPERATURE).softmax(dim=0)
            centre = _USUAL_LENGTH * normalize(sureness @ public.embeddings[rows], dim=0)
            rows, levels = _claims_of(probes, client, label)
            misfits = measured_cosines(levels) - probes.embeddings[rows] @ centre
            centre += prior.shifts(probes.embeddings, rows, misfits[None])[0]
            centres[client, labels[label]] = normalize(centre, dim=0)
    return centres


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


def _claims_of(heard: Heard, client: str, label: int) -> tuple[Tensor, Tensor]:
    """Return the rows that a client gave a label, and its mean confidence over the centres."""
    if client not in heard.by_client:
        return torch.empty(0, dtype=torch.long), torch.empty(0)
    labels, confidences = heard.by_client[client]
    levels = confidences[:, labels == label]
    return (labels == label).nonzero()[:, 0], levels.sum(dim=0) / levels.count_nonzero(dim=0)
