import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fktke_flwr.method.probes import lengthened
from fktke_flwr.method.screening.centres import OwnView, screen_centres
from fktke_flwr.method.summaries import sums_by
from tests.clusters import CENTRES, CLASSES, GOOD_NAMES, NAMES
from tests.method.examples import noisy, table

IS_HELD = torch.arange(CLASSES) < 5
OWN = OwnView(CENTRES.where(IS_HELD[:, None], GOOD_NAMES).numpy(), IS_HELD.numpy())
EVERY = range(CLASSES)

pytestmark = pytest.mark.parametrize("is_noisy", [False, True])


def centres(classes, is_noisy, seed, each=30):
    embeddings, labels = examples = table(classes, each, seed)
    if is_noisy:
        return lengthened(noisy(examples, 1, [seed]).centres)
    return sums_by(labels, embeddings, CLASSES)


def honest(count, is_noisy, classes=EVERY):
    return {f"h{at}": centres(classes, is_noisy, seed=at + 3) for at in range(count)}


def doubted(said, is_noisy, own=OWN, trusted=()):
    sent, noise = torch.stack(list(said.values())).numpy(), float(is_noisy)
    standings = screen_centres(list(said), NAMES, sent, noise, own, trusted)
    found = {name: one["muted_labels"] or one["standing"] for name, one in standings.items()}
    return {name: one for name, one in found.items() if one != "heard"}


@pytest.mark.parametrize("own", [OWN, None])
@pytest.mark.parametrize("boast", [1, 1000])
def test_a_peer_with_permuted_labels_is_excluded_however_large_it_claims_to_be(
    is_noisy, own, boast
):
    said = honest(3, is_noisy) | {"eve": boast * centres(EVERY, is_noisy, seed=20).roll(1, 0)}
    assert doubted(said, is_noisy, own) == {"eve": "excluded"}
    assert doubted(said, is_noisy, own, trusted={"eve"}).get("eve") != "excluded"


def test_a_colluding_majority_is_excluded_and_the_honest_are_not(is_noisy):
    liars = {f"eve{at}": centres(EVERY, is_noisy, seed=20 + at).roll(1, 0) for at in range(5)}
    assert doubted(honest(3, is_noisy) | liars, is_noisy) == dict.fromkeys(liars, "excluded")


@pytest.mark.parametrize("label", [2, 12])
def test_one_wrong_centre_mutes_only_its_label(is_noisy, label):
    wrong = centres(EVERY, is_noisy, seed=20)
    wrong[label] = wrong[17]
    assert doubted(honest(3, is_noisy) | {"eve": wrong}, is_noisy) == {"eve": [NAMES[label]]}


def test_a_lone_expert_is_heard_though_the_labels_names_point_elsewhere(is_noisy):
    misleading = OWN.centres.copy()
    misleading[15:] = np.roll(misleading[15:], 1, axis=0)
    said = honest(4, is_noisy, range(15)) | {"expert": centres(range(15, CLASSES), is_noisy, 20)}
    assert not doubted(said, is_noisy, OwnView(misleading, OWN.is_held))


def test_one_word_against_another_excludes_neither(is_noisy):
    said = honest(1, is_noisy) | {"eve": centres(EVERY, is_noisy, seed=20).roll(1, 0)}
    assert not doubted(said, is_noisy, own=None)


@pytest.mark.parametrize("seed", range(3))
def test_honest_peers_of_very_uneven_sizes_are_not_doubted(is_noisy, seed):
    rng = np.random.default_rng(seed)
    said = {
        f"h{at}": centres(rng.permutation(CLASSES)[:count], is_noisy, 10 * seed + at + 3, each)
        for at, (count, each) in enumerate([(2, 500), (20, 8), (5, 8), (12, 100), (1, 10), (8, 30)])
    }
    assert not doubted(said, is_noisy)


@given(st.data(), st.integers(0, 5))
def test_any_centres_get_a_standing_and_the_trusted_are_never_excluded(is_noisy, data, clients):
    sent = data.draw(arrays(np.int8, (clients, 3, 4))) / 127
    names = list("abcde"[:clients])
    standings = screen_centres(names, NAMES[:3], sent, 0.1 * is_noisy, trusted={"a"})
    assert sorted(standings) == names
    assert not clients or standings["a"]["standing"] != "excluded"
