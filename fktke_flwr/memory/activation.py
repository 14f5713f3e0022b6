"""Activation: which trace, if any, a new text recalls."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fktke_flwr.editing.editor import Editor
from fktke_flwr.memory import evidence
from fktke_flwr.memory.contents import SAME_TEXT_COSINE, Memory
from fktke_flwr.memory.traces import Trace, consolidate
from fktke_flwr.memory.typicality import Typicality

_HAIR = 1e-4


@dataclass(frozen=True)
class Recall:
    """What the memory makes of one text."""

    probabilities: Tensor | None = None
    """The memory's own estimate for each label, where it has one."""
    trace: Trace | None = None
    """The trace to inject, or none where the model is to be left alone."""
    key: Tensor | None = None
    similarity: float | None = None


class Activation:
    """A memory's traces, keyed and ready to be recalled."""

    @torch.no_grad()
    def __init__(self, memory: Memory, coefficients: Tensor, editor: Editor):
        located = consolidate(memory)
        self.memory, self.traces = memory, [trace for _, trace in located]
        self._editor, self._coefficients = editor, coefficients
        self._remembered = evidence.all_embeddings(memory)
        self.typicality = Typicality(self._remembered)

        index_of = {label: index for index, label in enumerate(memory.labels)}
        embeddings = self._remembered[[row for row, _ in located]]
        self._labels = torch.tensor([index_of[t.label] for t in self.traces], dtype=torch.long)
        self._keys = editor.keys(embeddings, self._labels)
        self._from_peers = torch.tensor([bool(trace.peers) for trace in self.traces])
        self._has_traces = self._labels.bincount(minlength=len(memory.labels)) > 0
        self._corrections = [at for at, t in enumerate(self.traces) if t.origin == "correction"]
        self._corrected = embeddings[self._corrections]

        strengths = torch.tensor([trace.strength for trace in self.traces])
        resonances = torch.tensor([trace.resonance for trace in self.traces])
        rule = memory.rule
        self._rest = rule.lambda_strength * strengths + rule.lambda_resonance * resonances.log1p()

    @torch.no_grad()
    def recall(self, embeddings: Tensor, own_labels: Tensor) -> list[Recall]:
        """Activate the memory for texts, given the task model's own answers to them."""
        if not self.traces:
            return [Recall()] * len(embeddings)
        similarities = self._editor.queries(embeddings) @ self._keys.T
        potentials = self.memory.rule.lambda_similarity * similarities + self._rest  # Equation 4.
        if self.memory.rule.as_printed:
            chosen, estimates = potentials.argmax(dim=1), None  # Equation 5.
        else:
            chosen, estimates = self._pool(embeddings, potentials, own_labels)
        self._apply_corrections(embeddings, chosen, estimates)

        recalls = []
        for text, at in enumerate(chosen.tolist()):
            estimate = None if estimates is None else estimates[text]
            trace = self.traces[at]
            is_unasked = trace.origin != "correction" and not self.memory.rule.takes(trace.label)
            if is_unasked or (estimate is not None and self._labels[at] == own_labels[text]):
                recalls.append(Recall(estimate))
            else:
                similarity = similarities[text, at].item()
                recalls.append(Recall(estimate, trace, self._keys[at], similarity))
        return recalls

    def _pool(
        self, embeddings: Tensor, potentials: Tensor, own_labels: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Let all traces name a label, then choose the most active trace that bears it."""
        weighed = evidence.weigh(embeddings, self._remembered, self._coefficients)
        if margin := self.memory.restraint.margin:
            # The own answer wins by a hair, so the printed confidence shows the doubt.
            held_back = evidence.lead(weighed, own_labels) <= margin
            weighed[held_back, own_labels[held_back]] = weighed[held_back].amax(dim=1) + _HAIR
        named = weighed.masked_fill(~self._has_traces, -torch.inf).argmax(dim=1)
        bearing = self._labels == named[:, None]
        # A peer's trace can be shown and taken back, so it goes before the client's own.
        borrowed = bearing & self._from_peers
        eligible = torch.where(borrowed.any(dim=1, keepdim=True), borrowed, bearing)
        chosen = potentials.masked_fill(~eligible, -torch.inf).argmax(dim=1)
        return chosen, evidence.probabilities(weighed)

    def _apply_corrections(
        self, embeddings: Tensor, chosen: Tensor, estimates: Tensor | None
    ) -> None:
        """Make a corrected text recall its correction, whatever the peers say."""
        for text, correction in (embeddings @ self._corrected.T > SAME_TEXT_COSINE).nonzero():
            chosen[text] = self._corrections[correction]
            if estimates is not None:
                estimates[text] = 0
                estimates[text, self._labels[chosen[text]]] = 1
