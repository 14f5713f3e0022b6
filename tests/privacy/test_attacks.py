from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

from fktke_flwr.method.claims import guarded_claims, unguarded_claims
from fktke_flwr.method.probes import confidences_of
from fktke_flwr.method.summaries import guarded_summary, sums_by
from fktke_flwr.models.encoded import Encoded
from fktke_flwr.privacy.membership_attacks import auc, audit_membership, true_positives
from fktke_flwr.privacy.record_attacks import added_attack, word_attack
from tests.clusters import PROBES, WIDTH, client

CLIENT = client(range(5), each=60)


def nearest_example(encoded):
    cosines, rows = (encoded.public.embeddings @ encoded.examples.embeddings.T).max(dim=1)
    return encoded.labels[rows], cosines


def test_the_audit_detects_a_confidence_that_reads_the_nearest_example():
    leaky = audit_membership(CLIENT, nearest_example, seed=0).worst_case
    default = audit_membership(CLIENT, guarded_claims, seed=0).worst_case
    assert leaky.auc.low > 0.99
    assert leaky.true_positives.value > 0.95
    assert 0.5 < default.auc.low < default.auc.value < default.auc.high < 0.75


def nearness_to(chosen):
    """Return a leaky client, whose confidence is the cosine to the `chosen` of a class's rows."""

    def claim(encoded):
        classes, own = encoded.labels.unique(), encoded.examples.embeddings
        centres = torch.stack([own[encoded.labels == label][chosen].mean(0) for label in classes])
        cosines, nearest = (encoded.public.embeddings @ normalize(centres).T).max(dim=1)
        return classes[nearest], cosines

    return claim


def test_the_added_text_shows_in_an_exact_centre_and_not_in_a_guarded_one():
    assert added_attack(CLIENT, nearness_to(slice(None)), seed=0).low > 0.8
    assert added_attack(CLIENT, guarded_claims, seed=0).value < 0.4


def test_on_probes_the_added_text_shows_in_an_exact_centre_and_not_in_a_guarded_one():
    def exact(encoded):
        sums = sums_by(encoded.labels, encoded.examples.embeddings, 5)
        return torch.arange(5), confidences_of(normalize(sums), PROBES)

    def guarded(encoded):
        labels, centres = guarded_summary(encoded, 3)
        return labels, confidences_of(centres, PROBES)

    probed = replace(CLIENT, public=Encoded(PROBES, PROBES, list(map(str, range(len(PROBES))))))
    assert added_attack(probed, exact, seed=0).low > 0.8
    assert added_attack(probed, guarded, seed=0).value < 0.4


def test_a_word_shows_in_a_centre_of_one_text_and_not_in_a_guarded_one():
    words = [f"word{number}" for number in range(100)]
    vectors = normalize(torch.randn(100, WIDTH, generator=torch.Generator().manual_seed(4)))
    parts = dict(zip(words, vectors, strict=True))
    parts |= zip(CLIENT.examples.keys, CLIENT.examples.embeddings, strict=True)

    def encode(texts):
        sums = normalize(torch.stack([sum(map(parts.get, text.split())) for text in texts]))
        return Encoded(sums, sums, list(texts))

    def found(claim):
        return word_attack(CLIENT, claim, 0, CLIENT.examples.keys, words, encode)

    assert found(nearness_to(slice(-1, None))).low > 0.7
    assert found(guarded_claims).value < 0.08


def test_members_show_in_the_centres_of_tiny_classes_and_not_in_guarded_ones():
    leaky = audit_membership(client(range(20), each=2), nearness_to(slice(None)), seed=0)
    assert leaky.by_centre.true_positives.low > 0.5
    assert audit_membership(CLIENT, guarded_claims, seed=0).by_centre.true_positives.value < 0.06


def test_classes_too_small_for_an_attack_give_no_figure():
    assert added_attack(client([0, 1], each=14), guarded_claims, seed=0) is None


def test_claims_that_ignore_the_examples_leak_nothing_however_uneven_the_classes():
    stranger, uneven = client(range(5), seed=9), CLIENT.keeping(CLIENT.labels.argsort()[:140])

    def claim(encoded):
        return unguarded_claims(replace(stranger, public=encoded.public), "full")

    for leak in audit_membership(uneven, claim, seed=0):
        assert leak.auc.value == pytest.approx(0.5, abs=0.02)


def test_the_measures_count_ties_against_the_attacker():
    others = np.arange(200.0)
    assert auc(np.array([1.0, 3]), np.array([1.0, 2])) == 0.625
    assert true_positives(np.array([197.0, 197.5, 500, 0]), others) == 0.5
    assert true_positives(np.ones(200), np.ones(200)) == 0
