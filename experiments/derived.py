"""Federations derived from a plain one, to measure what other sizes cost."""

import math
from collections.abc import Collection, Mapping
from itertools import cycle
from pathlib import Path

import numpy as np

from fktke_flwr.data.checks import check_tables
from fktke_flwr.data.examples import Examples
from fktke_flwr.data.federation import write_federation
from fktke_flwr.data.partitions import deal_pathological, hold_out
from fktke_flwr.settings import Settings


def with_validation_as_test(source: Path, target: Path) -> None:
    """Copy a federation, with a fifth of each client's examples in place of its test set."""
    checked = check_tables(source, Settings())
    clients, held = _holding_out(checked.clients, 0.2)
    write_federation(target, checked.public, clients, held, list(checked.labels))


def without_test(source: Path, target: Path) -> None:
    """Copy a federation, but not its test set."""
    checked = check_tables(source, Settings())
    write_federation(target, checked.public, checked.clients, None, list(checked.labels))


def with_finer_classes(source: Path, target: Path, times: int) -> None:
    """Cut each class into so many, and deal each of those to one client. No test set."""
    checked = check_tables(source, Settings())
    pooled = _joined(checked.clients.values())
    parts = {label: cycle(range(times)) for label in checked.labels}
    finer = Examples(pooled.texts, [f"{label} {next(parts[label])}" for label in pooled.labels])
    labels, clients = sorted(set(finer.labels)), len(checked.clients)
    dealt = _dealt(finer, clients, math.ceil(len(labels) / clients))
    write_federation(target, checked.public, dealt, None, labels)


def dealt_anew(source: Path, target: Path, clients: int, classes_each: int | None = None) -> None:
    """Deal a federation's examples to so many clients, pathologically. No test set."""
    checked = check_tables(source, Settings())
    dealt = _dealt(_joined(checked.clients.values()), clients, classes_each)
    write_federation(target, checked.public, dealt, None, list(checked.labels))


def with_spliced_public_texts(source: Path, target: Path, times: int) -> None:
    """Grow the public set by joining one text's start to another's end. No test set."""
    checked, rng = check_tables(source, Settings()), np.random.default_rng(0)
    texts, real = dict.fromkeys(checked.public.texts), [one.split() for one in checked.public.texts]
    while len(texts) < times * len(real):
        start, end = (real[row] for row in rng.integers(len(real), size=2))
        texts[" ".join(start[: len(start) // 2] + end[len(end) // 2 :])] = None
    write_federation(target, Examples(list(texts)), checked.clients, None, list(checked.labels))


def _dealt(examples: Examples, clients: int, classes_each: int | None) -> dict[str, Examples]:
    hands = deal_pathological(examples.labels, clients, classes_each, np.random.default_rng(0))
    return {f"client-{number:03}": examples.take(rows) for number, rows in enumerate(hands)}


def _holding_out(
    clients: Mapping[str, Examples], share: float
) -> tuple[dict[str, Examples], Examples]:
    """Return what each client keeps, and what all of them give up."""
    rng, kept, held = np.random.default_rng(0), {}, {}
    for name, examples in clients.items():
        rows = hold_out(examples.texts, examples.labels, share, rng)
        kept[name], held[name] = map(examples.take, rows)
    return kept, _joined(held.values())


def _joined(tables: Collection[Examples]) -> Examples:
    return Examples(
        [text for table in tables for text in table.texts],
        [label for table in tables for label in table.labels],
        images=[image for table in tables for image in table.images],
    )
