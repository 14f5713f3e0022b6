"""Fit a memory: screen its peers, and learn the classifier. All else follows from the result."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from fktke_flwr.memory.anchors import Anchors, trace_id
from fktke_flwr.memory.claims import Claims
from fktke_flwr.memory.heard import Heard
from fktke_flwr.memory.memory import Memory
from fktke_flwr.memory.screening import credible, standings_of
from fktke_flwr.method.calibration import OwnExamples
from fktke_flwr.method.learning import Learnt, learn
from fktke_flwr.method.model import Evidence
from fktke_flwr.method.posterior import Labelled
from fktke_flwr.method.screening.standings import Standing


@dataclass(frozen=True)
class FittedMemory:
    """A memory, and what was fitted to exactly that memory."""

    memory: Memory
    standings: dict[str, Standing]
    learnt: Learnt | None
    """The paper's method learns nothing: its most active trace names the label."""

    @cached_property
    def credible(self) -> Heard:
        """What has passed screening. `learnt.counts` has an entry for each of its centres."""
        return credible(self.memory, self.standings)


def fit(memory: Memory) -> FittedMemory:
    """Return the memory with its standings and its classifier."""
    own = _own_examples(memory)
    described = _labelled(memory, memory.anchors.where(lambda one: one.origin == "description"))
    standings = standings_of(memory, own.embeddings, own.labels, described)
    if memory.config.as_printed:
        return FittedMemory(memory, standings, None)
    heard, names = credible(memory, standings), memory.name_embeddings
    # The client's own claims would give its held-out examples away.
    claims = heard.claims.without([memory.owner]) if len(own.labels) else heard.claims
    evidence = Evidence(
        names,
        heard.centres.probes.view(-1, names.shape[1]) if heard.centres.items else names[:0],
        own,
        _labelled(memory, memory.changes.corrections),
        heard.centres.sums(memory.labels, names.shape[1]),
        heard.embeddings,
        _surest(memory, claims),
        described,
        memory.unlabelled.view(-1, names.shape[1]),
        memory.labels.index(catch_all)
        if (catch_all := memory.config.catch_all) in memory.labels
        else None,
    )
    is_taken = torch.tensor(list(map(memory.config.takes, memory.labels)))
    return FittedMemory(memory, standings, learn(evidence, is_taken, memory.config.harm_tolerance))


def _indices(memory: Memory, labels: list[str]) -> Tensor:
    index_of = {label: index for index, label in enumerate(memory.labels)}
    return torch.tensor([index_of[label] for label in labels], dtype=torch.long)


def _labelled(memory: Memory, anchors: Anchors) -> Labelled:
    known = anchors.where(lambda one: one.label in memory.labels)
    return known.embeddings.view(-1, memory.name_embeddings.shape[1]), _indices(
        memory, [one.label for one in known.items]
    )


def _own_examples(memory: Memory) -> OwnExamples:
    examples = memory.anchors.where(lambda anchor: anchor.origin == "example")
    embeddings, labels = _labelled(memory, examples)
    alone = _indices(memory, [one.held_out_answer or one.label for one in examples.items])
    folds = torch.tensor([one.fold for one in examples.items], dtype=torch.long)
    counts = torch.tensor([memory.example_counts.get(label, 0) for label in memory.labels])
    weights = (counts[labels] / labels.bincount()[labels]).clamp(min=1)
    return OwnExamples(embeddings, labels, folds, alone, weights)


def _surest(memory: Memory, claims: Claims) -> Tensor:
    """Return the highest confidence in each text's each label, but for deleted traces."""
    surest = torch.zeros(len(claims.texts), len(memory.labels))
    cells = claims.rows * len(memory.labels) + claims.labels
    surest.view(-1).scatter_reduce_(0, cells, claims.confidences, "amax")
    for row, label in surest.nonzero().tolist() if memory.changes.deleted_traces else ():
        if (
            trace_id("public", claims.texts[row], memory.labels[label])
            in memory.changes.deleted_traces
        ):
            surest[row, label] = 0
    return surest
