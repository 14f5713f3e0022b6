import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import normalize

from fktke_flwr.method.calibration import (
    HarmLimit,
    catch_all,
    harm_limit,
    temperature,
    with_near_copies,
)
from fktke_flwr.method.summaries import FEWEST_IN_A_CLASS
from tests.clusters import directions
from tests.method.examples import joined, own_examples, table

EVERY_LABEL = torch.ones(3, dtype=torch.bool)


def test_near_copies_share_a_key_and_other_texts_keep_theirs():
    texts = directions(30, seed=1)
    copies = normalize(texts + 0.2 * directions(30, seed=2))
    keys = torch.randperm(60, generator=torch.Generator().manual_seed(0))
    least = keys[:30].minimum(keys[30:])
    assert with_near_copies(torch.cat([texts, copies]), keys).equal(least.repeat(2))


def test_a_chain_of_near_copies_shares_one_key():
    angles = 0.3 * torch.arange(5)
    chain = torch.stack([angles.cos(), angles.sin()], dim=1)
    assert with_near_copies(chain, torch.arange(5) + 7).tolist() == [7] * 5


def test_a_class_from_anywhere_is_a_catch_all():
    strays = directions(30, seed=11), torch.full((30,), 7)
    assert catch_all(own_examples(*joined(table(range(5), 30, seed=2), strays))) == 7


@pytest.mark.parametrize(
    "spreads", [[0.12] * 5, [0.12] * 4 + [0.25], [0.5] * 5, [0.4] * 4 + [2], [0.12, 2]]
)
def test_broad_ordinary_classes_are_no_catch_all(spreads):
    classes = [table([label], 30, label + 2, spread) for label, spread in enumerate(spreads)]
    assert catch_all(own_examples(*joined(*classes))) is None


def held_out(examples):
    """Return evidence and examples of label 0, from each one's lead and what its edit loses."""
    leads, losses = torch.tensor(examples).T
    alone, named = (losses < 1).long(), torch.tensor([0, 2, 1])[losses + 1]
    evidence = leads[:, None] * torch.eye(3)[named]
    return evidence, own_examples(evidence, torch.zeros_like(leads), alone)


@given(
    st.lists(
        st.tuples(st.integers(1, 5), st.integers(-1, 1)), min_size=FEWEST_IN_A_CLASS, max_size=20
    ),
    st.sampled_from([0, 0.1, 0.5]),
)
def test_the_margin_is_the_least_that_keeps_the_tolerance(examples, tolerance):
    def cost(margin):
        return sum(loss for lead, loss in examples if lead > margin) / len(examples)

    found = harm_limit(*held_out(examples), EVERY_LABEL, tolerance)
    assert found.margin == next(margin for margin in range(6) if cost(margin) <= tolerance)
    assert (found.loss, found.unrestrained_loss) == pytest.approx((cost(found.margin), cost(0)))


def test_a_label_that_the_client_does_not_take_does_no_harm():
    harmed = held_out([(2, 1)] * 10)
    assert harm_limit(*harmed, EVERY_LABEL, 0) == HarmLimit(2, 0, 1)
    assert harm_limit(*harmed, torch.tensor([True, False, True]), 0) == HarmLimit(0, 0, 0)


def test_too_few_examples_give_no_estimate_of_harm():
    assert harm_limit(*held_out([(2, 1)] * (FEWEST_IN_A_CLASS - 1)), EVERY_LABEL, 0) == HarmLimit()


def test_many_examples_find_the_temperature_and_few_hardly_move_it():
    generator = torch.Generator().manual_seed(0)
    evidence = 0.1 * torch.randn(3000, 3, generator=generator)
    labels = (evidence / 0.06).softmax(dim=1).multinomial(1, generator=generator)[:, 0]
    many, few = (
        float(temperature(evidence[:count], labels[:count], torch.ones(count), 0.03))
        for count in (3000, 5)
    )
    assert (many, few) == pytest.approx((0.06, 0.03), rel=0.15)
