"""Judge a peer's centres by what no crowd of liars can change.

That is a centre's length, the owner's own classes and the labels' names. See docs/trust.md.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fktke_flwr.memory.claims import SILENT
from fktke_flwr.memory.decoding import Prior, named_rate, spread
from fktke_flwr.memory.probe_claims import ProbeClaims
from fktke_flwr.models.centres import measured_cosines

_CLASS_SPREAD = 0.15
_USUAL_LENGTH, _MOST_LENGTH, _MOST_LENGTH_OF_ONE = 0.97, 1.05, 1.3
_RISES = torch.linspace(0, 0.6, 61)
_SAME_CLASS, _ANOTHER_CLASS = 0.88, 0.75
_FEWEST_MISPLACED, _FEWEST_NAMED = 2, 5
_TELLING_NAMES, _LEAST_OF_OWN_RATE = 0.6, 0.4


@dataclass
class Finding:
    """What a peer's claims on probes show."""

    rise: float = 0.0
    """What the peer seems to add to every confidence."""
    reason: str = ""
    """Why the peer is not to be heard at all, if it is not."""
    misplaced: list[int] = field(default_factory=list)
    """The labels whose centres cannot be right."""


def inspect(
    sets: Sequence[ProbeClaims], names: Tensor, own: Mapping[int, Tensor], owner: str
) -> dict[str, Finding]:
    """Return a finding for each peer. `own` holds the examples of the owner's larger classes."""
    if not sets:
        return {}
    findings, places = {}, {}
    for claims in sets:
        for peer, finding, centres in _decoded(claims, names, own):
            if peer != owner:
                findings[peer], places[peer] = finding, centres
    means = {label: normalize(rows.mean(dim=0), dim=0) for label, rows in own.items()}
    # A liar puts honest labels in dispute, so those are judged again without it.
    first = _placements(places, means, names)
    rest = {
        peer: one
        for peer, one in places.items()
        if not (findings[peer].reason or first[peer].reason)
    }
    second = _placements(rest, means, names)
    for peer, one in (first | second).items():
        findings[peer].reason = findings[peer].reason or one.reason
        findings[peer].misplaced += one.misplaced
    return findings


def _placements(
    places: Mapping[str, Mapping[int, Tensor]], means: Mapping[int, Tensor], names: Tensor
) -> dict[str, Finding]:
    """Hold each peer's centres against the means of the owner's classes, and against the names."""
    findings = {peer: Finding() for peer in places}
    holders: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for client, centres in {**places, "": means}.items():
        for label, centre in centres.items():
            holders[label][client] = centre

    own_rate = named_rate(means, names)
    for peer, centres in places.items():
        # A label that is far from itself at another client is in dispute. Any other may be right.
        disputed = {
            label: centre
            for label, centre in centres.items()
            if any(centre @ other < _ANOTHER_CLASS for other in holders[label].values())
        }
        sits_on = dict(_own_classes_at(centres, means))
        wrong = [label for label, own in sits_on.items() if own != label and label in disputed]
        finding = findings[peer]
        finding.misplaced += wrong
        if len(wrong) >= _FEWEST_MISPLACED and 2 * len(wrong) > len(sits_on):
            finding.reason = f"it gives other labels to {len(wrong)} of this client's own classes"
        elif (
            min(len(means), len(disputed)) >= _FEWEST_NAMED
            and own_rate > _TELLING_NAMES
            and named_rate(centres, names) < _LEAST_OF_OWN_RATE * own_rate
        ):
            finding.reason = "its centres have little to do with their labels' names"
    return findings


def _decoded(
    claims: ProbeClaims, names: Tensor, own: Mapping[int, Tensor]
) -> Iterator[tuple[str, Finding, dict[int, Tensor]]]:
    """Decode each client's classes with no regard for their labels, and undo any inflation."""
    probes, examples = claims.embeddings, torch.cat([names[:0], *own.values()])
    even = torch.eye(names.shape[1]) / names.shape[1]
    prior = Prior(_CLASS_SPREAD * (spread(names) + spread(examples) + spread(probes) + even))
    for client, (labels, confidences) in claims.by_client.items():
        shifts = {}
        for label in labels[labels != SILENT].unique().tolist():
            rows = (labels == label).nonzero()[:, 0]
            cosines = measured_cosines(confidences[:, rows][confidences[:, rows].all(dim=1)])
            per_rise = measured_cosines(torch.ones(len(rows))) - measured_cosines(
                torch.zeros(len(rows))
            )
            shifts[label] = prior.shifts(
                probes, rows, torch.stack([cosines[0], cosines.mean(dim=0), per_rise])
            )
        if not shifts:
            continue
        firsts, means, per_rises = torch.stack(list(shifts.values())).unbind(dim=1)
        lengths = (firsts - _RISES[:, None, None] * per_rises).norm(dim=2)  # [rises, labels]
        usual = lengths.median(dim=1).values
        at = 0 if usual[0] <= _MOST_LENGTH else int(usual.clamp(min=_USUAL_LENGTH).argmin())
        finding = Finding(float(_RISES[at]))
        if usual[at] > _MOST_LENGTH:
            finding.reason = "no centre can give its confidences on the probes"
        finding.misplaced = [
            label
            for label, one in zip(shifts, lengths[at], strict=True)
            if one > _MOST_LENGTH_OF_ONE
        ]
        yield (
            client,
            finding,
            dict(zip(shifts, normalize(means - finding.rise * per_rises), strict=True)),
        )


def _own_classes_at(
    centres: Mapping[int, Tensor], means: Mapping[int, Tensor]
) -> Iterator[tuple[int, int]]:
    """Yield each of a peer's labels whose centre is that of an own class, with that class."""
    for label, centre in centres.items() if means else ():
        cosine, nearest = (torch.stack(list(means.values())) @ centre).max(dim=0)
        if cosine > _SAME_CLASS:
            yield label, list(means)[nearest]
