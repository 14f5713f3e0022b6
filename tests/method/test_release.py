import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kstest

from fktke_flwr.method.release import Release, ReleaseSpace, secret_normals
from tests.clusters import CLASSES, PUBLIC, TRUTH, WIDTH, points

MANY = torch.Size([20_000])


@given(st.integers(0, 400), st.integers(0, 59), st.sampled_from([0.01, 1, 100]))
def test_one_record_moves_the_release_by_one_whatever_its_embedding(public_size, left_out, length):
    space = ReleaseSpace(PUBLIC.embeddings[:public_size], CLASSES)
    (examples, labels) = points([3, 4], 30, 5)
    embeddings, rest = examples.embeddings.clone(), torch.arange(60) != left_out
    embeddings[left_out] *= length
    whole, lacking = (
        space.sums(embeddings[at], labels[at], torch.arange(60)[at].tolist()) for at in (..., rest)
    )
    assert (whole - lacking).norm() == pytest.approx(1, abs=1e-9)


@pytest.mark.parametrize("labels", [[3] * 20, [3, 4, 5], [3, 3, 4]])
def test_a_record_of_many_rows_adds_a_length_of_one(labels):
    space = ReleaseSpace(PUBLIC.embeddings, CLASSES)
    rows = PUBLIC.embeddings[:1].expand(len(labels), -1)
    assert space.sums(rows, torch.tensor(labels), ["one"] * len(labels)).norm() == pytest.approx(1)


def test_a_record_whose_embedding_is_no_number_moves_nothing():
    space, (examples, labels) = ReleaseSpace(PUBLIC.embeddings, CLASSES), points([3], 5, 5)
    broken = examples.embeddings.index_fill(0, torch.tensor(0), torch.nan)
    assert torch.allclose(
        space.sums(broken, labels, range(5)), space.sums(broken[1:], labels[1:], range(4))
    )


def test_a_release_of_noise_alone_hardly_spoils_the_one_that_it_is_pooled_with():
    exact = torch.zeros(CLASSES, WIDTH).index_fill_(0, torch.tensor(3), 30)
    pooled = Release.pooled(
        [Release.of(exact, 1, b"one"), Release.of(0 * exact, 1, b"two")], CLASSES
    )
    assert pooled.sums[3].mean() > 29
    assert pooled.sums[4:].std() == pytest.approx(pooled.noise, rel=0.1)


def test_every_class_gets_the_noise_and_no_seed_repeats_it():
    def release():
        random.seed(0), np.random.seed(0), torch.manual_seed(0)
        return Release.of(torch.zeros(2, 20_000), noise=3).sums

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
