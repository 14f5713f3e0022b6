"""An answer as the named fields that `predict` prints and `serve` returns."""

from dataclasses import dataclass

from fktke_flwr.data.images import ImageRow
from fktke_flwr.predictor import Explanation, Predictor

Row = dict[str, object]
Batch = list[str] | list[ImageRow]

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

    def rows(self, predictor: Predictor, batch: Batch) -> list[Row]:
        """Return a row for each text or image. An empty text's row has no answer."""
        named = list(map(_named, batch))
        inputs = [content for _, content in named if content]
        answers = iter(predictor.explain(inputs, memory=self.memory))
        return [
            {"text": name, **(answer_fields(next(answers), self.abstain) if content else {})}
            for name, content in named
        ]


def answer_fields(answer: Explanation, abstain: float = 0) -> Row:
    """Return the fields that have a value. Those about a trace do only if one was injected.

    A text whose typicality is below `abstain` gets no answer.
    """
    if answer.typicality is not None and answer.typicality < abstain:
        return {"own_label": answer.own_label}
    fields = {"label": answer.label, "confidence": answer.confidence, "own_label": answer.own_label}
    if answer.trace is None or answer.evidence is None:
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


def _named(item: str | ImageRow) -> tuple[str, str | bytes]:
    if isinstance(item, str):
        return item, item if item.strip() else ""
    return item.path or f"image {item.number}", item.file
