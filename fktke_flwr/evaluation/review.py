"""Choose the texts that are most worth a person's look, and read the filled table back."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from fktke_flwr.data.columns import Request, unguarded
from fktke_flwr.data.examples import SPREADSHEET_ERRORS, Examples, Layout, correction_key
from fktke_flwr.data.tables import has_columns
from fktke_flwr.errors import FktkeError, refuse
from fktke_flwr.memory.explanations import Explanation
from fktke_flwr.predictors.base import Predictor

COLUMNS = ("text", "label", "confidence", "correct_label")

# If a retyped header were missed, the client's own guesses would be taken for the truth.
_SPELLINGS = [
    f"{word}{sign}label" for word in ("correct", "corrected") for sign in ("_", " ", "-", "")
]
_CANDIDATES_FOR_EACH = 5
_TWIN_COSINE = 0.7  # Below this, one text's correction hardly reaches the other.


def worth_a_look(
    predictor: Predictor, texts: Sequence[str], count: int
) -> list[tuple[str, Explanation]]:
    """Return texts on which the two likeliest labels are close, and which are unlike each other."""
    traces = predictor.traces() if predictor.has_memory else []
    corrected = {correction_key(one.text) for one in traces if one.origin == "correction"}
    by_key = {
        correction_key(text): text
        for text in texts
        if SPREADSHEET_ERRORS.isdisjoint(text.splitlines())
    }
    fresh = [text for key, text in by_key.items() if key not in corrected]
    if not fresh:
        return []
    answers = predictor.explain(fresh)
    doubts = torch.tensor([_doubt(one) for one in answers])
    rows = doubts.argsort(descending=True, stable=True)[: _CANDIDATES_FOR_EACH * count].tolist()
    features, doubts = predictor.features([fresh[at] for at in rows]), doubts[rows]
    novelty, chosen = torch.ones(len(rows)), []
    for _ in range(min(count, len(rows))):
        chosen.append(best := int((doubts * novelty).argmax()))
        distances = (1 - features @ features[best]) / (1 - _TWIN_COSINE)
        novelty = novelty.minimum(distances.clamp(min=1e-6))
        doubts[best] = -1
    return [(fresh[rows[at]], answers[rows[at]]) for at in chosen]


def read_reviewed(table: str | Path, layout: Layout) -> tuple[Examples, str]:
    """Return a table's labelled rows, and the column that their labels are from.

    Unless the layout names one, that is the filled cells of `correct_label`, or else `label`.
    """
    spellings = () if layout.label_column else _SPELLINGS
    found = (
        one
        for one in spellings
        if Path(table).is_file() and has_columns(table, Request([one], layout.encoding))
    )
    reviewed = next(found, None)
    layout = replace(layout, label_column=(column := reviewed or layout.label_column or "label"))
    if reviewed and has_columns(table, Request(COLUMNS[:1], layout.encoding)):
        layout = replace(layout, text_column=COLUMNS[0])
    examples, faults = layout.scan(table, part="test", skip_unlabelled=bool(reviewed))
    if reviewed and faults and faults[0].endswith("no rows"):
        raise FktkeError(f"{table}: every {column} is empty; fill some in")
    refuse(faults)
    texts, labels = ([*map(unguarded, cells)] for cells in (examples.texts, examples.labels))
    return replace(examples, texts=texts, labels=labels), column


def _doubt(answer: Explanation) -> float:
    second, first = np.sort(answer.probabilities)[-2:]
    return float(1 - (first - second))
