"""Activation finds the trace, if any, that a new text recalls. Nothing here waits for the GPU."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from fktke_flwr.editing.editor import Editor
from fktke_flwr.memory.anchors import SAME_TEXT_COSINE
from fktke_flwr.memory.fitting import FittedMemory
from fktke_flwr.memory.traces import consolidate, remembered
from fktke_flwr.method.kernel_ridge import kernel_
from fktke_flwr.texts.passages import Reading

NO_TRACE = -1

_CENTRES_HANDICAP = 0.7  # A like public text is the better one to show: a person can read it.
_CELLS_AT_ONCE = {"cpu": 2**20}  # So many of [texts, traces] fit in a core's cache.
_CELLS_ON_A_GPU = 2**26
_FEWEST_AT_ONCE = 128
_NEIGHBOURS = 3
_MOST_REFERENCES = 1000


class Recalls(NamedTuple):
    """What the memory makes of some texts, with a row for each."""

    traces: Tensor
    """The index of the trace to inject, or `NO_TRACE` where the model is to be left alone."""
    labels: Tensor
    """That trace's label, or `NO_TRACE`."""
    similarities: Tensor
    weightiest: Tensor
    """The index of the trace that spoke most for the injected label."""
    probabilities: Tensor
    """The memory's own estimate, [texts, labels]. Without an estimate, a row is all 0."""
    nearness: Tensor
    typicalities: Tensor
    corrected: Tensor
    """The index among the `corrections` of that of this very text, or `NO_TRACE`."""


class Activation:
    """A memory's traces, keyed and ready to be recalled on the editor's device."""

    @torch.no_grad()
    def __init__(self, fitted: FittedMemory, editor: Editor):
        memory, located, device = fitted.memory, consolidate(fitted), editor.codes.device
        config, traces = memory.config, [trace for _, trace in located]
        self.memory, self.traces, self._editor = memory, traces, editor
        self._remembered = remembered(fitted).to(device)
        self._classifier = fitted.learnt and fitted.learnt.classifier.to(device)
        self.corrections = memory.changes.corrections.where(lambda one: one.label in memory.labels)
        self._index = cache(
            lambda reading: reading.index_of(
                (one.text, at) for at, one in enumerate(self.corrections.items)
            )
        )
        # The paper's method has no classifier, and ranks a text among the remembered ones.
        self._typicality = Typicality(self._remembered[: 0 if self._classifier else None])

        def column(values: list[int] | list[bool] | list[float], kind: torch.dtype) -> Tensor:
            return torch.tensor(values, dtype=kind, device=device)

        index_of = {label: index for index, label in enumerate(memory.labels)}
        rows = column([row for row, _ in located], torch.long)
        self.labels = column([index_of[trace.label] for trace in traces], torch.long)
        self.keys = editor.keys(self._remembered[rows], self.labels)

        self._rows, self._beliefs = rows, column([trace.belief for trace in traces], torch.float)
        borne, borrowed = {t.label for t in traces}, {t.label for t in traces if t.peers}
        self._has_traces = column([label in borne for label in memory.labels], torch.bool)
        # A peer's trace can be shown and taken back, so it goes before the client's own.
        is_eligible = [bool(trace.peers) or trace.label not in borrowed for trace in traces]
        self._eligible_labels = self.labels.where(column(is_eligible, torch.bool), -1)
        is_wanted = [trace.origin == "correction" or config.takes(trace.label) for trace in traces]
        self._is_wanted = column(is_wanted, torch.bool)
        a_trace_of = {trace.label: at for at, trace in enumerate(traces)}
        self._a_trace_of = column([a_trace_of.get(one, 0) for one in memory.labels], torch.long)
        corrections = [at for at, trace in enumerate(traces) if trace.origin == "correction"]
        self._corrections = column(corrections, torch.long)

        strengths = column([trace.strength for trace in traces], torch.float)
        resonances = column([trace.resonance for trace in traces], torch.float)
        self._priors = config.lambda_strength * strengths
        self._priors += config.lambda_resonance * resonances.log1p()
        if self._classifier:
            is_centre = column([trace.origin == "centre" for trace in traces], torch.bool)
            self._priors -= _CENTRES_HANDICAP * is_centre

    def corrections_of(self, texts: Sequence[str], reading: Reading) -> list[int]:
        """Return the index of each text's own correction, or `NO_TRACE`."""
        index = self._index(reading)
        return [reading.correction_of(text, index) for text in texts]

    @torch.no_grad()
    def recall(
        self, embeddings: Tensor, own_labels: Tensor, defended: Tensor, corrected: Tensor
    ) -> Recalls:
        """Activate the memory for texts, given the task model's own answers to them.

        The margin defends the labels `defended`, which differ where a sentence stands for a text.
        """
        cells = _CELLS_AT_ONCE.get(embeddings.device.type, _CELLS_ON_A_GPU)
        count = max(_FEWEST_AT_ONCE, cells // max(1, len(self.traces)))
        rows = (one.split(count) for one in (embeddings, own_labels, defended, corrected))
        return Recalls(*map(torch.cat, zip(*map(self.recall_at_once, *rows), strict=True)))

    def recall_at_once(
        self,
        embeddings: Tensor,
        own_labels: Tensor,
        defended: Tensor,
        corrected: Tensor,
        *,
        any_trace: bool = False,
    ) -> Recalls:
        """Do what `recall` does in one step. With `any_trace`, only the labels have to be right."""
        config, label_count = self.memory.config, len(self.memory.labels)
        cosines = embeddings @ self._remembered.T
        if self._classifier and self.traces:
            estimates, nearness, typicalities = self._classifier.estimates(
                embeddings, defended, self._has_traces
            )
        else:
            estimates = embeddings.new_zeros(embeddings.shape[0], label_count)
            nearness = _nearness(cosines)
            typicalities = self._typicality.of(nearness)
        if not self.traces:
            none = torch.full_like(own_labels, NO_TRACE)
            return Recalls(none, none, 0 * nearness, none, estimates, nearness, typicalities, none)

        similarities = self._editor.search_vectors(embeddings) @ self.keys.T
        potentials = self._priors.add(similarities, alpha=config.lambda_similarity)  # Equation 4.
        if self._classifier:
            named = estimates.argmax(dim=1)
            is_barred = self._eligible_labels != named[:, None]
            chosen = potentials.masked_fill_(is_barred, -torch.inf).max(dim=1).indices
            sways = kernel_(cosines[:, self._rows]) * self._beliefs
            weightiest = sways.masked_fill_(is_barred, -1).max(dim=1).indices
            if any_trace and not config.query:
                chosen = self._a_trace_of[named]
        else:
            chosen = weightiest = potentials.max(dim=1).indices  # Equation 5.

        if len(self._corrections):  # A corrected text recalls its correction, whatever peers say.
            is_corrected = corrected != NO_TRACE
            chosen = self._corrections[corrected].where(is_corrected, chosen)
            weightiest = chosen.where(is_corrected, weightiest)
            if self._classifier:
                certain = one_hot(self.labels[chosen], label_count)
                estimates = torch.where(is_corrected[:, None], certain, estimates)
                typicalities = typicalities.masked_fill(is_corrected, 1)

        fires = self._is_wanted[chosen] & ((self.labels[chosen] != own_labels) | config.as_printed)
        similarity = similarities.gather(1, chosen[:, None])[:, 0]
        injected = chosen.where(fires, NO_TRACE), self.labels[chosen].where(fires, NO_TRACE)
        return Recalls(
            *injected, similarity, weightiest, estimates, nearness, typicalities, corrected
        )


class Typicality:
    """A scale that ranks a text's nearness to the memory among the remembered texts' own."""

    def __init__(self, remembered: Tensor):
        cosines = remembered[:: 1 + len(remembered) // _MOST_REFERENCES] @ remembered.T
        self._references = _nearness(cosines.masked_fill_(cosines > SAME_TEXT_COSINE, 0)).msort()

    def of(self, nearness: Tensor) -> Tensor:
        """Return the share of the remembered texts that are more isolated than each new one."""
        ranks = (self._references < nearness[:, None]).sum(dim=1)  # ONNX has no binary search.
        return ranks / max(1, len(self._references))


def _nearness(cosines: Tensor) -> Tensor:
    return cosines.topk(min(_NEIGHBOURS, cosines.shape[1]), dim=1).values.sum(dim=1) / _NEIGHBOURS
