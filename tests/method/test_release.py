import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kstest

from fktke_flwr.method.release import MECHANISM, ReleaseSpace, secret_normals
from tests.clusters import CLASSES, PUBLIC, TRUTH, WIDTH, points

MANY = torch.Size([20_000])


@given(st.integers(0, 400), st.integers(0, 59), st.sampled_from([0.01, 1, 100]))
def test_one_record_moves_the_release_by_one_whatever_its_embedding(public_size, left_out, length):
    space, (examples, labels) = (
        ReleaseSpace(PUBLIC.embeddings[:public_size], CLASSES),
        points([3, 4], 30, 5),
    )
    embeddings, rest = examples.embeddings.clone(), torch.arange(60) != left_out
    embeddings[left_out] *= length
    whole, lacking = (space.release(embeddings[at], labels[at], 0).sums for at in (..., rest))
    # The sums are made in float64, and rounded to float32 only after the noise is added.
    assert (whole - lacking).norm() == pytest.approx(1, abs=1e-5)


def test_a_record_whose_embedding_is_no_number_moves_nothing():
    space, (examples, labels) = ReleaseSpace(PUBLIC.embeddings, CLASSES), points([3], 5, 5)
    broken = examples.embeddings.index_fill(0, torch.tensor(0), torch.nan)
    assert torch.allclose(
        space.release(broken, labels, 0).sums, space.release(broken[1:], labels[1:], 0).sums
    )


def test_other_sums_need_another_number_for_the_mechanism():
    examples, labels = points([3, 15], 20, seed=5, spread=0.2)
    sums, _ = ReleaseSpace(PUBLIC.embeddings[:300], CLASSES).release(examples.embeddings, labels, 0)
    lengths = [float(part.norm()) for part in (sums[:, :WIDTH], sums[:, WIDTH:])]
    assert (MECHANISM, lengths) == (2, pytest.approx([15.9859, 8.7924], abs=1e-3))


def test_every_class_gets_the_noise_and_no_seed_repeats_it():
    def release():
        random.seed(0), np.random.seed(0), torch.manual_seed(0)
        space = ReleaseSpace(torch.empty(0, 20_000), 2)
        return space.release(torch.ones(1, 20_000), torch.tensor([0]), noise=3).sums

    first, second = release(), release()
    assert first.std(dim=1).tolist() == pytest.approx([3, 3], rel=0.05)
    assert (first - second).std() == pytest.approx(3 * 2**0.5, rel=0.05)


def test_a_secret_repeats_its_noise_and_another_does_not():
    one = secret_normals(MANY, b"one")
    assert torch.equal(one, secret_normals(MANY, b"one"))
    assert (one - secret_normals(MANY, b"two")).std() == pytest.approx(2**0.5, rel=0.05)
    assert kstest(one, "norm").pvalue > 0.01


@pytest.mark.parametrize("copies", [1, 2])
def test_only_a_text_that_is_like_the_public_set_spends_on_landmarks(copies):
    space = ReleaseSpace(PUBLIC.embeddings[TRUTH < 10].repeat(copies, 1), label_count=10)
    like, unlike = (space.vectors(points([at], 20, seed=5)[0].embeddings) for at in (3, 15))
    assert like[:, WIDTH:].square().sum(dim=1).mean() == pytest.approx(0.35, abs=0.03)
    assert unlike[:, WIDTH:].square().sum(dim=1).mean() < 0.03
