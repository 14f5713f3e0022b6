import math
from dataclasses import replace

import pytest
import torch

from fktke_flwr.method.claims import (
    PrivateClaims,
    class_share,
    familiarity,
    guarded_claims,
    unguarded_claims,
)
from fktke_flwr.method.release import Release
from fktke_flwr.models.encoded import Encoded, EncodedClient
from fktke_flwr.models.head import label_codes
from tests.clusters import CLASSES, NAMES, PUBLIC, TRUTH, WIDTH, client, points

COMMON, RARE = client([0, 1, 2]), 7


def at_cosines(cosines, labels):
    """Return a client with one public text, to which its examples have these cosines."""
    rows = torch.tensor([[cosine, math.sqrt(1 - cosine**2)] for cosine in [1, *cosines]])
    public, examples = (Encoded(one, one, []) for one in (rows[:1], rows[1:]))
    return EncodedClient(COMMON.untrained, public, examples, torch.tensor(labels))


def test_familiarity_skips_the_nearest_and_other_classes():
    own = at_cosines([1.0, 0.9, 0.8, 0.8, 0.8, 0.7, 0.1, 0.95], [0, 0, 0, 0, 0, 0, 0, 1])
    _, found = unguarded_claims(own, "familiarity", torch.tensor([[0.75, 0.25]]).log())
    assert found.item() == pytest.approx(0.8 + 0.05 * math.log(0.75))


@pytest.mark.parametrize(("labels", "expected"), [([0, 0], 0.3), ([0, 1], 0), ([1, 1], 0)])
def test_a_class_with_few_examples_is_hardly_familiar(labels, expected):
    own = at_cosines([1, 0.9], labels)
    found = familiarity(
        own.public.embeddings, own.examples.embeddings, own.labels, torch.tensor([0])
    )
    assert found.item() == pytest.approx(expected)


def test_a_class_has_a_full_share_of_its_own_texts_and_none_of_the_others():
    shares = class_share(client([3]), torch.full_like(TRUTH, 3))
    assert shares[TRUTH == 3].mean() == pytest.approx(1, abs=0.25)
    assert shares[TRUTH != 3].mean() == pytest.approx(0, abs=0.05)


def test_one_example_gives_its_own_text_no_share():
    own = replace(COMMON, examples=PUBLIC[torch.tensor([0])], labels=TRUTH[:1])
    assert not class_share(own, own.labels.expand(len(TRUTH))).any()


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


def privately(public, examples, labels):
    claims = PrivateClaims(public, CLASSES)
    exact = claims.space.sums(examples.embeddings, labels, range(len(labels)))
    return claims.of(Release.of(exact, 1, b"fixed"))


def test_one_release_teaches_the_classes_that_are_held():
    claimed, confidences = privately(PUBLIC.embeddings, *points([3, 4], 60, seed=5))
    held = (TRUTH == 3) | (TRUTH == 4)
    assert (claimed == TRUTH)[held].float().mean() > 0.9
    assert confidences[held].mean() > confidences[~held].mean() + 0.1


def test_a_small_class_is_claimed_less_surely_than_a_large_one():
    (large, threes), (small, fours) = points([3], 80, seed=5), points([4], 10, seed=6)
    claimed, confidences = privately(PUBLIC.embeddings, large + small, torch.cat([threes, fours]))
    assert (claimed[TRUTH == 4] == 4).float().mean() > 0.7
    assert confidences[TRUTH == 4].mean() < confidences[TRUTH == 3].mean() - 0.05


@pytest.mark.parametrize("copies", [0, 1, 5, 50])
def test_a_public_set_with_no_spread_gives_valid_claims(copies):
    _, confidences = privately(PUBLIC.embeddings[:1].repeat(copies, 1), *points([3], 50, seed=5))
    assert len(confidences) == copies
    assert ((confidences >= 0) & (confidences <= 1)).all()
