"""Anchors are the labelled texts that come from the client itself, and the names of traces."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from fktke_flwr.files import digest

Origin = Literal["public", "centre", "example", "description", "correction"]
SAME_TEXT_COSINE = 0.9995

_ID_LENGTH = 12
_EXAMPLE_STAND_IN = "(an own example)"


def trace_id(origin: Origin, text: str, label: str) -> str:
    """Return the name of a trace, which stays the same from run to run."""
    return digest(origin, text, label)[:_ID_LENGTH]


@dataclass(frozen=True)
class Anchor:
    """A labelled text from the client itself. An own example keeps its embedding, not its text."""

    id: str
    origin: Origin
    text: str
    label: str
    held_out_answer: str | None = None
    """For an own example, the task model's answer had it been trained without the fold."""
    own_name: str | None = None
    """For a correction, the client's own name that the operator gave for the label."""
    fold: int = 0
    """For an own example, the fold with which it is held out. Near-copies share theirs."""

    @classmethod
    def correction(cls, text: str, label: str, own_name: str | None = None) -> "Anchor":
        """Return an operator's word that `text` has `label`."""
        return cls(trace_id("correction", text, label), "correction", text, label, None, own_name)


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
