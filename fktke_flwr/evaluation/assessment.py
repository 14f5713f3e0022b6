"""How well a finished client does on a labelled table, with its memory and without."""

from collections import Counter
from collections.abc import Iterator, Sequence
from operator import eq
from statistics import fmean
from typing import TypedDict

from rich import box
from rich.table import Table
from rich.text import Text

from fktke_flwr.data.examples import Examples
from fktke_flwr.errors import FktkeError, name_some
from fktke_flwr.evaluation.metrics import calibration_error, f1_by_class
from fktke_flwr.predictors.base import Predictor

_CONFUSIONS = 10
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


def assess(predictor: Predictor, examples: Examples) -> Assessment:
    """Score the predictor. A label that it cannot give is refused, as it may be a slip."""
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
    return Assessment(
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
