"""An answer as the named fields that `predict` prints and `serve` returns."""

import re
from dataclasses import dataclass
from functools import cached_property

from fktke_flwr.data.columns import Row as TableRow
from fktke_flwr.data.images import ImageRow
from fktke_flwr.errors import FktkeError
from fktke_flwr.predictors.base import Explanation, Predictor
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
    min_confidence: float = 0
    shared_labels: bool = False
    top: int = 1
    explain: bool = False
    kept: tuple[str, ...] = ()
    """The columns of the input that are carried through."""
    device: Device = "auto"
    precision: Precision = "auto"

    @property
    def fields(self) -> list[str]:
        """The names of an answer's fields."""
        ranks = [f"{name}_{rank}" for rank in range(2, self.top + 1) for name in ANSWER_FIELDS]
        return [*ANSWER_FIELDS, *ranks, *(EXPLANATION_FIELDS if self.explain else ())]

    def columns(self) -> list[str]:
        """Return the columns of the output."""
        return [*self._given_as[1:], "text", *self.fields]

    def require_offered(self, predictor: Predictor) -> None:
        """Refuse the choices that a classifier cannot honour."""
        predictor.require_choices(self.abstain, self.min_confidence, memory=self.memory)
        if self.explain and predictor.is_export:
            raise FktkeError("explain needs the client's folder, as an export has no traces")
        if self.top > len(predictor.labels):
            raise FktkeError(f"top={self.top} is more than the {len(predictor.labels)} labels")

    def rows(self, predictor: Predictor, batch: Batch) -> list[Row]:
        """Return a row for each text or image. An empty text's row has no answer."""
        given, labels = list(map(self._given, batch)), predictor.labels
        inputs = [content for _, content in given if content]
        answers = iter(predictor.explain(inputs, memory=self.memory))
        return [row | self.of(next(answers), labels) if content else row for row, content in given]

    def _given(self, item: TableRow | ImageRow) -> tuple[Row, str | bytes]:
        if isinstance(item, ImageRow):
            name = item.path or f"image {item.number}"
            return {"text": name}, item.file
        text = item.cells[0]
        return dict(zip(self._given_as, item.cells, strict=True)), text if text.strip() else ""

    def of(self, answer: Explanation, labels: list[str]) -> Row:
        """Return the fields that have a value. A text that is for a person gets no label."""
        fields: Row = {"own_label": answer.own_label}
        if not answer.is_sure(self.abstain, self.min_confidence):
            return fields
        fields |= {"label": answer.label, "confidence": answer.confidence}
        others = answer.ranking(labels)[1 : self.top] if self.top > 1 else []
        for rank, (label, confidence) in enumerate(others, start=2):
            fields |= {f"label_{rank}": label, f"confidence_{rank}": confidence}
        if not self.explain or answer.trace is None or answer.evidence is None:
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

    @cached_property
    def _given_as(self) -> list[str]:
        """The output's names for the input's columns. A kept one may not take that of another."""
        names, own = ["text"], {"text", *ANSWER_FIELDS, *EXPLANATION_FIELDS}
        for column in self.kept:
            name = column
            if name in own or re.fullmatch(r"(label|confidence)_\d+", name):
                while name == column or name in (*self.kept, *names):
                    name = f"input_{name}"
            names.append(name)
        return names
