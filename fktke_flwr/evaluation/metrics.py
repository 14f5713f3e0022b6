"""A client's scores on a test set. docs/results.md defines each."""

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

Scores = dict[str, float | None]

OWN_CLASS_EXAMPLES = 5
_CALIBRATION_BINS = 15


class Outcome(NamedTuple):
    """What happened to one test row."""

    truth: str
    before: str
    after: str
    confidence: float
    recalled: str | None
    """The label of the injected trace, if there was one."""


def score(outcomes: Sequence[Outcome], local_labels: Iterable[str]) -> Scores:
    """Return the metrics. One that has no row to be measured on is `None`."""
    own = {label for label, count in Counter(local_labels).items() if count >= OWN_CLASS_EXAMPLES}
    own_rows = [row for row in outcomes if row.truth in own]
    gains = _gains_by_class(outcomes)
    return {
        "accuracy_before": mean(row.before == row.truth for row in outcomes),
        "accuracy_after": mean(row.after == row.truth for row in outcomes),
        "own_accuracy_before": mean(row.before == row.truth for row in own_rows),
        "own_accuracy_after": mean(row.after == row.truth for row in own_rows),
        "query_gain": mean(gain for label, gain in gains.items() if label not in own),
        "forgetting": mean(max(0, -gain) for label, gain in gains.items() if label in own),
        "edit_rate": mean(row.recalled is not None for row in outcomes),
        "edit_success": mean(row.after == row.recalled for row in outcomes if row.recalled),
        "calibration_error": _calibration_error(outcomes),
    }


def mean(values: Iterable[float | None]) -> float | None:
    """Return the mean of the values that exist."""
    present = [value for value in values if value is not None]
    return fmean(present) if present else None


def _gains_by_class(outcomes: Sequence[Outcome]) -> dict[str, float]:
    changes: dict[str, list[int]] = {}
    for row in outcomes:
        change = (row.after == row.truth) - (row.before == row.truth)
        changes.setdefault(row.truth, []).append(change)
    return {label: fmean(rows) for label, rows in changes.items()}


def _calibration_error(outcomes: Sequence[Outcome]) -> float | None:
    """Return the expected gap between confidence and accuracy, over bins of equal width."""
    gaps = [0.0] * _CALIBRATION_BINS
    for row in outcomes:
        at = min(int(row.confidence * _CALIBRATION_BINS), _CALIBRATION_BINS - 1)
        gaps[at] += row.confidence - (row.after == row.truth)
    return sum(map(abs, gaps)) / len(outcomes) if outcomes else None
