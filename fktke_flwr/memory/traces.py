"""Consolidation: from a memory's claims and anchors to its traces."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch

from fktke_flwr.memory.anchors import Origin, trace_id
from fktke_flwr.memory.claims import SILENT
from fktke_flwr.memory.contents import Memory

_BELIEF_TEMPERATURE = 0.05
_LEAST_BELIEF = 0.02


@dataclass(frozen=True)
class Trace:
    """One remembered statement: this text has this label."""

    id: str
    origin: Origin
    text: str
    label: str
    peers: tuple[str, ...]
    """The other clients that said so."""
    strength: float
    """The highest confidence with which it was said."""
    resonance: int
    """How many clients said so, this one included."""
    belief: float
    """Its share of the evidence about its text."""


class Located(NamedTuple):
    """A trace and its text's row among a memory's public texts, followed by its anchors."""

    row: int
    trace: Trace


def consolidate(memory: Memory) -> list[Located]:
    """Return every trace of `memory`, in a fixed order."""
    traces = [*_public_traces(memory), *_anchor_traces(memory)]
    return [located for located in traces if located.trace.id not in memory.deleted_traces]


def _public_traces(memory: Memory) -> Iterator[Located]:
    claims = memory.credible_claims
    evidence = claims.confidences.double() / _BELIEF_TEMPERATURE
    weights = evidence.masked_fill(claims.labels == SILENT, -torch.inf).softmax(dim=1)
    rows = zip(claims.labels.tolist(), claims.confidences.tolist(), weights.tolist(), strict=True)
    for row, (labels, confidences, shares) in enumerate(rows):
        # The paper has no anchors. There the other traces stay, and mean "do not edit".
        if memory.rule.query and not memory.rule.as_printed:
            own = claims.clients.index(memory.owner)
            labels, shares = _within_query(memory, own, labels, shares)
        for label in sorted(set(labels) - {SILENT}):
            speakers = [column for column, said in enumerate(labels) if said == label]
            names = [claims.clients[column] for column in speakers]
            belief = sum(shares[column] for column in speakers)
            is_conflict = memory.owner not in names
            if is_conflict if memory.rule.as_printed else belief >= _LEAST_BELIEF:
                text, name = claims.texts[row], memory.labels[label]
                trace = Trace(
                    id=trace_id("public", text, name),
                    origin="public",
                    text=text,
                    label=name,
                    peers=tuple(client for client in names if client != memory.owner),
                    strength=max(confidences[column] for column in speakers),
                    resonance=len(speakers),
                    belief=belief,
                )
                yield Located(row, trace)


def _within_query(
    memory: Memory, own: int, labels: list[int], shares: list[float]
) -> tuple[list[int], list[float]]:
    """Silence the claims that were not asked for, and give their weight to the client's own.

    So they still speak against a queried label, and for leaving the model's answer alone.
    """
    unasked = [
        column
        for column, label in enumerate(labels)
        if column != own and not memory.rule.takes(memory.labels[label])
    ]
    moved = [*shares[:own], shares[own] + sum(shares[at] for at in unasked), *shares[own + 1 :]]
    return [SILENT if column in unasked else label for column, label in enumerate(labels)], moved


def _anchor_traces(memory: Memory) -> Iterator[Located]:
    for row, anchor in enumerate(memory.anchors.items, start=len(memory.claims.texts)):
        yield Located(row, Trace(anchor.id, anchor.origin, anchor.text, anchor.label, (), 1, 1, 1))
