import numpy as np
import pytest

from fktke_flwr.models.crossval import EncodedClient
from fktke_flwr.privacy.attacks import auc, audit_membership, true_positives
from tests.clusters import client

CLIENT = client(range(5), each=60)


def nearest_example(encoded):
    cosines, rows = (encoded.public.embeddings @ encoded.examples.embeddings.T).max(dim=1)
    return encoded.labels[rows], cosines


def test_the_audit_detects_a_confidence_that_reads_the_nearest_example():
    _, leaky = audit_membership(CLIENT, nearest_example, seed=0)
    _, default = audit_membership(CLIENT, EncodedClient.claims, seed=0)
    assert leaky.auc.low > 0.99
    assert leaky.true_positives.value > 0.95
    assert 0.5 < default.auc.low < default.auc.value < default.auc.high < 0.75


def test_claims_that_ignore_the_examples_leak_nothing_however_uneven_the_classes():
    stranger, uneven = client(range(5), seed=9), CLIENT.keeping(CLIENT.labels.argsort()[:140])

    def claim(encoded):
        return EncodedClient(
            stranger.untrained, encoded.public, stranger.examples, stranger.labels
        ).claims()

    for leak in audit_membership(uneven, claim, seed=0):
        assert leak.auc.value == pytest.approx(0.5, abs=0.02)


def test_the_measures_count_ties_against_the_attacker():
    others = np.arange(200.0)
    assert auc(np.array([1.0, 3]), np.array([1.0, 2])) == 0.625
    assert true_positives(np.array([197.0, 197.5, 500, 0]), others) == 0.5
    assert true_positives(np.ones(200), np.ones(200)) == 0
