"""Give a client's classifier its own names, and score it through the predictor that users load."""

import random
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest
from operator import eq
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch.nn.functional import normalize

from fktke_flwr.clients.context import ClientContext
from fktke_flwr.data.labels import matched_texts
from fktke_flwr.data.queries import own_classes
from fktke_flwr.evaluation.details import Change, ClientDetails, Edit, verdict
from fktke_flwr.evaluation.metrics import (
    Outcome,
    Scores,
    accuracy_by_class,
    f1_by_class,
    mean,
    score,
)
from fktke_flwr.evaluation.results import read_teachers, write_scores
from fktke_flwr.method.screening.standings import Standing
from fktke_flwr.method.summaries import sums_by
from fktke_flwr.models.backbone import cached_features, shared_backbone
from fktke_flwr.models.checkpoints import find_checkpoint
from fktke_flwr.models.head import Head
from fktke_flwr.models.own_names import NAMES_FILE, OwnNames
from fktke_flwr.models.vocabulary import reference_texts
from fktke_flwr.predictors.base import Explanation, Predictor
from fktke_flwr.predictors.client import ClientPredictor
from fktke_flwr.predictors.loading import open_predictor

if TYPE_CHECKING:  # Training imports this module, and needs no Flower.
    from strategies.base import Config

_EDITS_PER_VERDICT = 4


def keep_own_names(context: ClientContext) -> None:
    """Teach the client's finished classifier the names that the client has for the labels."""
    if not context.spec.labels:
        (context.folder / NAMES_FILE).unlink(missing_ok=True)
        return
    own = context.tables.private + context.tables.predicted
    features = _predictor(context, context.folder).features(own.images or own.texts)
    names = OwnNames.fitted(
        list(context.labels), context.spec.labels, own.labels, torch.from_numpy(features)
    )
    names.write(context.folder)


def score_locally(
    context: ClientContext,
    beside: Scores | None = None,
    teachers: dict[str, int] | None = None,
    standings: Mapping[str, Standing] | None = None,
) -> Scores:
    """Write the client's scores into its own folder, with any figures of its method `beside`."""
    test, answers, by_name, alone = context.test, [], [], []
    if len(test):
        predictor = _predictor(context, context.folder)
        answers = predictor.explain(test.images or test.texts)
        # With no peer, a baseline has only the model that it trained alone.
        alone = (
            predictor.predict_without_peers(test.texts)
            if isinstance(predictor, ClientPredictor)
            else [one.own_label for one in answers]
        )
        by_name = [] if test.images else _matched_to_names(context)
    outcomes = [
        Outcome(
            truth,
            one.own_label,
            one.label,
            one.confidence,
            one.trace.label if one.trace else None,
            *others,
        )
        for truth, one, *others in zip_longest(test.labels, answers, by_name, alone)
    ]
    scores = score(outcomes, context.examples.labels, context.spec.query)
    if (distilled := read_teachers(context.folder)) is not None:
        teachers = dict.fromkeys(distilled, 1)
    details = _details(context, answers, teachers)
    details.standings = dict(standings or {})
    write_scores(context.folder, scores | (beside or {}), details)
    if outcomes:
        unaided, after = scores["accuracy_without_peers"], scores["accuracy_after"]
        context.progress(f"accuracy {after:.1%}, and with no peers {unaided:.1%}")
    else:  # Among many clients, the last step would otherwise be silent for minutes.
        context.progress("the classifier is ready")
    return scores


def is_interim(context: ClientContext, config: "Config") -> bool:
    """Tell whether a delivery is only there to be scored. No site can have that setting."""
    return bool(context.settings.score_every and config.get("interim"))


def interim_scores(context: ClientContext, folder: Path) -> "Config":
    """Return how the classifier in `folder` does on the test set."""
    if not len(test := context.test):
        return {}
    answers = _predictor(context, folder).explain(test.images or test.texts)
    pairs = zip(test.labels, answers, strict=True)
    outcomes = [
        Outcome(truth, one.own_label, one.label, one.confidence, None) for truth, one in pairs
    ]
    scores = score(outcomes, context.examples.labels, context.spec.query)
    return {key: one for key, one in scores.items() if key.endswith("_after") and one is not None}


def embed_test_set(context: ClientContext) -> None:
    """Put all that scoring will embed into the cache."""
    if len(context.test) and not context.test.images:
        _matched_to_names(context)


def score_of_earlier(context: ClientContext) -> float | None:
    """Return the accuracy, on today's test set, of the classifier that the run continues from."""
    if context.earlier_folder is None or not len(test := context.test):
        return None
    predictor = _predictor(context, context.earlier_folder)
    return mean(map(eq, predictor.predict(test.texts), test.labels))


def _predictor(context: ClientContext, folder: Path) -> Predictor:
    return open_predictor(folder, context.hardware.for_answering(), cache=True, shared_labels=True)


def _matched_to_names(context: ClientContext) -> list[str]:
    """Return what the strategy `label-names` answers for the test texts."""
    spec, labels = context.spec, list(context.labels)
    checkpoint = find_checkpoint(context.settings.encoder if spec.brought else spec.model)
    backbone = shared_backbone(checkpoint, context.hardware).with_reading(context.reading)
    reference = cached_features(
        backbone, reference_texts(context.public, checkpoint, context.labels)
    )
    standardise = Head.untrained(reference, reference[:0]).standardise
    described, owners = matched_texts(context.labels)
    rows = standardise(cached_features(backbone, described))
    names = normalize(sums_by(torch.tensor(owners), rows, len(labels)))
    answering = shared_backbone(checkpoint, context.hardware.for_answering())
    answering = answering.with_reading(context.reading)
    texts = standardise(cached_features(answering, context.test.texts))
    return [labels[at] for at in (texts @ names.T).argmax(dim=1).tolist()]


def _details(
    context: ClientContext, answers: Sequence[Explanation], teachers: dict[str, int] | None
) -> ClientDetails:
    truths = context.test.labels
    sides = [one.own_label for one in answers], [one.label for one in answers]

    def changes(measure: Callable[[list[str], list[str]], dict[str, float]]) -> dict[str, Change]:
        before, after = (measure(truths, side) for side in sides)
        return {label: Change(before[label], after[label]) for label in after}

    edits = _edits_by_verdict(truths, answers)
    draw = random.Random(context.spec.name).sample
    return ClientDetails(
        own_classes=sorted(own_classes(context.examples.labels)),
        by_class=changes(accuracy_by_class),
        f1_by_class=changes(f1_by_class),
        own_test_size=len(truths) if context.spec.test else 0,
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
                source_text=trace.text if trace.origin in ("public", "centre") else "",
                source_label=trace.label,
                peers=list(trace.peers),
            )
            edits[verdict(truth, one.own_label, one.label)].append(edit)
    return edits
