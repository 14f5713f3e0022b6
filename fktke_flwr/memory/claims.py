"""The clients' claims on public texts."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

SILENT = -1

_PER_CLAIM = ("rows", "speakers", "labels", "confidences", "unnamed")


def _no_indices() -> Tensor:
    return torch.empty(0, dtype=torch.long)


@dataclass(frozen=True)
class Claims:
    """Claims on public texts. Tensors have one entry per claim, so sparse claims stay small."""

    texts: list[str] = field(default_factory=list)
    clients: list[str] = field(default_factory=list)
    rows: Tensor = field(default_factory=_no_indices)
    """The index in `texts` of the text that each claim is about."""
    speakers: Tensor = field(default_factory=_no_indices)
    """The index in `clients` of the client that made each claim."""
    labels: Tensor = field(default_factory=_no_indices)
    confidences: Tensor = field(default_factory=lambda: torch.empty(0))
    unnamed: Tensor = field(default_factory=_no_indices)
    """How many more clients gave the text this label, in claims that were not relayed."""

    @classmethod
    def from_table(
        cls, texts: list[str], clients: list[str], labels: Tensor, confidences: Tensor
    ) -> "Claims":
        """Build claims from labels and confidences of shape [texts, clients]."""
        rows, speakers = said = (labels != SILENT).nonzero(as_tuple=True)
        return cls(texts, clients, rows, speakers, labels[said], confidences[said], 0 * rows)

    @classmethod
    def from_tensors(
        cls, texts: list[str], clients: list[str], stored: Mapping[str, Tensor]
    ) -> "Claims":
        """Undo `tensors`, whatever the width of the stored indices."""
        wide = {
            name: one if one.is_floating_point() else one.long() for name, one in stored.items()
        }
        return cls(texts, clients, **wide)

    def table(self) -> tuple[Tensor, Tensor]:
        """Return the labels and the confidences as [texts, clients]."""
        shape, said = (len(self.texts), len(self.clients)), (self.rows, self.speakers)
        labels = torch.full(shape, SILENT).index_put_(said, self.labels)
        return labels, torch.zeros(shape).index_put_(said, self.confidences)

    def tensors(self) -> dict[str, Tensor]:
        """Return the tensors by name."""
        return {name: getattr(self, name) for name in _PER_CLAIM}

    def merged(self, newer: "Claims") -> "Claims":
        """Lay `newer` over these claims. Hearing the same thing twice changes nothing.

        Texts keep their rows, and new ones follow in their own order. Claims are sorted by text.
        """
        texts = list(dict.fromkeys([*self.texts, *newer.texts]))
        clients = sorted({*self.clients, *newer.clients})
        is_outdated = (
            _is_among(self.texts, newer.texts)[self.rows]
            & _is_among(self.clients, newer.clients)[self.speakers]
        )
        parts = [
            claims._without_repeats()._renumbered(texts, clients).tensors()
            for claims in (self._where(~is_outdated), newer)
        ]
        both = Claims(texts, clients, *(torch.cat([one[n] for one in parts]) for n in _PER_CLAIM))
        return both._where((both.rows * len(clients) + both.speakers).argsort())

    def without(self, clients: Collection[str]) -> "Claims":
        """Return the claims of everybody else."""
        others = self._where(~_is_among(self.clients, clients)[self.speakers])
        return others._renumbered(self.texts, [one for one in self.clients if one not in clients])

    def muting(self, muted: Mapping[str, Sequence[int]]) -> "Claims":
        """Return the claims without those in which some clients gave certain labels."""
        is_muted = torch.zeros(len(self.rows), dtype=torch.bool)
        for speaker, client in enumerate(self.clients):
            if indices := muted.get(client):
                is_muted |= (self.speakers == speaker) & torch.isin(
                    self.labels, torch.tensor(indices)
                )
        return self._where(~is_muted)

    def relabelled(self, new_indices: Sequence[int]) -> "Claims":
        """Return the claims under another numbering of the labels, without those now `SILENT`."""
        labels = torch.tensor(new_indices)[self.labels]
        return replace(self, labels=labels)._where(labels != SILENT)

    def about(self, texts: list[str]) -> "Claims":
        """Return the claims about these of the texts, with no trace of the others."""
        return self._where(_is_among(self.texts, texts)[self.rows])._renumbered(texts, self.clients)

    def _where(self, chosen: Tensor) -> "Claims":
        return Claims(self.texts, self.clients, *(one[chosen] for one in self.tensors().values()))

    def _without_repeats(self) -> "Claims":
        """Keep only the claims about a text's last row, if the public set has the text twice."""
        return self._where(self.rows == _positions(self.texts, self.texts)[self.rows])

    def _renumbered(self, texts: list[str], clients: list[str]) -> "Claims":
        rows = self.rows if texts is self.texts else _positions(self.texts, texts)[self.rows]
        speakers = _positions(self.clients, clients)[self.speakers]
        return replace(self, texts=texts, clients=clients, rows=rows, speakers=speakers)


def _positions(names: Sequence[str], among: Collection[str]) -> Tensor:
    """Return where each name last stands among the others, or -1."""
    position_of = {name: at for at, name in enumerate(among)}
    return torch.tensor([position_of.get(name, -1) for name in names], dtype=torch.long)


def _is_among(names: Sequence[str], among: Collection[str]) -> Tensor:
    return _positions(names, among) >= 0
