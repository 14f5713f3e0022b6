"""Consolidation: from a memory's claims, centres and anchors to its traces."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor

from fktke_flwr.memory.claims import Claims, Origin, trace_id
from fktke_flwr.memory.memory import Memory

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
    """The other clients that made the claim. A sparse relay names the surest two at most."""
    strength: float
    """The highest confidence with which the claim was made."""
    resonance: int
    """The number of clients that made the claim, this one included."""
    belief: float
    """The trace's share of the weight of all claims about its text."""


class LocatedTrace(NamedTuple):
    """A trace and its text's row in `Memory.all_embeddings`."""

    row: int
    trace: Trace


def consolidate(memory: Memory) -> list[LocatedTrace]:
    """Return every trace that can answer, in a fixed order."""
    labels = set(memory.labels)  # A correction outlives its label, which may return.
    return [located for located in _all_traces(memory) if located.trace.label in labels]


def search_traces(
    memory: Memory, words: str = "", label: str | None = None, peer: str | None = None
) -> list[Trace]:
    """Return the traces whose text holds all the words, and that fit the filters given."""
    if label is not None:
        memory.require_label(label)
    if peer is not None:
        memory.require_peer(peer)
    wanted = words.casefold().split()
    return [
        trace
        for _, trace in _all_traces(memory)
        if all(word in trace.text.casefold() for word in wanted)
        and (trace.origin != "centre" or memory.config.takes(trace.label))  # Others never fire.
        and label in (None, trace.label)
        and peer in (None, *trace.peers)
    ]


def _all_traces(memory: Memory) -> list[LocatedTrace]:
    traces = [*_public_traces(memory), *_centre_traces(memory), *_anchor_traces(memory)]
    return [located for located in traces if located.trace.id not in memory.deleted_traces]


def _public_traces(memory: Memory) -> Iterator[LocatedTrace]:
    claims, as_printed = memory.credible_claims, memory.config.as_printed
    if not claims.clients:
        return
    weights = (claims.confidences.double() / _BELIEF_TEMPERATURE).exp()
    shares = weights / _sum_by_text(claims, weights)
    # The paper has no anchors. There the other traces stay, and mean "do not edit".
    if memory.config.query and not as_printed:
        heard, shares = _within_query(memory, claims, shares)
    else:
        heard = torch.arange(len(shares))
    speakers, confidences = claims.speakers.tolist(), claims.confidences.tolist()
    unnamed, beliefs = claims.unnamed.tolist(), shares.tolist()
    statements = list(zip(claims.rows.tolist(), claims.labels.tolist(), strict=True))
    in_order = sorted(heard.tolist(), key=statements.__getitem__)
    for (row, label), group in groupby(in_order, statements.__getitem__):
        alike = list(group)
        names = [claims.clients[speakers[at]] for at in alike]
        belief = sum(beliefs[at] for at in alike)
        is_conflict = memory.owner not in names
        if is_conflict if as_printed else belief >= _LEAST_BELIEF:
            text, name = claims.texts[row], memory.labels[label]
            trace = Trace(
                id=trace_id("public", text, name),
                origin="public",
                text=text,
                label=name,
                peers=tuple(client for client in names if client != memory.owner),
                strength=max(confidences[at] for at in alike),
                # The counts differ only between runs. The least counts nobody twice.
                resonance=len(alike) + min(unnamed[at] for at in alike),
                belief=belief,
            )
            yield LocatedTrace(row, trace)


def _within_query(memory: Memory, claims: Claims, shares: Tensor) -> tuple[Tensor, Tensor]:
    """Return the claims that were asked for, and give the others' weight to the client's own.

    So they still speak against a queried label, and for leaving the model's answer alone.
    """
    is_own = torch.tensor([name == memory.owner for name in claims.clients])[claims.speakers]
    is_asked = torch.tensor([memory.config.takes(label) for label in memory.labels])[claims.labels]
    is_heard = is_own | is_asked
    return is_heard.nonzero()[:, 0], shares + is_own * _sum_by_text(claims, shares * ~is_heard)


def _sum_by_text(claims: Claims, values: Tensor) -> Tensor:
    """Return for each claim the sum of the values of all claims about its text."""
    return values.new_zeros(len(claims.texts)).index_add_(0, claims.rows, values)[claims.rows]


def _centre_traces(memory: Memory) -> Iterator[LocatedTrace]:
    for row, centre in enumerate(memory.centres.items, start=len(memory.claims.texts)):
        text, label = centre.text, memory.labels[centre.label]
        peers = tuple(client for client in centre.clients if client != memory.owner)
        figures = centre.strength, max(1, len(centre.clients)), 1
        name = trace_id("centre", text, label)
        yield LocatedTrace(row, Trace(name, "centre", text, label, peers, *figures))


def _anchor_traces(memory: Memory) -> Iterator[LocatedTrace]:
    for row, anchor in enumerate(memory.anchors.items, start=memory.first_anchor_row):
        trace = Trace(anchor.id, anchor.origin, anchor.text, anchor.label, (), 1, 1, 1)
        yield LocatedTrace(row, trace)
