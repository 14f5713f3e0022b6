"""Choose the texts that are most worth a person's look, and read the filled table back."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from fktke_flwr.data.columns import Request, unguarded
from fktke_flwr.data.examples import Examples, Layout, copy_key
from fktke_flwr.data.tables import has_columns
from fktke_flwr.errors import FktkeError
from fktke_flwr.predictor import Explanation, Predictor

COLUMNS = ("text", "label", "confidence", "correct_label")

_CANDIDATES_FOR_EACH = 5
_TWIN_COSINE = 0.7  # Below this, one text's correction hardly reaches the other.


def worth_a_look(
    predictor: Predictor, texts: Sequence[str], count: int
) -> list[tuple[str, Explanation]]:
    """Return texts on which the two likeliest labels are close, and which are unlike each other."""
    traces = predictor.traces() if predictor.has_memory else []
    corrected = {copy_key(one.text) for one in traces if one.origin == "correction"}
    by_key = {copy_key(text): text for text in reversed(texts)}
    fresh = [text for key, text in reversed(by_key.items()) if key not in corrected]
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


def read_corrections(table: Path, layout: Layout) -> Examples:
    """Read the filled cells of `correct_label`, or in a table without that column, `label`."""
    is_review = has_columns(
        table, Request([*layout.text_column.split(","), COLUMNS[-1]], layout.encoding)
    )
    if is_review:
        layout = Layout(layout.text_column, COLUMNS[-1], encoding=layout.encoding)
    examples, faults = layout.scan(table, skip_unlabelled=is_review)
    if faults and is_review and not examples and faults[0].endswith("no rows"):
        raise FktkeError(f"{table}: every {COLUMNS[-1]} is empty, so there is nothing to correct")
    if faults:
        raise FktkeError("\n".join(faults))
    return Examples(
        [*map(unguarded, examples.texts)], [*map(unguarded, examples.labels)], examples.rows
    )


def _doubt(answer: Explanation) -> float:
    second, first = np.sort(answer.probabilities)[-2:]
    return float(1 - (first - second))
