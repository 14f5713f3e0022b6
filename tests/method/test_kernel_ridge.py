from functools import partial

import pytest
import torch

from fktke_flwr.method.kernel_ridge import Exact, Nystrom, kernel_
from tests.clusters import CLASSES, PUBLIC, TRUTH, points

ROWS, BELIEFS = PUBLIC.embeddings, torch.eye(CLASSES)[TRUTH]
NEW = points(range(CLASSES), 20, seed=7)[0].embeddings
HELD_OUT = torch.arange(300, 400, 3)
IS_KEPT = torch.ones(len(ROWS), dtype=torch.bool).index_fill(0, HELD_OUT, False)


def evidence(regression, texts=NEW, beliefs=BELIEFS):
    return kernel_(texts @ regression.support.T) @ regression.coefficients(beliefs)


def test_the_evidence_is_kernel_ridge_regression():
    rows, new = ROWS[:4], NEW[:2]
    system = torch.exp(1.5 * (rows @ rows.T - 1)) + 0.15 * torch.eye(4)
    expected = torch.exp(1.5 * (new @ rows.T - 1)) @ system.inverse() @ BELIEFS[:4]
    torch.testing.assert_close(evidence(Exact(rows), new, BELIEFS[:4]), expected)


def test_with_every_text_as_a_landmark_nystrom_is_exact():
    found = evidence(Nystrom(ROWS, landmarks=len(ROWS)))
    torch.testing.assert_close(found, evidence(Exact(ROWS)), atol=0.01, rtol=0)


def test_a_quarter_of_the_texts_name_the_same_labels():
    regression = Nystrom(ROWS, landmarks=100)
    assert len(regression.support) == 100
    named, exact = (evidence(one).argmax(dim=1) for one in (regression, Exact(ROWS)))
    assert (named == exact).float().mean() > 0.97


@pytest.mark.parametrize(("kind", "gap"), [(Exact, 1e-4), (partial(Nystrom, landmarks=400), 0.01)])
def test_held_out_evidence_is_that_of_a_regression_without_the_rows(kind, gap):
    expected = evidence(Exact(ROWS[IS_KEPT]), ROWS[HELD_OUT], BELIEFS[IS_KEPT])
    torch.testing.assert_close(kind(ROWS).held_out(BELIEFS, HELD_OUT), expected, atol=gap, rtol=0)


def test_on_few_landmarks_held_out_evidence_is_that_of_a_refit_on_the_same_landmarks():
    regression = Nystrom(ROWS, landmarks=60)
    kernels, among = (kernel_(one @ regression.support.T) for one in (ROWS, regression.support))
    kept = kernels[IS_KEPT].double()
    weights = torch.linalg.solve(kept.T @ kept + 0.15 * among, kept.T @ BELIEFS[IS_KEPT].double())
    expected = kernels[HELD_OUT] @ weights.float()
    torch.testing.assert_close(regression.held_out(BELIEFS, HELD_OUT), expected, atol=1e-3, rtol=0)
