import pytest
import torch
from torch.nn.functional import normalize

from fktke_flwr.method.posterior import Posterior
from fktke_flwr.method.summaries import Summary
from tests.clusters import CENTRES, CLASSES, GOOD_NAMES, MEANINGLESS_NAMES, PROBES, directions
from tests.method.examples import NOTHING, guarded, noisy, sums_of, table

OWN = table(range(5), 20, seed=2)
EVERY = table(range(CLASSES), 10, seed=3)


def prior(names=GOOD_NAMES, own=OWN):
    return Posterior.prior(names, *own, NOTHING[0], PROBES)


def given(summaries, own=OWN, **how):
    return prior(own=own, **how).given_sums(sums_of(summaries, is_noisy=True), *own)


def closeness(posterior):
    return (normalize(posterior.means) * CENTRES).sum(dim=1)


def test_counts_are_estimated_and_most_empty_classes_get_none():
    peers = [noisy(table(range(10), each, seed=each), 1, [each]) for each in (20, 40, 80)]
    counts = given(peers)[1].view(3, CLASSES)
    ratios = counts[:, :10].mean(dim=1) / torch.tensor([20, 40, 80])
    assert ratios.tolist() == pytest.approx([1, 1, 1], abs=0.25)
    assert (counts[:, 10:] == 0).float().mean() > 0.8


def test_several_releases_of_one_peer_teach_more_than_one():
    once, four_times = (given([noisy(EVERY, 1.5, range(count))])[0] for count in (1, 4))
    assert 1 - closeness(four_times)[5:].mean() < 0.8 * (1 - closeness(once)[5:].mean())
    assert four_times.doubts.mean() < once.doubts.mean()


def test_own_examples_join_noisy_sums_and_both_beat_either():
    own, names = table(range(CLASSES), 2, seed=2), MEANINGLESS_NAMES
    heard, _ = given([noisy(EVERY, 0.7, [0])], own, names=names)
    both, alone = heard.given_examples(*own), prior(names, own).given_examples(*own)
    assert closeness(both).mean() > max(closeness(one).mean() for one in (heard, alone)) + 0.02


def test_names_that_foretell_the_own_classes_join_noisy_sums_and_both_beat_either():
    peer = noisy(EVERY, 1, [0])
    by_sums = (normalize(peer.centres) * CENTRES).sum(dim=1)
    best = max(by_sums[5:].mean(), closeness(prior())[5:].mean())
    assert closeness(given([peer])[0])[5:].mean() > best + 0.02


def test_every_centre_is_found_although_the_names_say_nothing():
    peers = [noisy(table(range(CLASSES), 30, seed=at), 1, [at]) for at in (3, 4)]
    codes = normalize(MEANINGLESS_NAMES[0] + 0.3 * MEANINGLESS_NAMES)
    for names in (MEANINGLESS_NAMES, codes):
        heard, _ = given(peers, names=names)
        assert (heard.means @ CENTRES.T).argmax(dim=1).tolist() == list(range(CLASSES))
        assert closeness(heard)[5:].mean() > 0.8


def scaled_by(factor, examples):
    honest = sums_of([noisy(examples, 1, [0])], is_noisy=True)
    return prior().given_sums(honest._replace(vectors=factor * honest.vectors), *OWN)[0].precisions


def test_noise_that_is_scaled_to_a_huge_class_gains_no_weight():
    assert scaled_by(1000, NOTHING).sum() < 0.1 * scaled_by(1, EVERY).sum()


def test_a_class_that_is_claimed_huge_weighs_no_more_than_a_large_honest_one():
    large = table(range(CLASSES), 100, seed=3)
    assert scaled_by(1000, EVERY).sum() < scaled_by(1, large).sum()


def test_a_stray_centre_does_not_take_a_mean_beyond_all_centres():
    honest = [guarded(table(range(CLASSES), 20, seed)) for seed in (3, 4, 5)]
    stray = Summary(torch.arange(CLASSES), directions(CLASSES, seed=30))
    for summaries in (honest, [*honest, stray], [stray]):
        heard, _ = prior().given_sums(sums_of(summaries, is_noisy=False), *OWN)
        assert heard.means.norm(dim=1).max() < 1.25


@pytest.mark.parametrize("releases", [1, 20])
def test_no_peer_outweighs_the_clients_own_examples(releases):
    giant = noisy(table(range(CLASSES), 500, seed=3), 0.1, range(releases))
    heard, own = given([giant])[0], prior().given_examples(*table(range(CLASSES), 500, seed=4))
    assert (heard.precisions < 1.05 * own.precisions).all()
    assert (given([giant, giant])[0].precisions > 1.9 * heard.precisions).all()


def test_a_client_with_no_examples_and_no_peers_has_a_finite_posterior():
    heard, counts = given([], NOTHING)
    assert heard.means.isfinite().all()
    assert heard.doubts.isfinite().all()
    assert not len(counts)
