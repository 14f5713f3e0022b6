"""Score a client's folder on the test set, through the same predictor that users load."""

import random
from collections import defaultdict
from collections.abc import Sequence
from operator import eq

from fktke_flwr.clients.context import ClientContext
from fktke_flwr.data.queries import own_classes
from fktke_flwr.evaluation.details import Change, ClientDetails, Edit, verdict
from fktke_flwr.evaluation.metrics import Outcome, Scores, accuracy_by_class, mean, score
from fktke_flwr.evaluation.results import read_teachers, write_scores
from fktke_flwr.predictor import Explanation, open_predictor

_EDITS_PER_VERDICT = 4


def score_locally(
    context: ClientContext, beside: Scores | None = None, teachers: dict[str, int] | None = None
) -> None:
    """Write the client's scores into its own folder, with any figures of its method `beside`."""
    test, answers = context.test, []
    if len(test):
        predictor = open_predictor(context.folder, context.hardware.for_answering(), cache=True)
        answers = predictor.explain(test.images or test.texts)
    outcomes = [
        Outcome(
            truth, one.own_label, one.label, one.confidence, one.trace.label if one.trace else None
        )
        for truth, one in zip(test.labels, answers, strict=True)
    ]
    scores = score(outcomes, context.examples.labels, context.spec.query)
    if (distilled := read_teachers(context.folder)) is not None:
        teachers = dict.fromkeys(distilled, 1)
    write_scores(context.folder, scores | (beside or {}), _details(context, answers, teachers))
    if outcomes:
        before, after = scores["accuracy_before"], scores["accuracy_after"]
        context.progress(f"accuracy {before:.1%} -> {after:.1%}")


def score_of_earlier(context: ClientContext) -> float | None:
    """Return the accuracy, on today's test set, of the classifier that the run continues from."""
    if context.earlier_folder is None or not len(test := context.test):
        return None
    predictor = open_predictor(context.earlier_folder, context.hardware.for_answering(), cache=True)
    return mean(map(eq, predictor.predict(test.texts), test.labels))


def _details(
    context: ClientContext, answers: Sequence[Explanation], teachers: dict[str, int] | None
) -> ClientDetails:
    truths = context.test.labels
    before = accuracy_by_class(truths, [one.own_label for one in answers])
    after = accuracy_by_class(truths, [one.label for one in answers])
    edits = _edits_by_verdict(truths, answers)
    draw = random.Random(context.spec.name).sample
    return ClientDetails(
        own_classes=sorted(own_classes(context.examples.labels)),
        by_class={label: Change(before[label], after[label]) for label in after},
        teachers=teachers,
        edits=[
            edit
            for alike in edits.values()
            for edit in draw(alike, min(_EDITS_PER_VERDICT, len(alike)))
        ],
        verdicts={name: len(alike) for name, alike in edits.items()},
    )


def _edits_by_verdict(
    truths: Sequence[str], answers: Sequence[Explanation]
) -> dict[str, list[Edit]]:
    edits = defaultdict(list)
    for row, (truth, one) in enumerate(zip(truths, answers, strict=True)):
        if trace := one.trace:
            edit = Edit(
                row=row,
                truth=truth,
                before=one.own_label,
                after=one.label,
                source_text=trace.text if trace.origin == "public" else "",
                source_label=trace.label,
                peers=list(trace.peers),
            )
            edits[verdict(truth, one.own_label, one.label)].append(edit)
    return edits
