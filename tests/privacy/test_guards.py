from dataclasses import replace

import pytest
import torch

from fktke_flwr.models.head import label_codes
from fktke_flwr.privacy.guards import _drawn, guarded_claims, with_withheld_classes
from tests.clusters import NAMES, PUBLIC, TRUTH, WIDTH, client, points

COMMON, RARE = client([0, 1, 2]), 7


def with_examples(examples, labels):
    both = torch.cat([COMMON.labels, labels])
    return replace(COMMON, examples=COMMON.examples + examples, labels=both)


def assert_same_claims(one, other):
    torch.testing.assert_close(guarded_claims(one), guarded_claims(other), rtol=0, atol=0)


@pytest.mark.parametrize("count", [1, 4])
def test_a_class_of_under_five_examples_leaves_no_mark(count):
    assert_same_claims(with_examples(*points([RARE], count, seed=3)), COMMON)


def test_a_class_of_five_is_taught():
    labels, _ = guarded_claims(with_examples(*points([RARE], 5, seed=3)))
    assert (labels[TRUTH == RARE] == RARE).float().mean() > 0.8


def test_copies_of_one_record_count_as_one():
    examples, labels = points([RARE], 1, seed=3)
    nine_times = torch.zeros(9, dtype=torch.long)
    assert_same_claims(with_examples(examples[nine_times], labels[nine_times]), COMMON)


def test_rows_that_are_also_public_teach_nothing():
    assert_same_claims(with_examples(PUBLIC[TRUTH == RARE], TRUTH[TRUTH == RARE]), COMMON)


def test_a_brought_classifier_does_not_name_a_rare_class_either():
    scores = torch.eye(len(NAMES))[TRUTH]
    labels, _ = guarded_claims(with_examples(*points([RARE], 1, seed=3)), brought_scores=scores)
    assert set(labels.tolist()) == {0, 1, 2}


def test_a_client_with_no_class_to_teach_claims_nothing():
    assert not guarded_claims(client([0, 1], each=4))[1].any()


def test_neither_the_order_of_the_rows_nor_the_seed_changes_a_claim():
    shuffled = COMMON.keeping(torch.randperm(60, generator=torch.Generator().manual_seed(1)))
    reseeded = replace(COMMON.untrained, weight=label_codes(NAMES, WIDTH, seed=9))
    assert_same_claims(replace(shuffled, untrained=reseeded), COMMON)


def test_a_class_teaches_from_four_fifths_of_its_examples_with_noise_on_their_sum():
    drawn = _drawn(COMMON)
    assert drawn.labels.bincount().tolist() == [16, 16, 16]
    rows = [COMMON.examples.keys.index(key) for key in drawn.examples.keys]
    noise = (drawn.examples.embeddings - COMMON.examples.embeddings[rows]).view(3, 16, -1).sum(1)
    assert noise.std() == pytest.approx(0.1, rel=0.2)


def test_one_more_text_gives_its_class_a_new_draw_and_no_other():
    before, after = _drawn(COMMON), _drawn(with_examples(*points([0], 1, seed=3)))
    assert set(before.examples.keys[:16]) - set(after.examples.keys)
    assert before.examples.keys[-32:] == after.examples.keys[-32:]


def test_a_client_tells_its_own_memory_of_the_classes_that_it_withholds():
    holder = with_examples(*points([RARE], 3, seed=3))
    sent, sent_confidences = guarded_claims(holder)
    labels, confidences = with_withheld_classes(holder, sent, sent_confidences)
    assert (labels[TRUTH == RARE] == RARE).float().mean() > 0.8
    assert (confidences > sent_confidences)[(TRUTH == RARE) & (labels == RARE)].all()
    assert torch.equal(labels[TRUTH < 3], sent[TRUTH < 3])
