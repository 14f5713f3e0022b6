"""Score a client's folder on the test set, through the same predictor that users load."""

from fktke_flwr.clients.site import Site
from fktke_flwr.evaluation.metrics import Outcome, Scores, score
from fktke_flwr.evaluation.results import write_scores
from fktke_flwr.predictor import open_predictor


def score_locally(site: Site, beside: Scores | None = None) -> None:
    """Write the client's scores into its own folder, with any figures of its method `beside`."""
    test, answers = site.test, []
    if len(test):
        predictor = open_predictor(site.folder, site.hardware.for_answering(), cache=True)
        answers = predictor.explain(test.images or test.texts)
    outcomes = [
        Outcome(
            truth, one.own_label, one.label, one.confidence, one.trace.label if one.trace else None
        )
        for truth, one in zip(test.labels, answers, strict=True)
    ]
    scores = score(outcomes, site.examples.labels, site.spec.query)
    write_scores(site.folder, scores | (beside or {}))
    if outcomes:
        site.report(f"accuracy {scores['accuracy_before']:.1%} -> {scores['accuracy_after']:.1%}")
