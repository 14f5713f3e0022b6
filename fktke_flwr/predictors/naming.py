"""Answers and traces as a user reads them, under the client's own names where it has any."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches

import torch

from fktke_flwr.data.labels import as_listed, canonical
from fktke_flwr.errors import FktkeError, name_some
from fktke_flwr.memory.activation import NO_TRACE, Activation
from fktke_flwr.memory.answering import Answers
from fktke_flwr.memory.fitting import FittedMemory
from fktke_flwr.memory.traces import Trace, search_traces
from fktke_flwr.models.own_names import NO_NAME, OwnNames
from fktke_flwr.predictors.base import Explanation


@dataclass(frozen=True)
class Naming:
    """The federation's labels, and the client's own names for them if those are to be used."""

    labels: Sequence[str]
    own: OwnNames | None
    former: Mapping[str, str] = field(default_factory=dict)
    """Today's label for each that the federation has renamed, and that a table may still have."""

    @property
    def names(self) -> list[str]:
        """Every answer that the client can give."""
        return list(self.own.names if self.own else self.labels)

    def spelt(self, given: str) -> str:
        """Return the answer that a user means, whatever its case, or else what was given."""
        meant = {**self.former, **{name: name for name in (*self.names, *self.labels)}}
        return meant.get(name := as_listed(canonical(given.strip()), meant), name)

    def resolve(self, given: str) -> tuple[str, str | None]:
        """Return the federation's label that a user means, and the own name if one was given."""
        name = self.spelt(given)
        if self.own and name in self.own.names:
            return self.labels[int(self.own.labels[self.own.names.index(name)])], name
        if name not in self.labels:
            nearest = name_some(get_close_matches(given, self.names, n=5, cutoff=0))
            raise FktkeError(f"there is no label {given!r}; the nearest are {nearest}")
        return name, None

    def traces(
        self, fitted: FittedMemory, words: str, label: str | None, peer: str | None
    ) -> list[Trace]:
        """Search a memory. A label with several own names keeps its own, except in a correction."""
        found = search_traces(
            fitted, words, None if label is None else self.resolve(label)[0], peer
        )
        if not self.own:
            return found
        only = {label: self.own.only_name(at) for at, label in enumerate(self.labels)}
        given = {one.id: one.own_name for one in fitted.memory.changes.corrections.items}
        return [replace(t, label=given.get(t.id) or only.get(t.label) or t.label) for t in found]

    def explanations(self, answers: Answers, activation: Activation | None) -> list[Explanation]:
        """Return an explanation for each row of the answers."""
        probabilities, own_answers = answers.probabilities.cpu(), answers.own_labels.cpu()
        if self.own:
            features, fixed = answers.features.cpu(), self._corrected_names(answers, activation)
            unfixed = self.own.shares(features, torch.full_like(fixed, NO_NAME))
            own_answers = self.own.best(unfixed, own_answers)
            probabilities = self.own.probabilities(self.own.shares(features, fixed), probabilities)
        names, recalls, count = self.names, answers.recalls, len(probabilities)
        confidences, named = probabilities.max(dim=1)
        traces = activation.traces if activation else []

        def explanation(row: int) -> Explanation:
            label, at = names[named_at[row]], injected[row]
            answer = label, sureness[row], names[own_at[row]]
            if at == NO_TRACE:
                return Explanation(*answer, None, None, typicalities[row], rows[row])
            trace, evidence = (self._shown(traces[one], label) for one in (at, weightiest[row]))
            return Explanation(
                *answer, trace, similarities[row], typicalities[row], rows[row], evidence
            )

        named_at, own_at, sureness = named.tolist(), own_answers.tolist(), confidences.tolist()
        injected = recalls.traces.tolist() if recalls else [NO_TRACE] * count
        similarities = recalls.similarities.tolist() if recalls else []
        weightiest = recalls.weightiest.tolist() if recalls else []
        typicalities = recalls.typicalities.tolist() if recalls else [None] * count
        rows = probabilities.numpy()
        return list(map(explanation, range(count)))

    def _shown(self, trace: Trace, answer: str) -> Trace:
        """Give an injected trace the own name that it led to."""
        if not self.own:
            return trace
        label = self.labels.index(trace.label)
        if self.own.labels[self.own.names.index(answer)] == label:
            return replace(trace, label=answer)
        return replace(trace, label=self.own.only_name(label) or trace.label)

    def _corrected_names(self, answers: Answers, activation: Activation | None) -> torch.Tensor:
        """Return the own name that an operator gave each text, or `NO_NAME`."""
        fixed = torch.full((len(answers.own_labels),), NO_NAME)
        if activation and (recalls := answers.recalls):
            for row, at in enumerate(recalls.corrected.tolist()):
                if (
                    at != NO_TRACE
                    and (name := activation.corrections.items[at].own_name) in self.names
                ):
                    fixed[row] = self.names.index(name)
        return fixed
