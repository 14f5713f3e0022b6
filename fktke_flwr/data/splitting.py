"""Make a federation folder from one labelled table."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from fktke_flwr import limits
from fktke_flwr.data import partitions
from fktke_flwr.data.examples import Examples
from fktke_flwr.data.federation import write_federation
from fktke_flwr.data.labels import class_count_errors
from fktke_flwr.errors import FktkeError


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
    if errors := class_count_errors(labels):
        raise FktkeError(errors[0])
    if not (0 < split.public_share < 1 and 0 <= split.test_share < 1):
        raise FktkeError("a share must be between 0 and 1, such as 0.3")
    if test and test.noun != train.noun:
        raise FktkeError(f"the test table holds {test.noun}s, and the other {train.noun}s")
    rng = np.random.default_rng(split.seed)
    if split.test_share:
        if test:
            raise FktkeError("give a test table or a test share, not both")
        train, test = _hold_out(train, split.test_share, rng)
    private, public = _hold_out(train, split.public_share, rng, most=limits.PUBLIC_TEXTS)
    parts = _deal(private.labels, split, rng)
    if not public or not all(parts):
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


def _hold_out(
    examples: Examples, share: float, rng: np.random.Generator, most: int | None = None
) -> tuple[Examples, Examples]:
    if most is not None:
        share = min(share, most / len(examples))
    kept, held = partitions.hold_out(examples.texts, examples.labels, share, rng)
    surplus = held[most:] if most is not None else []
    return examples.take(sorted(kept + surplus)), examples.take(held[:most])


def _deal(labels: list[str], split: Split, rng: np.random.Generator) -> list[list[int]]:
    match split.partition:
        case "pathological":
            each = split.classes_per_client
            return partitions.deal_pathological(labels, split.clients, each, rng)
        case "dirichlet":
            if not 0 < split.alpha < np.inf:
                raise FktkeError(f"alpha must be a number above 0, not {split.alpha}")
            return partitions.deal_dirichlet(labels, split.clients, split.alpha, rng)
        case "iid":
            return partitions.deal_iid(labels, split.clients, rng)
