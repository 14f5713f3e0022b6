"""What a cell measures: a run, a run without one part of the model, an audit, or a rival."""

import random
import shutil
from contextlib import ExitStack
from functools import partial
from operator import eq
from pathlib import Path
from statistics import fmean
from unittest import mock

import torch

from experiments.harness.tables import Cell
from fktke_flwr.clients.context import ClientContext
from fktke_flwr.clients.releasing import exact_sums, waiting_records
from fktke_flwr.clients.training import untrained_models
from fktke_flwr.evaluation.details import Details
from fktke_flwr.evaluation.metrics import Scores, mean
from fktke_flwr.method.release import Release
from fktke_flwr.privacy.accounting import guarantee_of
from fktke_flwr.simulation.audit import audit, federation_contexts
from fktke_flwr.simulation.comparison import compare
from fktke_flwr.simulation.in_process import simulate_in_process

PARTS = {
    "refining": ("posterior.Posterior._refined_by", lambda prior, whole: prior),
    "bound": ("posterior._MOST_EXAMPLES", 1e6),
    "whitening": ("classifier.whitening_of", lambda spread, ridge: torch.eye(len(spread))),
    "doubt": ("classifier._BENEFIT_OF_DOUBT", 0),
    "regression": ("model._REGRESSION_WEIGHT", 0),
    "catch-all": ("calibration.catch_all", lambda own: None),
    "offsets": ("calibration.rare_class_offsets", lambda _, own, is_rare: 0.0 * is_rare),
}
"""What stands in for each part of `fktke_flwr.method` that no setting turns off."""

_LEAST_WEIGHT, _LEAST_SIGNAL = 0.01, 0.15  # The best for noisy means, on held-out training rows.


def measure(cell: Cell, federation: Path, out: Path) -> Scores:
    """Return the cell's means over the clients."""
    settings, kind = dict(cell.run_settings), cell.settings.get("measure", "run")
    with ExitStack() as patches:
        # No real release may be seeded. Here the rows of a table are to share their noise.
        seeded = mock.Mock(token_bytes=random.Random(cell.seed).randbytes)
        patches.enter_context(mock.patch("fktke_flwr.method.release.secrets", seeded))
        if part := cell.settings.get("without"):
            patches.enter_context(mock.patch(f"fktke_flwr.method.{PARTS[part][0]}", PARTS[part][1]))
        if kind == "run":
            return _run(federation, settings, cell.seed, out)
        contexts = federation_contexts(federation, settings | {"seed": cell.seed}, lambda _: None)
        return {"audit": _audit, "noisy means": _noisy_means}[kind](contexts)


def _run(federation: Path, settings: dict[str, object], seed: int, out: Path) -> Scores:
    simulate = partial(simulate_in_process, threads=1)
    results, failure = compare(federation, out, {"run": settings}, [seed], lambda _: None, simulate)
    if failure:
        raise failure
    details, [run] = Details.read(out / "run"), results["run"]
    shutil.rmtree(out)
    f1s = [one.f1_by_class for one in details.clients.values()] if details else []
    scored = [one for one in run["clients"].values() if one["accuracy_after"] is not None]
    return run["summary"] | {
        "rare_f1": mean(one["flag"].after for one in f1s if "flag" in one),
        "other_f1": mean(one["other"].after for one in f1s if "other" in one),
        "least_gain": min(
            (one["accuracy_after"] or 0) - (one["accuracy_without_peers"] or 0) for one in scored
        ),
    }


def _audit(contexts: list[ClientContext]) -> Scores:
    found = audit(contexts[: contexts[0].settings.scored_clients or None], None).values()
    return {
        "ordinary_auc": mean(one.membership.ordinary.auc.value for one in found),
        "worst_auc": mean(one.membership.worst_case.auc.value for one in found),
        "member": mean(one.membership.by_centre.true_positives.value for one in found),
        "added": mean(one.added.value for one in found if one.added),
        "word": mean(one.word.value for one in found if one.word),
    }


def _noisy_means(contexts: list[ClientContext]) -> Scores:
    """Answer with the nearest class mean, from the own exact sums and the peers' noisy ones."""
    first, accuracies = contexts[0], []
    (_, encoder), labels = untrained_models(first), list(first.labels)
    terms = guarantee_of(first.settings)
    assert terms, "noisy means need an epsilon"
    exact = torch.stack([exact_sums(waiting_records(one), labels, encoder, []) for one in contexts])
    noisy, noise = Release.of(exact, terms.noise).sums, terms.noise**2 * exact.shape[2]
    # Each sum counts by the share of it that is no noise.
    weights = (1 - noise / noisy.square().sum(dim=2, keepdim=True)).clamp(min=_LEAST_WEIGHT)
    texts = encoder.cached_embeddings(first.test.texts)
    for at in range(first.settings.scored_clients or len(contexts)):
        heard = weights.index_fill(0, torch.tensor(at), 0)
        sums = exact[at].float() + (heard * noisy).sum(dim=0)
        # Without its noise a mean is shorter, and a noisy class would otherwise lose its texts.
        squares = sums.square().sum(dim=1)
        lengths = (squares - noise * heard.square().sum(dim=(0, 2))).maximum(
            _LEAST_SIGNAL * squares
        )
        answers = [labels[one] for one in (texts @ sums.T / lengths.sqrt()).argmax(dim=1)]
        accuracies.append(fmean(map(eq, answers, first.test.labels)))
    return {"accuracy_after": fmean(accuracies)}
