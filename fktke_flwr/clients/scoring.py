"""Score a client's folder on the test set, through the same predictor that users load."""

from dataclasses import replace

from fktke_flwr.clients.site import Site
from fktke_flwr.data.examples import Examples
from fktke_flwr.errors import FktkeError
from fktke_flwr.evaluation.metrics import Outcome, score
from fktke_flwr.evaluation.results import write_scores
from fktke_flwr.models.features import cached_features
from fktke_flwr.predictor import Predictor


def score_locally(site: Site) -> None:
    """Write the client's scores into its own folder."""
    try:
        test = site.read_test()
    except FktkeError as error:  # The memory is whole, and worth more than its scores.
        site.report(f"warning: nothing is scored: {error}")
        test = Examples([])
    predictor = Predictor(site.folder, replace(site.hardware, bfloat16=False), cached_features)
    outcomes = [
        Outcome(
            truth, one.own_label, one.label, one.confidence, one.trace.label if one.trace else None
        )
        for truth, one in zip(test.labels, predictor.explain(test.texts), strict=True)
    ]
    scores = score(outcomes, site.examples.labels)
    write_scores(site.folder, scores)
    if outcomes:
        site.report(f"accuracy {scores['accuracy_before']:.1%} -> {scores['accuracy_after']:.1%}")
