"""Cut one labelled table into a federation: a public set and the clients' private tables."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fktke_flwr import limits
from fktke_flwr.data.examples import Examples
from fktke_flwr.data.federation import write_federation
from fktke_flwr.data.labels import class_count_errors, look_alike_errors
from fktke_flwr.errors import FktkeError, refuse
from fktke_flwr.texts.copies import copy_key

_CLASS_SHARE = 0.3


@dataclass(frozen=True)
class Split:
    """How to cut a table. The options of `fktke split` explain the fields."""

    partition: Literal["pathological", "dirichlet", "iid"]
    clients: int = 10
    seed: int = 0
    public_share: float = 0.3
    test_share: float = 0.0
    classes_per_client: int | None = None
    alpha: float = 0.1
    client_prefix: str = "client"


def split_into_federation(
    train: Examples, test: Examples | None, split: Split, folder: Path
) -> dict[str, Examples]:
    """Write the federation to `folder`, and return each client's examples."""
    labels = sorted(set(train.labels))
    tested = test.labels if test else []
    refuse(class_count_errors(labels) + look_alike_errors([*labels, *tested]))
    if not (0 <= split.public_share < 1 and 0 <= split.test_share < 1):
        raise FktkeError("a share must be between 0 and 1, such as 0.3")
    if not 2 <= split.clients <= limits.CLIENTS:
        raise FktkeError(f"a split has 2 to {limits.CLIENTS:,} clients")
    if test and test.noun != train.noun:
        raise FktkeError(f"the test table holds {test.noun}s, and the training table {train.noun}s")
    rng = np.random.default_rng(split.seed)
    if split.test_share:
        if test:
            raise FktkeError("give a test table or a test share, not both")
        train, test = _hold_out_examples(train, split.test_share, rng)
    private, public = _hold_out_examples(train, split.public_share, rng, most=limits.PUBLIC_TEXTS)
    parts = _deal_to_clients(private.labels, split, rng)
    if (split.public_share and not public) or not all(parts):
        raise FktkeError(
            f"{len(train):,} rows are too few for {split.clients} clients and a public share of"
            f" {split.public_share}"
        )
    digits = max(2, len(str(split.clients - 1)))
    clients = {
        f"{split.client_prefix}-{index:0{digits}}": private.take(part)
        for index, part in enumerate(parts)
    }
    write_federation(folder, public, clients, test, labels)
    return clients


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


def _hold_out_examples(
    examples: Examples, share: float, rng: np.random.Generator, most: int | None = None
) -> tuple[Examples, Examples]:
    if most is not None:
        share = min(share, most / len(examples))
    keys = list(map(copy_key, examples.texts))
    kept, held = hold_out(keys, examples.labels, share, rng)
    # What is over the limit goes back, and takes its copies with it.
    surplus = {keys[row] for row in held[most:]} if most is not None else set()
    kept += [row for row in held if keys[row] in surplus]
    return examples.take(sorted(kept)), examples.take([r for r in held if keys[r] not in surplus])


def _deal_to_clients(labels: list[str], split: Split, rng: np.random.Generator) -> list[list[int]]:
    match split.partition:
        case "pathological":
            return deal_pathological(labels, split.clients, split.classes_per_client, rng)
        case "dirichlet":
            if not 0 < split.alpha < np.inf:
                raise FktkeError(f"alpha must be a number above 0, not {split.alpha}")
            return deal_dirichlet(labels, split.clients, split.alpha, rng)
        case "iid":
            return deal_iid(labels, split.clients, rng)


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
