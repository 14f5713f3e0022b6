"""A client's scores on a test set. docs/formats.md defines each."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from fktke_flwr.data.queries import own_classes

Scores = dict[str, float | None]

_CALIBRATION_BINS = 15


class Outcome(NamedTuple):
    """What happened to one test row."""

    truth: str
    before: str
    after: str
    confidence: float
    recalled: str | None
    """The label of the injected trace, if there was one."""
    by_name: str | None = None
    """The label whose name is most like the text."""
    alone: str | None = None
    """The answer of the same client with no peers."""


def score(
    outcomes: Sequence[Outcome], local_labels: Iterable[str], query: Collection[str] = ()
) -> Scores:
    """Return the metrics. One that has no row to be measured on is `None`."""
    own = own_classes(local_labels)
    own_rows = [row for row in outcomes if row.truth in own]
    truths = [row.truth for row in outcomes]
    before = accuracy_by_class(truths, [row.before for row in outcomes])
    after = accuracy_by_class(truths, [row.after for row in outcomes])
    gains = {label: after[label] - before[label] for label in after}
    asked = query or [label for label in gains if label not in own]
    return {
        "accuracy_before": mean(row.before == row.truth for row in outcomes),
        "accuracy_after": mean(row.after == row.truth for row in outcomes),
        "accuracy_label_names": mean(row.by_name == row.truth for row in outcomes if row.by_name),
        "accuracy_without_peers": mean(row.alone == row.truth for row in outcomes if row.alone),
        "macro_f1_before": mean(f1_by_class(truths, [row.before for row in outcomes]).values()),
        "macro_f1_after": mean(f1_by_class(truths, [row.after for row in outcomes]).values()),
        "own_accuracy_before": mean(row.before == row.truth for row in own_rows),
        "own_accuracy_after": mean(row.after == row.truth for row in own_rows),
        "average_accuracy_before": average_accuracy(before, own, asked),
        "average_accuracy_after": average_accuracy(after, own, asked),
        "uniform_accuracy_before": mean(before.values()),
        "uniform_accuracy_after": mean(after.values()),
        "query_gain": mean(gain for label, gain in gains.items() if label in asked),
        "forgetting": mean(max(0, -gain) for label, gain in gains.items() if label in own),
        "edit_rate": mean(row.recalled is not None for row in outcomes),
        "edit_success": mean(row.after == row.recalled for row in outcomes if row.recalled),
        "calibration_error": calibration_error(
            [row.confidence for row in outcomes], [row.after == row.truth for row in outcomes]
        )
        if outcomes
        else None,
    }


def mean(values: Iterable[float | None]) -> float | None:
    """Return the mean of the values that exist."""
    present = [value for value in values if value is not None]
    return fmean(present) if present else None


def accuracy_by_class(truths: Iterable[str], answers: Iterable[str]) -> dict[str, float]:
    """Return the accuracy on each class that occurs."""
    hits: dict[str, list[bool]] = {}
    for truth, answer in zip(truths, answers, strict=True):
        hits.setdefault(truth, []).append(answer == truth)
    return {label: fmean(rows) for label, rows in hits.items()}


def f1_by_class(truths: Sequence[str], answers: Sequence[str]) -> dict[str, float]:
    """Return the F1 of each class that occurs, which counts its false alarms beside its misses."""
    hits = Counter(truth for truth, answer in zip(truths, answers, strict=True) if truth == answer)
    named = Counter(answers)
    return {label: 2 * hits[label] / (n + named[label]) for label, n in Counter(truths).items()}


def average_accuracy(
    by_class: Mapping[str, float], own: Mapping[str, int], query: Iterable[str]
) -> float | None:
    """Return QKT's measure: each query class weighs as much as all own classes together."""
    weights = {label: n / sum(own.values()) for label, n in own.items()} | dict.fromkeys(query, 1.0)
    tested = {label: weight for label, weight in weights.items() if label in by_class}
    return fmean([by_class[label] for label in tested], list(tested.values())) if tested else None


def calibration_error(confidences: Sequence[float], hits: Sequence[bool]) -> float:
    """Return the expected gap between confidence and accuracy, over bins of equal width."""
    gaps = [0.0] * _CALIBRATION_BINS
    for confidence, is_right in zip(confidences, hits, strict=True):
        at = min(int(confidence * _CALIBRATION_BINS), _CALIBRATION_BINS - 1)
        gaps[at] += confidence - is_right
    return sum(map(abs, gaps)) / len(hits)
