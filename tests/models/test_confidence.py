import math

import pytest
import torch

from fktke_flwr.models.confidence import class_share, familiarity, is_covered
from tests.clusters import PUBLIC, TRUTH, client, points

TEXT = torch.tensor([[1.0, 0.0]])


def at_cosines(*cosines):
    return torch.tensor([[cosine, math.sqrt(1 - cosine**2)] for cosine in cosines])


def test_familiarity_skips_the_nearest_and_other_classes():
    own = at_cosines(1.0, 0.9, 0.8, 0.8, 0.8, 0.7, 0.1, 0.95)
    scores = torch.tensor([[0.75, 0.25]]).log()
    found = familiarity(scores, TEXT, own, torch.tensor([0, 0, 0, 0, 0, 0, 0, 1]))
    assert found.item() == pytest.approx(0.8 + 0.05 * math.log(0.75))


@pytest.mark.parametrize(("labels", "expected"), [([0, 0], 0.3), ([0, 1], 0), ([1, 1], 0)])
def test_a_class_with_few_examples_is_hardly_familiar(labels, expected):
    found = familiarity(torch.tensor([[99.0, 0]]), TEXT, at_cosines(1, 0.9), torch.tensor(labels))
    assert found.item() == pytest.approx(expected)


def test_a_class_has_a_full_share_of_its_own_texts_and_none_of_the_others():
    own, named = client([3]), torch.full_like(TRUTH, 3)
    shares = class_share(named, PUBLIC.embeddings, own.examples.embeddings, own.labels)
    assert shares[TRUTH == 3].mean() == pytest.approx(1, abs=0.25)
    assert shares[TRUTH != 3].mean() == pytest.approx(0, abs=0.05)


def test_one_example_gives_its_own_text_no_share():
    label = TRUTH[:1]
    assert not class_share(
        label.expand(len(TRUTH)), PUBLIC.embeddings, PUBLIC.embeddings[:1], label
    ).any()


def test_a_class_is_covered_only_by_public_texts_of_its_kind():
    examples, _ = points([3], 20, seed=5)
    assert is_covered(PUBLIC.embeddings, examples.embeddings)
    assert not is_covered(PUBLIC.embeddings[TRUTH != 3], examples.embeddings)
