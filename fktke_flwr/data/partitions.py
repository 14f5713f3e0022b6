"""Cut one labelled table into a public set and the clients' private tables."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from fktke_flwr.errors import FktkeError

_CLASS_SHARE = 0.3


def hold_out(
    groups: Sequence[Hashable], labels: Sequence[str], share: float, rng: np.random.Generator
) -> tuple[list[int], list[int]]:
    """Return the rows kept and the rows held out, about `share` of each class.

    Rows of one group stay on one side, and every class keeps at least one group.
    """
    rows_by_group = defaultdict(list)
    for row, group in enumerate(groups):
        rows_by_group[group].append(row)
    groups_by_class = defaultdict(list)
    for rows in rows_by_group.values():
        groups_by_class[labels[rows[0]]].append(rows)
    held: set[int] = set()
    for members in groups_by_class.values():
        count = min(round(share * len(members)), len(members) - 1)
        held.update(row for at in rng.permutation(len(members))[:count] for row in members[at])
    kept = [row for row in range(len(groups)) if row not in held]
    # Shuffled, since a table sorted by label would give the labels away by position.
    return kept, rng.permutation(sorted(held)).tolist()


def deal_pathological(
    labels: Sequence[str], clients: int, classes_each: int | None, rng: np.random.Generator
) -> list[list[int]]:
    """Give each client a few classes, so that every class has a holder."""
    class_count = len(set(labels))
    enough_to_cover = -(-class_count // clients)
    if classes_each is None:
        classes_each = max(2, round(_CLASS_SHARE * class_count), enough_to_cover)
    if not enough_to_cover <= classes_each <= class_count:
        raise FktkeError(
            f"{clients} clients need {enough_to_cover} to {class_count} classes each to hold all"
            f" {class_count}, not {classes_each}"
        )
    holds = np.zeros((class_count, clients))
    for client in range(clients):
        least_held_first = np.argsort(holds.sum(axis=1) + rng.random(class_count))
        holds[least_held_first[:classes_each], client] = 1
    return _deal(labels, holds, rng)


def deal_dirichlet(
    labels: Sequence[str], clients: int, alpha: float, rng: np.random.Generator
) -> list[list[int]]:
    """Share out each class by a draw from Dirichlet(alpha). No client is left empty."""
    parts = _deal(labels, rng.dirichlet([alpha] * clients, size=len(set(labels))), rng)
    for part in parts:
        largest = max(parts, key=len)
        if not part and len(largest) > 1:
            part.append(largest.pop())
    return parts


def deal_iid(labels: Sequence[str], clients: int, rng: np.random.Generator) -> list[list[int]]:
    """Share out the rows evenly and at random."""
    return [sorted(part.tolist()) for part in np.array_split(rng.permutation(len(labels)), clients)]


def _deal(
    labels: Sequence[str], weights: NDArray[np.float64], rng: np.random.Generator
) -> list[list[int]]:
    """Share out each class's rows in proportion to its row of `weights`, classes by clients."""
    _, classes = np.unique(labels, return_inverse=True)
    parts: list[list[int]] = [[] for _ in range(weights.shape[1])]
    for index, shares in enumerate(weights):
        rows = rng.permutation(np.flatnonzero(classes == index))
        cuts = np.round(np.cumsum(shares / shares.sum())[:-1] * len(rows)).astype(int)
        for part, dealt in zip(parts, np.split(rows, cuts), strict=True):
            part.extend(dealt.tolist())
    return [sorted(part) for part in parts]
