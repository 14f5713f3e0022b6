"""Choose the texts that are most worth a person's look, and read the filled table back."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from fktke_flwr.data.columns import Request, folded, unguarded
from fktke_flwr.data.examples import Examples, Layout
from fktke_flwr.data.tables import header_of
from fktke_flwr.errors import FktkeError, name_rows, name_some, refuse
from fktke_flwr.predictors.base import Explanation, Predictor
from fktke_flwr.texts.copies import correction_key

COLUMNS = ("text", "label", "confidence", "correct_label")

WRONG_LABEL_COLUMNS = ("row", "text", "label", "suggested_label", "correct_label")

_REVIEWED = re.compile("correct(ed)?_?label")
_OF_A_REVIEW = re.compile("^confidence$|^corr?ect|^(right|true|new|suggested|fixed|final).*label")
_CANDIDATES_FOR_EACH = 5
_TWIN_COSINE = 0.7  # Below this, one text's correction hardly reaches the other.


def worth_a_look(
    predictor: Predictor, texts: Sequence[str], count: int
) -> list[tuple[str, Explanation]]:
    """Return texts on which the two likeliest labels are close, and which are unlike each other."""
    traces = predictor.traces() if predictor.has_memory else []
    corrected = {correction_key(one.text) for one in traces if one.origin == "correction"}
    by_key = {correction_key(text): text for text in texts}
    fresh = [text for key, text in by_key.items() if key not in corrected]
    if not fresh:
        return []
    answers = predictor.explain(fresh)
    doubts = np.array([_doubt(one) for one in answers])
    rows = np.argsort(-doubts, kind="stable")[: _CANDIDATES_FOR_EACH * count].tolist()
    features, doubts = predictor.features([fresh[at] for at in rows]), doubts[rows]
    novelty, chosen = np.ones(len(rows)), []
    for _ in range(min(count, len(rows))):
        chosen.append(best := int((doubts * novelty).argmax()))
        distances = (1 - features @ features[best]) / (1 - _TWIN_COSINE)
        novelty = np.minimum(novelty, distances.clip(1e-6))
        doubts[best] = -1
    return [(fresh[rows[at]], answers[rows[at]]) for at in chosen]


def probably_wrong(predictor: Predictor, table: Examples, count: int) -> list[dict[str, object]]:
    """Return the rows of a client's own table whose label another leads by the most."""
    require_known(predictor, table)
    rivals = predictor.rival_labels(table.texts, table.labels)
    order = sorted(range(len(table)), key=lambda at: -rivals[at][0])[:count]
    rows = ((table.rows[at], table.texts[at], table.labels[at], rivals[at][1]) for at in order)
    return [dict(zip(WRONG_LABEL_COLUMNS, row, strict=False)) for row in rows]


def require_known(predictor: Predictor, table: Examples) -> None:
    """Refuse the labels that are neither the federation's nor the client's own names."""
    if strays := predictor.unknown(table.labels):
        rows = [row for row, one in zip(table.rows, table.labels, strict=True) if one in strays]
        raise FktkeError(
            f"there is no label {name_some(strays)}, in {name_rows(rows)}; the labels are"
            f" {name_some(predictor.labels)}"
        )


def read_reviewed(table: str | Path, layout: Layout) -> tuple[Examples, str]:
    """Return a table's labelled rows, and the column that their labels are from.

    Unless the layout names one, that is the filled cells of `correct_label`, or else `label`.
    """
    header = [] if layout.label_column else _header(table, layout)
    reviewed = next(filter(_REVIEWED.fullmatch, header), None)
    if not reviewed and (hints := list(filter(_OF_A_REVIEW.search, header))):
        raise FktkeError(
            f"{table} has {name_some(hints)} and no column correct_label, so its `label` may be the"
            " model's own guess; restore that header, or name the right column with --label-column"
        )
    layout = replace(layout, label_column=(column := reviewed or layout.label_column or "label"))
    if reviewed and "text" in header:
        layout = replace(layout, text_column="text")
    examples, faults = layout.scan(table, part="test", skip_unlabelled=bool(reviewed))
    if reviewed and faults and faults[0].endswith("no rows"):
        raise FktkeError(f"{table}: every {column} is empty; fill some in")
    refuse(faults)
    texts, labels = ([*map(unguarded, cells)] for cells in (examples.texts, examples.labels))
    return replace(examples, texts=texts, labels=labels), column


def _header(table: str | Path, layout: Layout) -> list[str]:
    """Find the header by the texts' column, which a review calls `text`. Images have none."""
    for column in ("text", layout.text_column.split(",")[0]):
        with suppress(FktkeError):
            return folded(header_of(table, Request([column], layout.encoding)))
    return []


def _doubt(answer: Explanation) -> float:
    second, first = np.sort(answer.probabilities)[-2:]
    return float(1 - (first - second))
