"""An answer as the named fields that `predict` prints and `serve` returns."""

import re
from dataclasses import dataclass
from functools import cached_property

from fktke_flwr.data.columns import Row as TableRow
from fktke_flwr.data.images import ImageRow
from fktke_flwr.memory.explanations import Explanation
from fktke_flwr.predictors.base import Predictor
from fktke_flwr.settings import Device, Precision

Row = dict[str, object]
Batch = list[TableRow] | list[ImageRow]

ANSWER_FIELDS = ("label", "confidence")
EXPLANATION_FIELDS = (
    "own_label",
    "recalled_label",
    "source_text",
    "peers",
    "similarity",
    "strength",
    "resonance",
    "evidence_text",
    "evidence_peers",
)


@dataclass(frozen=True)
class AnswerOptions:
    """How the rows of a table are to be answered."""

    memory: bool = True
    prompts: bool = True
    abstain: float = 0
    shared_labels: bool = False
    top: int = 1
    explain: bool = False
    kept: tuple[str, ...] = ()
    """The columns of the input that are carried through."""
    device: Device = "auto"
    precision: Precision = "auto"

    def columns(self) -> list[str]:
        """Return the columns of the output. A kept one may not take the name of another."""
        ranks = [f"{name}_{rank}" for rank in range(2, self.top + 1) for name in ANSWER_FIELDS]
        own = ["text", *ANSWER_FIELDS, *ranks, *(EXPLANATION_FIELDS if self.explain else ())]
        return [*map(self._kept_as, self.kept), *own]

    def rows(self, predictor: Predictor, batch: Batch) -> list[Row]:
        """Return a row for each text or image. An empty text's row has no answer."""
        given, labels = list(map(self._given, batch)), predictor.labels
        inputs = [content for _, content in given if content]
        answers = iter(predictor.explain(inputs, memory=self.memory))
        return [
            row | self._fields(next(answers), labels) if content else row for row, content in given
        ]

    def _given(self, item: TableRow | ImageRow) -> tuple[Row, str | bytes]:
        if isinstance(item, ImageRow):
            name = item.path or f"image {item.number}"
            return {"text": name}, item.file
        text = item.cells[0]
        return dict(zip(self._given_as, item.cells, strict=True)), text if text.strip() else ""

    @cached_property
    def _given_as(self) -> list[str]:
        return ["text", *map(self._kept_as, self.kept)]

    def _fields(self, answer: Explanation, labels: list[str]) -> Row:
        fields = answer_fields(answer, self.abstain, explain=self.explain)
        if "label" in fields and self.top > 1:
            for rank, (label, confidence) in enumerate(
                answer.ranking(labels)[1 : self.top], start=2
            ):
                fields |= {f"label_{rank}": label, f"confidence_{rank}": confidence}
        return fields

    @staticmethod
    def _kept_as(column: str) -> str:
        is_taken = column in ("text", *ANSWER_FIELDS, *EXPLANATION_FIELDS)
        return (
            f"input_{column}"
            if is_taken or re.fullmatch(r"(label|confidence)_\d+", column)
            else column
        )


def answer_fields(answer: Explanation, abstain: float = 0, *, explain: bool = True) -> Row:
    """Return the fields that have a value. Those about a trace do only if one was injected.

    A text whose typicality is below `abstain` gets no answer.
    """
    if answer.typicality is not None and answer.typicality < abstain:
        return {"own_label": answer.own_label}
    fields = {"label": answer.label, "confidence": answer.confidence, "own_label": answer.own_label}
    if not explain or answer.trace is None or answer.evidence is None:
        return fields
    return fields | {
        "recalled_label": answer.trace.label,
        "source_text": answer.trace.text,
        "peers": list(answer.trace.peers),
        "similarity": answer.similarity,
        "strength": answer.trace.strength,
        "resonance": answer.trace.resonance,
        "evidence_text": answer.evidence.text,
        "evidence_peers": list(answer.evidence.peers),
    }
