import random

import numpy as np
import pytest
import torch
from scipy.stats import kstest

from fktke_flwr.privacy.release import noisy_sums, private_claims
from tests.clusters import CLASSES, PUBLIC, TRUTH, points


def test_one_record_moves_the_release_by_one_however_long_its_vector():
    vectors, labels = 100 * torch.rand(9, 4, generator=torch.Generator()), torch.arange(9) % 3
    moved = noisy_sums(vectors, labels, 3, 0) - noisy_sums(vectors[1:], labels[1:], 3, 0)
    assert moved.norm() == pytest.approx(1)


def test_every_class_gets_the_noise_and_no_seed_repeats_it():
    def release():
        random.seed(0), np.random.seed(0), torch.manual_seed(0)
        return noisy_sums(torch.ones(1, 20_000), torch.tensor([0]), 2, noise=3)

    first, second = release(), release()
    assert first.std(dim=1).tolist() == pytest.approx([3, 3], rel=0.05)
    assert (first - second).std() == pytest.approx(3 * 2**0.5, rel=0.05)


def test_private_claims_teach_the_classes_that_are_held():
    examples, labels = points([3, 4], 60, seed=5)
    claimed, confidences = private_claims(
        PUBLIC.embeddings, examples.embeddings, labels, CLASSES, 1
    )
    held = (TRUTH == 3) | (TRUTH == 4)
    assert (claimed == TRUTH)[held].float().mean() > 0.9
    assert confidences[held].mean() > confidences[~held].mean() + 0.1


@pytest.mark.parametrize("public", [PUBLIC.embeddings[:1], PUBLIC.embeddings[:1].repeat(5, 1)])
def test_a_public_set_with_no_spread_gives_valid_claims(public):
    examples, labels = points([3], 5, seed=5)
    _, confidences = private_claims(public, examples.embeddings, labels, CLASSES, 1)
    assert ((confidences >= 0) & (confidences <= 1)).all()


def test_a_secret_repeats_its_noise_and_another_does_not():
    def release(secret):
        return noisy_sums(torch.zeros(1, 20_000), torch.tensor([0]), 1, 3, secret)

    assert torch.equal(release(b"one"), release(b"one"))
    assert (release(b"one") - release(b"two")).std() == pytest.approx(3 * 2**0.5, rel=0.05)
    assert kstest(release(b"one")[0] / 3, "norm").pvalue > 0.01
