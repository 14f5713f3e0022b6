"""An answer as the named fields that `predict` prints and `serve` returns."""

from fktke_flwr.predictor import Explanation

ANSWER_FIELDS = ("label", "confidence")
EXPLANATION_FIELDS = (
    "own_label",
    "recalled_label",
    "source_text",
    "peers",
    "similarity",
    "strength",
    "resonance",
)


def answer_fields(answer: Explanation, abstain: float = 0) -> dict[str, object]:
    """Return the fields that have a value. Those about a trace do only if one was injected.

    A text whose typicality is below `abstain` gets no answer.
    """
    if answer.typicality is not None and answer.typicality < abstain:
        return {"own_label": answer.own_label}
    fields = {"label": answer.label, "confidence": answer.confidence, "own_label": answer.own_label}
    if answer.trace is None:
        return fields
    return fields | {
        "recalled_label": answer.trace.label,
        "source_text": answer.trace.text,
        "peers": list(answer.trace.peers),
        "similarity": answer.similarity,
        "strength": answer.trace.strength,
        "resonance": answer.trace.resonance,
    }
