"""Consolidation: from a memory's claims, centres and anchors to its traces."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fktke_flwr.memory.anchors import Origin, trace_id
from fktke_flwr.memory.claims import Claims
from fktke_flwr.memory.fitting import FittedMemory
from fktke_flwr.memory.memory import Memory

# These decide which claims are shown as traces. The classifier weighs them all.
_BELIEF_TEMPERATURE = 0.05
_CLEARLY_TAUGHT = 6.5  # An estimated count of examples that noise alone hardly ever gives.
_LEAST_BELIEF = 0.02
_NAME_STAND_IN = "(the label's name)"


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
    """A trace and its text's row in `remembered`."""

    row: int
    trace: Trace


def remembered(fitted: FittedMemory) -> Tensor:
    """Return a row for each public text, anchor, correction, credible centre, and label."""
    memory, centres = fitted.memory, fitted.credible.centres
    rows = [
        memory.heard.embeddings,
        memory.anchors.embeddings,
        memory.changes.corrections.embeddings,
    ]
    if fitted.learnt:  # A noisy centre has no place of its own, and takes its label's.
        rows += [centres.where(lambda one: not one.is_noisy).vectors, fitted.learnt.means]
        rows[-2:] = [normalize(torch.cat(rows[-2:]))]
    return torch.cat(rows)


def consolidate(fitted: FittedMemory) -> list[LocatedTrace]:
    """Return every trace that can answer, in a fixed order."""
    labels = set(fitted.memory.labels)  # A correction outlives its label, which may return.
    return [located for located in _all_traces(fitted) if located.trace.label in labels]


def teachers_of(fitted: FittedMemory) -> dict[str, list[str]]:
    """Return the peers that teach each label, for the labels that any does.

    Under `epsilon` a peer sends a centre of every label, and most are noise alone.
    """
    heard, sizes = fitted.credible, Counter[tuple[str, str]]()
    counts = fitted.learnt.counts.tolist() if fitted.learnt else []
    for centre, count in zip(heard.centres.items, counts, strict=False):
        sizes[centre.label, centre.client] += count
    taught = {pair for pair, size in sizes.items() if size >= _CLEARLY_TAUGHT}
    for _, trace in _public_traces(fitted.memory, heard.claims):
        speakers = {*trace.peers} - {*heard.centres.clients}
        taught |= {(trace.label, peer) for peer in speakers}
    memory, teachers = fitted.memory, defaultdict(list)
    for label, peer in sorted(taught):
        if peer != memory.owner and memory.config.takes(label):
            teachers[label].append(peer)
    return dict(teachers)


def search_traces(
    fitted: FittedMemory, words: str = "", label: str | None = None, peer: str | None = None
) -> list[Trace]:
    """Return the traces whose text holds all the words, and that fit the filters given."""
    memory = fitted.memory
    if label is not None:
        memory.require_label(label)
    if peer is not None:
        memory.require_peer(peer)
    wanted = words.casefold().split()
    return [
        trace
        for _, trace in _all_traces(fitted)
        if all(word in trace.text.casefold() for word in wanted)
        and (trace.origin != "centre" or memory.config.takes(trace.label))  # Others never fire.
        and label in (None, trace.label)
        and peer in (None, *trace.peers)
    ]


def _all_traces(fitted: FittedMemory) -> list[LocatedTrace]:
    memory, deleted = fitted.memory, fitted.memory.changes.deleted_traces
    anchors = memory.anchors.items + memory.changes.corrections.items
    first = len(memory.heard.embeddings)
    own = [
        LocatedTrace(row, Trace(one.id, one.origin, one.text, one.label, (), 1, 1, 1))
        for row, one in enumerate(anchors, start=first)
    ]
    public = [
        one for one in _public_traces(memory, fitted.credible.claims) if one.trace.id not in deleted
    ]
    borne = {one.trace.label for one in public + own}
    centres = _centre_traces(fitted, first + len(own), borne)
    return [*public, *(one for one in centres if one.trace.id not in deleted), *own]


def _public_traces(memory: Memory, claims: Claims) -> Iterator[LocatedTrace]:
    as_printed = memory.config.as_printed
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


def _centre_traces(fitted: FittedMemory, row: int, borne: set[str]) -> Iterator[LocatedTrace]:
    """Yield the centres that had any weight, and its name for each label that has no trace."""
    if not fitted.learnt:
        return
    memory, centres = fitted.memory, fitted.credible.centres.items
    first_mean = row + sum(not one.is_noisy for one in centres)
    mean_of = {label: at for at, label in enumerate(memory.labels, start=first_mean)}
    weighed = list(zip(centres, fitted.learnt.counts.tolist(), strict=True))
    totals = defaultdict[str, float](float)
    for centre, count in weighed:
        totals[centre.label] += count
    for centre, count in weighed:
        peers = () if centre.client == memory.owner else (centre.client,)
        trace = Trace(centre.id, "centre", centre.text, centre.label, peers, centre.strength, 1, 1)
        if not centre.is_noisy:
            yield LocatedTrace(row, trace)
            row += 1
        elif count:
            yield LocatedTrace(
                mean_of[centre.label], replace(trace, belief=count / totals[centre.label])
            )
    # The earliest formats kept no names. A label outside the query needs none, as it never fires.
    for label, is_named in zip(memory.labels, memory.name_embeddings.any(dim=1), strict=True):
        if (
            (is_named or not memory.config.takes(label))
            and label not in borne
            and not totals[label]
        ):
            name = trace_id("centre", _NAME_STAND_IN, label)
            yield LocatedTrace(
                mean_of[label], Trace(name, "centre", _NAME_STAND_IN, label, (), 0, 1, 1)
            )
