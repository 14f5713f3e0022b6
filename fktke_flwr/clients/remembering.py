"""The memory that a client starts a run with, and what it tells its operator about the result."""

from collections import Counter
from collections.abc import Iterator, Sequence

import torch

from fktke_flwr import limits
from fktke_flwr.data.examples import Examples
from fktke_flwr.data.queries import own_classes
from fktke_flwr.memory.anchors import Anchors
from fktke_flwr.memory.contents import Memory
from fktke_flwr.memory.traces import consolidate
from fktke_flwr.models.rehearsal import Rehearsal
from fktke_flwr.phrases import name_some


def own_anchors(examples: Examples, labels: Sequence[str], rehearsal: Rehearsal) -> Anchors:
    """Return the examples as anchors, each with the answer of a head that has not seen it."""
    every = Anchors.of("example", examples.texts, examples.labels, rehearsal.examples.embeddings)
    answers = rehearsal.held_out_answers(torch.tensor([anchor.fold for anchor in every.items]))
    every = every.answered([labels[answer] for answer in answers])
    rows = _evenly_by_class(examples.labels, limits.OWN_EXAMPLES_IN_MEMORY)
    return Anchors([every.items[row] for row in rows], every.embeddings[rows])


def remarks_on(memory: Memory) -> Iterator[str]:
    """Say whom the memory does not hear, and whether it holds back."""
    standings = memory.peer_standings
    for verdict in ("excluded", "partly heard"):
        if names := [name for name, one in standings.items() if one["standing"] == verdict]:
            yield f"{verdict} after screening: {name_some(names)}; `fktke peers` says why"
    if (restraint := memory.restraint).margin:
        yield (
            f"its memory fires less, to keep within harm_tolerance={memory.rule.harm_tolerance:g}:"
            f" on held-out examples its own classes lose {restraint.loss:.1%} in place of"
            f" {restraint.unrestrained_loss:.1%}"
        )


def lessons_by_peer(memory: Memory, examples: Examples) -> dict[str, int]:
    """Count each peer's traces for the classes that the client lacks and takes."""
    own = own_classes(examples.labels)
    lessons = [
        trace
        for _, trace in consolidate(memory)
        if trace.label not in own and memory.rule.takes(trace.label)
    ]
    return dict.fromkeys(memory.peers, 0) | Counter(peer for one in lessons for peer in one.peers)


def _evenly_by_class(labels: list[str], most: int) -> list[int]:
    """Choose up to `most` rows. The largest classes give way first."""
    seen: Counter[str] = Counter()
    ranks = []
    for label in labels:
        ranks.append(seen[label])
        seen[label] += 1
    return sorted(sorted(range(len(labels)), key=ranks.__getitem__)[:most])
