"""The centres that a memory answers by: its peers', its owner's, and stand-ins for missing ones."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from fktke_flwr.memory.closeness import Closeness
from fktke_flwr.memory.decoding import (
    Centre,
    Centres,
    Decoded,
    decode,
    named_rate,
    offsets_within_classes,
    spread,
)
from fktke_flwr.memory.memory import Memory
from fktke_flwr.memory.traces import LocatedTrace
from fktke_flwr.models.centres import rare_classes, split_into_parts

_FEWEST_IN_A_PART = 8
_NAME_AS_EXAMPLES = 1.0
_FEWEST_NAMES_TO_JUDGE, _LEAST_NAMED_RATE = 10, 0.5
_MOST_IN_SMALL_CLASSES = 0.25
_PARTS_SPREAD = 0.5
_LEAST_WEIGHT, _MOST_WEIGHT = 2.0, 100.0
_WEIGHT_IF_NOISY = 0.4
_FAR_EXAMPLES = 0.25


def decoded_centres(memory: Memory) -> Decoded:
    """Return the centres that become traces. The owner's examples stand for its own centres."""
    index_of = {label: index for index, label in enumerate(memory.labels)}
    own = memory.anchors.where(lambda anchor: anchor.origin == "example")
    labels = torch.tensor([index_of[one.label] for one in own.items], dtype=torch.long)
    names, within = memory.name_embeddings, offsets_within_classes(own.embeddings, labels)
    hints = names
    if _names_say_nothing(names, own.embeddings, labels):
        hints = own.embeddings.mean(dim=0).expand_as(names)
    decoded = decode(memory.credible_probe_claims, hints, own.embeddings, within)

    idle = (memory.owner,) if own.items and not memory.has_noisy_centres else None
    pairs = [pair for pair in decoded.centres.pairs() if pair[0].clients != idle]
    if memory.probe_claims and _classes_are_small(memory):
        taught = {*labels.tolist(), *(centre.label for centre, _ in pairs)}
        taught.update(memory.credible_claims.labels.tolist())
        pairs += [(Centre(at, (), 0, 0), name) for at, name in enumerate(names) if at not in taught]
    return decoded._replace(centres=Centres.of(pairs))


def _names_say_nothing(names: Tensor, examples: Tensor, labels: Tensor) -> bool:
    """Tell whether the owner's classes lie far from their names, as they do from codes like `c17`.

    A few names cannot be judged, and matter little, since each of their classes gets many probes.
    """
    if len(names) < _FEWEST_NAMES_TO_JUDGE or not len(examples):
        return False
    means = {label: examples[labels == label].mean(dim=0) for label in labels.unique().tolist()}
    return named_rate(means, names) < _LEAST_NAMED_RATE


def _classes_are_small(memory: Memory) -> bool:
    """Tell whether a label that nobody teaches may well occur, in classes too small to send."""
    counts = memory.example_counts.values()
    small = sum(count for count in counts if count < _FEWEST_IN_A_PART)
    return small > _MOST_IN_SMALL_CLASSES * sum(counts)


@dataclass(frozen=True)
class CentredTraces:
    """A memory's traces, gathered into centres. Every label that has a trace gets one at least."""

    memory: Memory
    traces: Sequence[LocatedTrace]

    def closeness(self, left_out: Tensor | None = None) -> Closeness:
        """Return the closeness to the centres, as it is without the examples in some rows."""
        rows, groups, beliefs, labels = self._members
        weights = beliefs if left_out is None else beliefs * ~torch.isin(rows, left_out)
        sums = self._embeddings.new_zeros(len(labels), self._embeddings.shape[1])
        sums.index_add_(0, groups, weights[:, None] * self._embeddings[rows])
        sizes = groups.bincount(weights, minlength=len(labels))
        is_small = torch.isin(labels, self._lone_small_classes)
        sums[is_small] += _NAME_AS_EXAMPLES * self.memory.name_embeddings[labels[is_small]]
        return self._blank.around(sums[sizes > 0], labels[sizes > 0])

    def weight(self, closeness: Closeness) -> float:
        """Return how much closeness is to count: the more, the more own examples swamp the peers'.

        The regression prefers the classes that have many rows. Public texts even that out, but
        only those that are like the examples.
        """
        rows, labels = self._of_origin("example")
        public = 0.0
        if len(rows) and len(self.memory.embeddings):
            usual = closeness.cosines(self._embeddings[rows]).amax(dim=1).quantile(_FAR_EXAMPLES)
            alike = closeness.cosines(self.memory.embeddings).amax(dim=1) > usual
            public = int(alike.sum()) / (1 - _FAR_EXAMPLES)
        own_rows = float(labels.bincount()[labels].float().median()) if len(rows) else 0
        other_rows = (len(self.memory.centres.items) + public) / len(self.memory.labels)
        weight = min(_MOST_WEIGHT, _LEAST_WEIGHT + own_rows / max(1, other_rows))
        return weight * (_WEIGHT_IF_NOISY if self.memory.has_noisy_centres else 1)

    @cached_property
    def _embeddings(self) -> Tensor:
        return self.memory.all_embeddings()

    @cached_property
    def _blank(self) -> Closeness:
        own, parts = (
            spread(offsets_within_classes(self._embeddings[rows], labels))
            for rows, labels in map(self._of_origin, ("example", "centre"))
        )
        return Closeness.blank(own + _PARTS_SPREAD * parts, len(self.memory.labels))

    @cached_property
    def _lone_small_classes(self) -> Tensor:
        """The labels of which only a few own examples tell, so that their names still help."""
        rows, labels = self._of_origin("example")
        if _names_say_nothing(self.memory.name_embeddings, self._embeddings[rows], labels):
            return labels[:0]
        counts, sent = Counter(labels.tolist()), set(self._of_origin("centre")[1].tolist())
        small = [at for at, n in counts.items() if n < _FEWEST_IN_A_PART and at not in sent]
        return torch.tensor(small, dtype=torch.long)

    @cached_property
    def _members(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the row, the centre and the weight of each member, and each centre's label."""
        index_of = {label: index for index, label in enumerate(self.memory.labels)}
        part_of = self._own_parts()
        centred = {t.label for row, t in self.traces if t.origin == "centre" or row in part_of}
        centres: dict[tuple[int, object], int] = {}
        members = []
        for row, trace in self.traces:
            if trace.origin in ("centre", "correction"):
                key: object = trace.id
            elif row in part_of or trace.label not in centred:
                key = part_of.get(row)
            else:
                continue
            centre = centres.setdefault((index_of[trace.label], key), len(centres))
            members.append((row, centre, float(trace.belief)))
        rows, groups, beliefs = map(torch.tensor, zip(*members, strict=True))
        return rows, groups, beliefs, torch.tensor([label for label, _ in centres])

    def _own_parts(self) -> dict[int, int]:
        """Return the part of each own example that makes a centre, by its row.

        A centre of a few examples would only blur a peer's. Beside noisy centres an exact one would
        draw too many texts.
        """
        rows, labels = self._of_origin("example")
        sent = set(self._of_origin("centre")[1].tolist())
        part_of: dict[int, int] = {}
        counts = self.memory.example_counts
        rare = rare_classes({self.memory.labels.index(name): n for name, n in counts.items()})
        for label in labels.unique().tolist():
            alike = rows[labels == label]
            if label not in sent or not (
                self.memory.has_noisy_centres or len(alike) < _FEWEST_IN_A_PART
            ):
                fewest = (
                    len(alike)
                    if label in rare or self.memory.has_noisy_centres
                    else _FEWEST_IN_A_PART
                )
                generator = torch.Generator().manual_seed(0)
                parts = split_into_parts(self._embeddings[alike], fewest, generator)
                part_of |= dict(zip(alike.tolist(), parts.tolist(), strict=True))
        return part_of

    def _of_origin(self, origin: str) -> tuple[Tensor, Tensor]:
        """Return the rows and the labels of some traces."""
        index_of = {label: index for index, label in enumerate(self.memory.labels)}
        pairs = [(row, index_of[one.label]) for row, one in self.traces if one.origin == origin]
        rows, labels = torch.tensor(pairs, dtype=torch.long).reshape(-1, 2).T
        return rows, labels
