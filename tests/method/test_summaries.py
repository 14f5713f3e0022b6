from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fktke_flwr.method.probes import lengthened
from fktke_flwr.method.release import Release, ReleaseSpace
from fktke_flwr.method.summaries import (
    FEWEST_IN_A_CENTRE,
    Summary,
    guarded_draw,
    guarded_summary,
    split_into_parts,
)
from tests.clusters import CENTRES, CLASSES, PUBLIC, WIDTH, client, points, release

COMMON = client([0, 1, 2])


def with_examples(examples, labels):
    both = torch.cat([COMMON.labels, labels])
    return replace(COMMON, examples=COMMON.examples + examples, labels=both)


def test_a_class_teaches_from_four_fifths_of_its_examples_with_noise_on_their_sum():
    drawn = guarded_draw(COMMON)
    assert drawn.labels.bincount().tolist() == [16, 16, 16]
    rows = [COMMON.examples.keys.index(key) for key in drawn.examples.keys]
    noise = (drawn.examples.embeddings - COMMON.examples.embeddings[rows]).view(3, 16, -1).sum(1)
    assert noise.std() == pytest.approx(0.1, rel=0.2)


def test_one_more_text_gives_its_class_a_new_draw_and_no_other():
    before, after = guarded_draw(COMMON), guarded_draw(with_examples(*points([0], 1, seed=3)))
    assert set(before.examples.keys[:16]) - set(after.examples.keys)
    assert before.examples.keys[-32:] == after.examples.keys[-32:]


@pytest.mark.parametrize("each", [8, 40, 400])
def test_a_guarded_centre_lies_in_its_class_and_hides_its_size(each):
    labels, centres = guarded_summary(client([3, 4], each), 3)
    assert set(labels.tolist()) == {3, 4}
    assert centres.norm(dim=1).tolist() == pytest.approx([1] * len(labels))
    assert (centres * CENTRES[labels]).sum(dim=1).min() > 0.85


def test_a_small_class_gets_no_centre_and_a_rare_one_gets_one():
    sizes = {0: 400, 1: FEWEST_IN_A_CENTRE - 1, 2: 40}
    (one, labels), *rest = (points([label], size, label) for label, size in sizes.items())
    for examples, more in rest:
        one, labels = one + examples, torch.cat([labels, more])
    summary = guarded_summary(replace(COMMON, examples=one, labels=labels), 3)
    assert summary.labels.tolist() == [0, 0, 0, 2]


def test_the_order_of_the_rows_changes_no_centre():
    shuffled = COMMON.keeping(torch.randperm(60, generator=torch.Generator().manual_seed(1)))
    assert guarded_summary(shuffled, 3).centres.equal(guarded_summary(COMMON, 3).centres)


@given(st.integers(FEWEST_IN_A_CENTRE, 40), st.integers(0, 7), st.integers(1, 3))
def test_no_part_is_too_small_to_send_though_a_few_texts_lie_apart(size, strays, most):
    examples = points([0], size, seed=1)[0] + points([1], strays, seed=2)[0]
    sizes = split_into_parts(examples.embeddings, torch.Generator().manual_seed(0), most).bincount()
    assert len(sizes) == min(most, (size + strays) // FEWEST_IN_A_CENTRE)
    assert sizes.min() >= FEWEST_IN_A_CENTRE


def test_each_release_gives_every_label_its_sum_in_units_of_its_own_noise():
    examples, labels = points([3, 4], 60, seed=5)
    exact = ReleaseSpace(PUBLIC.embeddings, CLASSES).sums(examples.embeddings, labels, range(120))
    wide = Release.of(exact, 1, b"one")
    plain = release(examples.embeddings, labels, noise=4)
    summary = Summary.of_releases([wide, plain], WIDTH)
    assert summary.labels.tolist() == 2 * list(range(CLASSES))
    expected = torch.cat([wide.sums[:, :WIDTH], plain.sums / 4])
    torch.testing.assert_close(lengthened(summary.centres), expected, atol=1e-3, rtol=0)
    assert (torch.cosine_similarity(summary.centres, CENTRES.repeat(2, 1))[3:5] > 0.95).all()
