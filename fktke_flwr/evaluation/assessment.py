"""How well a finished client does on a labelled table, with its memory and without."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from operator import eq
from statistics import fmean
from typing import NotRequired, TypedDict

from rich import box
from rich.table import Table
from rich.text import Text

from fktke_flwr.data.examples import Examples
from fktke_flwr.errors import FktkeError, name_some
from fktke_flwr.evaluation.metrics import calibration_error, f1_by_class, mean
from fktke_flwr.predictors.base import Predictor

_CONFUSIONS = 10
_SURELY = 1.645  # In deviations: 19 times in 20, the true accuracy lies above the bound.
_STEPS = 10_000  # A line has four digits, as a printed confidence has.
_BANDS = (0.9, 0.7, 0.5, 0.0)


class Totals(TypedDict):
    """The figures over all rows."""

    accuracy: float
    macro_f1: float


class ClassScores(TypedDict):
    """The figures of one class. One that is never the answer has no precision."""

    rows: int
    precision: float | None
    recall: float
    f1: float
    f1_without_memory: float


class Confusion(TypedDict):
    """How many rows of one label got another."""

    label: str
    answer: str
    rows: int


class Band(TypedDict):
    """The answers whose confidence is at least this, and below that of the band before."""

    least_confidence: float
    rows: int
    confidence: float
    accuracy: float


class Assessment(Totals):
    """What `fktke evaluate --format json` prints."""

    rows: int
    without_memory: Totals
    calibration_error: float
    calibration: list[Band]
    classes: dict[str, ClassScores]
    confusions: list[Confusion]
    min_confidence: NotRequired[float | None]
    """The line below which texts go to a person, or `None` if none reaches the target."""
    coverage: NotRequired[float]
    """The share of the rows that are answered."""
    accuracy_answered: NotRequired[float | None]


def assess(
    predictor: Predictor,
    examples: Examples,
    abstain: float = 0,
    min_confidence: float = 0,
    target: float | None = None,
) -> Assessment:
    """Score the predictor. A label that it cannot give is refused, as it may be a slip."""
    predictor.require_choices(abstain, min_confidence)
    if target is not None and (min_confidence or not 0 < target < 1):
        raise FktkeError("give --target-accuracy a share such as 0.95, and no --min-confidence")
    truths = predictor.spelt(examples.labels)
    if strays := sorted(set(truths) - set(predictor.labels)):
        raise FktkeError(
            f"{predictor.name} never answers {name_some(strays)}; its labels are"
            f" {name_some(predictor.labels)}. For the federation's labels, add --shared-labels"
        )
    explained = predictor.explain(examples.images or examples.texts)
    answers, alone = [one.label for one in explained], [one.own_label for one in explained]
    confidences, hits = [one.confidence for one in explained], list(map(eq, answers, truths))
    pairs, named = Counter(zip(truths, answers, strict=True)), Counter(answers)
    f1, f1_alone = f1_by_class(truths, answers), f1_by_class(truths, alone)
    mistakes = [(pair, rows) for pair, rows in pairs.most_common() if pair[0] != pair[1]]
    found = Assessment(
        rows=len(truths),
        accuracy=fmean(hits),
        macro_f1=fmean(f1.values()),
        without_memory=Totals(
            accuracy=fmean(map(eq, alone, truths)), macro_f1=fmean(f1_alone.values())
        ),
        calibration_error=calibration_error(confidences, hits),
        calibration=list(_bands(confidences, hits)),
        classes={
            label: ClassScores(
                rows=rows,
                precision=pairs[label, label] / named[label] if named[label] else None,
                recall=pairs[label, label] / rows,
                f1=f1[label],
                f1_without_memory=f1_alone[label],
            )
            for label, rows in sorted(Counter(truths).items())
        },
        confusions=[
            Confusion(label=label, answer=answer, rows=rows)
            for (label, answer), rows in mistakes[:_CONFUSIONS]
        ],
    )
    if abstain or min_confidence or target:
        familiar = [
            (one.confidence, hit)
            for one, hit in zip(explained, hits, strict=True)
            if one.is_sure(abstain)
        ]
        line = lowest_line(familiar, target) if target else min_confidence
        answered = [hit for confidence, hit in familiar if line is not None and confidence >= line]
        found["min_confidence"], found["coverage"] = line, len(answered) / len(hits)
        found["accuracy_answered"] = mean(answered)
    return found


def lowest_line(answers: Sequence[tuple[float, bool]], target: float) -> float | None:
    """Return the least confidence from which answers reach the target, by Wilson's lower bound."""
    lines = [math.floor(confidence * _STEPS) / _STEPS for confidence, _ in answers]
    rows = Counter(lines)
    right = Counter(line for line, (_, hit) in zip(lines, answers, strict=True) if hit)
    lowest, count, hits = None, 0, 0
    for line in sorted(rows, reverse=True):
        count, hits = count + rows[line], hits + right[line]
        margin = _SURELY * math.sqrt(hits * (count - hits) / count + _SURELY**2 / 4)
        if (hits + _SURELY**2 / 2 - margin) / (count + _SURELY**2) >= target:
            lowest = line
    return lowest


def routing_in_words(found: Assessment, target: float | None) -> str:
    """Say what share of the texts is answered, and how well."""
    line, accuracy = found["min_confidence"], found["accuracy_answered"]
    if line is None:
        return (
            f"An accuracy of {target:.1%} cannot be reached: at no confidence are the answers to"
            f" these {found['rows']:,} rows surely that good. A larger table narrows the margin."
        )
    option = f"With --min-confidence {line:g}, " if line else "So "
    right = "" if accuracy is None else f", and {accuracy:.1%} of those rightly"
    return f"{option}{found['coverage']:.1%} of the texts are answered{right}."


def assessment_tables(found: Assessment) -> list[Table]:
    """Return the classes from the weakest up, the confusions, the calibration and the totals."""
    classes = sorted(found["classes"].items(), key=lambda item: item[1]["f1"])
    alone = found["without_memory"]
    tables = [
        _table(
            ["class", "rows", "precision", "recall", "F1", "F1 without memory"],
            [[label, *one.values()] for label, one in classes],
        ),
        _table(["label", "taken for", "rows"], [list(one.values()) for one in found["confusions"]]),
        _table(
            ["confidence from", "rows", "mean confidence", "accuracy"],
            [list(one.values()) for one in found["calibration"]],
        ),
        _table(
            [f"{found['rows']:,} rows", "accuracy", "macro-F1", "calibration error"],
            [
                ["with memory", found["accuracy"], found["macro_f1"], found["calibration_error"]],
                ["without", alone["accuracy"], alone["macro_f1"], None],
            ],
        ),
    ]
    return [table for table in tables if table.rows]


def _bands(confidences: Sequence[float], hits: Sequence[bool]) -> Iterator[Band]:
    for least, above in zip(_BANDS, (2.0, *_BANDS), strict=False):
        if rows := [at for at, one in enumerate(confidences) if least <= one < above]:
            yield Band(
                least_confidence=least,
                rows=len(rows),
                confidence=fmean(confidences[at] for at in rows),
                accuracy=fmean(hits[at] for at in rows),
            )


def _table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> Table:
    def cell(value: object) -> Text:
        if isinstance(value, float):
            return Text(f"{value:.1%}")
        return Text("-" if value is None else str(value))

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for at, heading in enumerate(headings):
        is_text = bool(rows) and isinstance(rows[0][at], str)
        table.add_column(heading, justify="left" if is_text else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(cell, row))
    return table
