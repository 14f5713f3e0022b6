import pytest
import torch

from tests.clusters import (
    CENTRES,
    CLASSES,
    GOOD_NAMES,
    MEANINGLESS_NAMES,
    PUBLIC,
    TRUTH,
    directions,
)
from tests.method.examples import accuracy, answers, guarded, joined, noisy, table, taught

OWN = table(range(5), 20, seed=2)
TEST = table(range(CLASSES), 30, seed=9)
OTHER = CLASSES - 1


def summaries(tables, is_noisy, label_count=CLASSES):
    if not is_noisy:
        return list(map(guarded, tables))
    return [noisy(one, 1, [at], label_count) for at, one in enumerate(tables)]


@pytest.mark.parametrize("is_noisy", [False, True])
@pytest.mark.parametrize("names", [GOOD_NAMES, MEANINGLESS_NAMES], ids=["named", "coded"])
def test_every_class_is_learnt_from_centres_alone(names, is_noisy):
    peers = [table(range(3, CLASSES), 40, seed) for seed in (3, 4)]
    assert (
        accuracy(taught(OWN, summaries(peers, is_noisy), is_noisy=is_noisy, names=names), TEST)
        > 0.97
    )


def test_with_no_peer_the_names_answer_for_the_classes_that_the_client_lacks():
    assert accuracy(taught(OWN, [], is_noisy=False, names=GOOD_NAMES), TEST) > 0.85


def test_claims_on_public_texts_teach_by_themselves_and_add_to_very_noisy_sums():
    claims = {"public": PUBLIC.embeddings, "claimed": 0.6 * torch.eye(CLASSES)[TRUTH]}
    assert accuracy(taught(OWN, [], is_noisy=False, **claims), TEST) > 0.97
    peers = [noisy(table(range(CLASSES), 10, seed=3), 3, [0])]
    without, beside = (taught(OWN, peers, is_noisy=True, **more) for more in ({}, claims))
    assert accuracy(beside, TEST) > accuracy(without, TEST) + 0.1


def with_strays(classes, each, strays, seed):
    """Return a table whose class `OTHER` has texts from anywhere."""
    anywhere = directions(strays, 1000 + seed), torch.full((strays,), OTHER)
    return joined(table(classes, each, seed), anywhere)


@pytest.mark.parametrize("is_noisy", [False, True])
def test_a_catch_all_class_is_answered_and_takes_few_texts_from_the_others(is_noisy):
    peers = [with_strays(range(3, OTHER), 40, 40, seed) for seed in (3, 4)]
    own = with_strays(range(5), 30, 40, seed=2)
    learnt = taught(own, summaries(peers, is_noisy), is_noisy=is_noisy, names=GOOD_NAMES)
    assert accuracy(learnt, with_strays([0], 0, 300, seed=9)) > 0.75
    assert accuracy(learnt, table(range(OTHER), 30, seed=9)) > 0.95


@pytest.mark.parametrize("is_noisy", [False, True])
def test_a_rare_class_is_named_about_as_often_as_it_occurs(is_noisy):
    def uneven(seed, size):
        sizes = enumerate([size * 97 // 100, size * 3 // 100])
        return joined(*(table([label], count, seed + label, 0.45) for label, count in sizes))

    peers = summaries([uneven(10 * at, 500) for at in (1, 2, 3)], is_noisy, label_count=2)
    learnt = taught(uneven(40, 500), peers, is_noisy=is_noisy, names=MEANINGLESS_NAMES[:2])
    texts, labels = uneven(50, 4000)
    named, nearest = answers(learnt, texts), (texts @ CENTRES[:2].T).argmax(dim=1)
    assert 60 < named.sum() < 240 < nearest.sum()
    assert 2 * (named * labels).sum() / (named.sum() + labels.sum()) > 0.5


def test_two_own_examples_of_a_class_that_is_common_at_the_peers_do_not_make_it_rare():
    own = joined(table([0, 1], 100, seed=2, spread=0.3), table([2], 2, seed=3, spread=0.3))
    peers = [guarded(table(range(3), 100, seed, spread=0.3)) for seed in (4, 5)]
    learnt = taught(own, peers, is_noisy=False, names=MEANINGLESS_NAMES[:3])
    assert accuracy(learnt, table([2], 300, seed=9, spread=0.3)) > 0.85
