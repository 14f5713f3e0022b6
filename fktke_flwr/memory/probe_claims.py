"""What the clients said about the probes. The claims are kept whole, so `forget` is exact."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from fktke_flwr import limits
from fktke_flwr.memory.claims import SILENT


class Measurements(NamedTuple):
    """One client's label for each probe, and its confidences as [centres, probes]."""

    labels: Tensor
    confidences: Tensor

    @classmethod
    def placed(cls, labels: Tensor, confidences: Tensor, rows: range, count: int) -> "Measurements":
        """Return claims on these rows of `count` probes, with silence on the others."""
        around = rows.start, count - rows.stop
        spoken = labels.masked_fill(confidences[0] == 0, SILENT)
        below = 0, limits.PROBE_CENTRES - len(confidences)
        return cls(pad(spoken, around, value=SILENT), pad(confidences, around + below))

    def followed_by(self, newer: "Measurements") -> "Measurements":
        """Add a later round's claims. If they contradict these, the client's centres have moved."""
        is_new = newer.labels != SILENT
        both = is_new & (self.labels != SILENT)
        repeats = all(a[..., both].equal(b[..., both]) for a, b in zip(self, newer, strict=True))
        if not (repeats and is_new.any()):
            return newer
        return Measurements(*(b.where(is_new, a) for a, b in zip(self, newer, strict=True)))


@dataclass(frozen=True)
class ProbeClaims:
    """The claims on one set of probes. A new label makes a new set."""

    texts: list[str]
    embeddings: Tensor
    is_noisy: bool
    """Whether the claims were made under `epsilon`."""
    by_client: Mapping[str, Measurements]

    @classmethod
    def of(
        cls, texts: list[str], embeddings: Tensor, is_noisy: bool, said: Mapping[str, Measurements]
    ) -> "ProbeClaims":
        """Round the embeddings as the store will, so that a stored memory decodes as a new one."""
        return cls(texts, embeddings.half().float(), is_noisy, said)

    def embedded(self, embed: Callable[[list[str]], Tensor]) -> "ProbeClaims":
        """Return the same claims, with the probes embedded anew."""
        return self.of(self.texts, embed(self.texts), self.is_noisy, self.by_client)

    def table(self) -> tuple[Tensor, Tensor]:
        """Return the labels, and the confidences for the nearest centre, as [probes, clients]."""
        labels, confidences = map(torch.stack, zip(*self.by_client.values(), strict=True))
        return labels.T, confidences.amax(dim=1).T

    def relabelled(self, new_indices: Sequence[int]) -> "ProbeClaims":
        """Return the claims under another numbering of the labels, in which some are `SILENT`."""
        index = torch.tensor([*new_indices, SILENT])
        said = {
            name: one._replace(labels=index[one.labels]) for name, one in self.by_client.items()
        }
        return replace(self, by_client=said)


def merged(held: Sequence[ProbeClaims], newer: ProbeClaims) -> list[ProbeClaims]:
    """Lay `newer` over the sets that are held. A client that is absent keeps its older claims."""
    said, others = dict(newer.by_client), []
    for older in held:
        if (older.texts, older.is_noisy) != (newer.texts, newer.is_noisy):
            others.append(older)
            continue
        for name, one in older.by_client.items():
            said[name] = one.followed_by(said[name]) if name in said else one
    joined = replace(newer, by_client=dict(sorted(said.items())))
    return without(others, newer.by_client) + without([joined], ())


def without(sets: Sequence[ProbeClaims], clients: Collection[str]) -> list[ProbeClaims]:
    """Return the claims of everybody else, with no set about which nobody has spoken."""
    rest = [{n: said for n, said in one.by_client.items() if n not in clients} for one in sets]
    return [replace(one, by_client=said) for one, said in zip(sets, rest, strict=True) if said]


def lowered(sets: Sequence[ProbeClaims], rises: Mapping[str, float]) -> list[ProbeClaims]:
    """Return the claims without what some clients have added to their confidences."""

    def honest(name: str, said: Measurements) -> Measurements:
        if not rises.get(name):
            return said
        lower = (said.confidences - rises[name]).clamp(min=1e-3)
        return said._replace(confidences=lower * (said.confidences > 0))

    return [_with_each(one, honest) for one in sets]


def muting(sets: Sequence[ProbeClaims], muted: Mapping[str, Sequence[int]]) -> list[ProbeClaims]:
    """Return the claims without those in which some clients gave certain labels."""

    def quieted(name: str, said: Measurements) -> Measurements:
        is_muted = torch.isin(said.labels, torch.tensor(muted.get(name, [])).long())
        return said._replace(labels=said.labels.masked_fill(is_muted, SILENT))

    return [_with_each(one, quieted) for one in sets]


def _with_each(
    claims: ProbeClaims, change: Callable[[str, Measurements], Measurements]
) -> ProbeClaims:
    return replace(claims, by_client={n: change(n, said) for n, said in claims.by_client.items()})
