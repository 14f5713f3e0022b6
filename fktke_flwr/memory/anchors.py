"""Labelled texts that come from the client itself, and so need no peer's word."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from fktke_flwr.files import digest

Origin = Literal["public", "example", "description", "correction"]

_ID_LENGTH = 12
_FOLDS = 5
_EXAMPLE_STAND_IN = "(an own example)"


def trace_id(origin: Origin, text: str, label: str) -> str:
    """Return the name of a trace, which stays the same from run to run."""
    return digest(origin, text, label)[:_ID_LENGTH]


@dataclass(frozen=True)
class Anchor:
    """One such text. Of an own example, the embedding is kept and the text is not."""

    id: str
    origin: Origin
    text: str
    label: str
    held_out_answer: str | None = None
    """For an own example, the task model's answer had it been trained without the fold."""

    @property
    def fold(self) -> int:
        """Which part of the examples it is held out with. Copies of a text stay together."""
        return int(self.id, 16) % _FOLDS


@dataclass(frozen=True)
class Anchors:
    """Anchors, and a row of `embeddings` for each."""

    items: list[Anchor]
    embeddings: Tensor

    @classmethod
    def of(
        cls, origin: Origin, texts: Sequence[str], labels: Sequence[str], embeddings: Tensor
    ) -> "Anchors":
        """Make an anchor of each labelled text."""
        shown = [_EXAMPLE_STAND_IN] * len(texts) if origin == "example" else texts
        items = [
            Anchor(trace_id(origin, text, label), origin, stored, label)
            for text, stored, label in zip(texts, shown, labels, strict=True)
        ]
        return cls(items, embeddings)

    def __add__(self, other: "Anchors") -> "Anchors":
        return Anchors(self.items + other.items, torch.cat([self.embeddings, other.embeddings]))

    def where(self, keep: Callable[[Anchor], bool]) -> "Anchors":
        """Return the anchors that `keep` accepts."""
        rows = [row for row, anchor in enumerate(self.items) if keep(anchor)]
        return Anchors([self.items[row] for row in rows], self.embeddings[rows])

    def answered(self, answers: Sequence[str]) -> "Anchors":
        """Return the anchors, each with its held-out answer."""
        pairs = zip(self.items, answers, strict=True)
        return replace(self, items=[replace(one, held_out_answer=said) for one, said in pairs])
