"""The peers' centres, each decoded once and by itself, so that `forget` is exact."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import Tensor

from fktke_flwr.memory.anchors import trace_id
from fktke_flwr.method.posterior import Sums
from fktke_flwr.method.probes import confidences_of, decoder, lengthened
from fktke_flwr.method.summaries import FEWEST_IN_A_CENTRE, Summary


def centre_text(client: str, number: int) -> str:
    """Return what stands in for a text in the trace of a client's centre."""
    return f"(centre {number + 1} of {client})"


class Centre(NamedTuple):
    """What is known of a centre beside its place."""

    client: str
    label: str
    number: int
    """Its place among the client's centres of that label."""
    is_noisy: bool
    """Whether it was made under `epsilon`."""
    strength: float
    """The highest confidence that it gave any probe."""

    @property
    def text(self) -> str:
        """What stands in for a text in the centre's trace."""
        return centre_text(self.client, self.number)

    @property
    def id(self) -> str:
        """The name of its trace."""
        return trace_id("centre", self.text, self.label)


@dataclass(frozen=True)
class Centres:
    """Centres with a row of `vectors` for each, and probes that span their space."""

    items: list[Centre] = field(default_factory=list)
    vectors: Tensor = field(default_factory=lambda: torch.empty(0))
    probe_texts: list[str] = field(default_factory=list)
    probes: Tensor = field(default_factory=lambda: torch.empty(0))

    @property
    def clients(self) -> list[str]:
        """Whose centres these are."""
        return sorted({one.client for one in self.items})

    def with_summaries(
        self, summaries: Mapping[str, Summary], labels: Sequence[str], *, is_noisy: bool
    ) -> "Centres":
        """Add some clients' decoded centres."""
        items, seen = [], Counter[tuple[str, int]]()
        for client, summary in summaries.items():
            strengths = confidences_of(summary.centres, self.probes).amax(dim=1).tolist()
            for label, strength in zip(summary.labels.tolist(), strengths, strict=True):
                items.append(Centre(client, labels[label], seen[client, label], is_noisy, strength))
                seen[client, label] += 1
        vectors = torch.cat([one.centres for one in summaries.values()])
        return self + replace(self, items=items, vectors=vectors)

    def __add__(self, newer: "Centres") -> "Centres":
        """Join two sets in one order, whenever each has come. The probes are the newer one's."""
        items, vectors = self.items + newer.items, torch.cat([self.vectors, newer.vectors])
        both = replace(newer, items=items, vectors=vectors)
        return both._at(sorted(range(len(items)), key=items.__getitem__))

    def relabelled(
        self, old: Sequence[str], indices: Sequence[int], new: Sequence[str]
    ) -> "Centres":
        """Give each old label its index among the new ones. A dropped label's centres go."""
        names = {label: new[at] for label, at in zip(old, indices, strict=True) if at >= 0}
        kept = self.where(lambda one: one.label in names)
        return Centres() + replace(
            kept, items=[one._replace(label=names[one.label]) for one in kept.items]
        )

    def where(self, keep: Callable[[Centre], bool]) -> "Centres":
        """Return the centres that `keep` accepts."""
        return self._at([row for row, centre in enumerate(self.items) if keep(centre)])

    def sums(self, labels: Sequence[str], width: int) -> Sums:
        """Read them as sums. A guarded one hides its size, and stands for the least possible."""
        speaker_of = {name: at for at, name in enumerate(self.clients)}
        index_of = {label: index for index, label in enumerate(labels)}
        table = [(speaker_of[one.client], index_of[one.label], one.is_noisy) for one in self.items]
        speakers, indices, is_noisy = torch.tensor(table, dtype=torch.long).view(-1, 3).T
        vectors = self.vectors.view(-1, width)
        sums = lengthened(vectors).where(is_noisy[:, None] > 0, FEWEST_IN_A_CENTRE * vectors)
        return Sums(speakers, indices, sums, is_noisy > 0)

    def moved(self, embed: Callable[[list[str]], Tensor]) -> "Centres":
        """Return the centres in another encoder's space, with the same cosines to the probes."""
        if not self.items:
            return Centres()
        probes = embed(self.probe_texts)
        if probes.shape == self.probes.shape and probes.allclose(self.probes, atol=1e-2):
            return self
        return replace(self, vectors=self.vectors @ self.probes.T @ decoder(probes), probes=probes)

    def _at(self, rows: list[int]) -> "Centres":
        return replace(self, items=[self.items[row] for row in rows], vectors=self.vectors[rows])
