from dataclasses import replace
from functools import cache

import pytest
import torch

from fktke_flwr.clients.faulty import Liar
from fktke_flwr.memory.fitting import fit
from fktke_flwr.memory.traces import consolidate
from fktke_flwr.method.claims import guarded_claims, unguarded_claims
from fktke_flwr.models.encoded import EncodedClient
from tests.clusters import (
    CLASSES,
    GOOD_NAMES,
    MEANINGLESS_NAMES,
    NAMES,
    PUBLIC,
    TRUTH,
    client,
    points,
)
from tests.memory.examples import (
    answers,
    doubted,
    forgetting,
    memory_of,
    on_probes,
    same_classifier,
    vouching,
    with_centres,
    with_claims,
)

RARE = 19


@cache
def honest():
    """Six clients, of which three or more hold each class but the rare one."""
    held = [[label for label in range(RARE) if (label + at) % 6 < 4] for at in range(6)]
    return {f"h{at}": client(classes, seed=at + 2) for at, classes in enumerate(held)}


@cache
def honest_claims():
    return {name: unguarded_claims(one, "full") for name, one in honest().items()}


def faulty_claims(fault, source, name, seed):
    return Liar(fault, source, name, seed).claims(None, 1)[0]


def with_liars(fault, seed=0):
    sources = ["h1", "h1" if fault == "colluding" else "h2"]
    liars = {f"liar{at}": honest()[name] for at, name in enumerate(sources)}
    return honest_claims() | {n: faulty_claims(fault, one, n, seed) for n, one in liars.items()}


def hearing(said, screening=True):
    return with_claims(replace(memory_of(screening=screening), owner="h0"), said)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "fault", ["random", "permuted", "max-confidence", "trained-on-public", "colluding"]
)
def test_with_two_liars_the_memory_is_that_of_a_clean_run(fault, seed):
    screened, clean = fit(hearing(with_liars(fault, seed))), fit(hearing(honest_claims()))
    assert doubted(screened) == {"liar0": "excluded", "liar1": "excluded"}
    assert screened.standings["liar0"]["reason"]
    assert same_classifier(screened, clean)
    unscreened = fit(hearing(with_liars(fault, seed), screening=False)).learnt.classifier
    assert not torch.allclose(
        clean.learnt.classifier.coefficients, unscreened.coefficients, atol=0.01
    )


def test_a_peer_that_lies_about_one_class_is_heard_on_the_others():
    said = honest_claims() | {"liar": faulty_claims("single-class", honest()["h1"], "liar", 1)}
    fitted = fit(hearing(said))
    [muted] = fitted.standings["liar"]["muted_labels"]
    assert doubted(fitted) == {"liar": "partly heard"}
    taught = {trace.label for _, trace in consolidate(fitted) if "liar" in trace.peers}
    assert muted not in taught
    assert len(taught) > 5


@pytest.mark.parametrize("classes", [[RARE], [RARE, 0, 1]])
@pytest.mark.parametrize("fault", [None, "random", "colluding"])
def test_a_lone_expert_is_kept_though_others_have_a_stray_example(classes, fault):
    said = (with_liars(fault) if fault else honest_claims()) | {
        "expert": unguarded_claims(client(classes), "full")
    }
    said |= {
        f"novice{seed}": unguarded_claims(client([RARE], each=2, seed=seed), "full")
        for seed in (8, 9)
    }
    fitted = fit(hearing(said))
    assert "expert" not in doubted(fitted)
    believed = {row for row, t in consolidate(fitted) if t.label == NAMES[RARE] and t.belief > 0.5}
    assert len(believed & set(TRUTH.eq(RARE).nonzero()[:, 0].tolist())) >= 18


def test_one_word_against_another_excludes_neither():
    said = with_liars("permuted")
    assert not doubted(fit(hearing({name: said[name] for name in ("h0", "liar0")})))


def test_the_operator_has_the_last_word():
    memory = forgetting(vouching(hearing(with_liars("permuted")), "liar0"), "h3")
    fitted = fit(memory)
    assert doubted(fitted) == {"h3": "blocked", "liar0": "vouched for", "liar1": "excluded"}
    assert "liar0" in fitted.credible.claims.clients
    unvouched = memory.changed(memory.changes.resetting("liar0", unblock=False))
    assert doubted(fit(unvouched))["liar0"] == "excluded"


@pytest.mark.parametrize("seed", range(3))
def test_peers_that_are_all_as_noisy_as_each_other_are_not_excluded(seed):
    generator = torch.Generator().manual_seed(seed)

    def noisy(labels, confidences):
        is_kept = torch.rand(len(labels), generator=generator) < 0.5
        strays = torch.randint(len(NAMES), labels.shape, generator=generator)
        return labels.where(is_kept, strays), confidences

    fitted = fit(hearing({name: noisy(*said) for name, said in honest_claims().items()}))
    standings = fitted.standings.values()
    assert min(one["agreement"] - one["overruling"] for one in standings) < 0.4
    assert "excluded" not in {one["standing"] for one in standings}


def test_honest_clients_of_very_different_sizes_are_not_doubted():
    untrained = client([0]).untrained
    said = {
        f"h{at}": guarded_claims(
            EncodedClient(untrained, PUBLIC, *points(range(4), each, at + 3, 0.3))
        )
        for at, each in enumerate([6, 8, 12, 20, 40, 120])
    }
    assert not doubted(fit(hearing(said)))


OWN = client(range(5))
ALONE = {
    False: memory_of(OWN, MEANINGLESS_NAMES, screening=True),
    True: memory_of(OWN, GOOD_NAMES, screening=True),
}

with_and_without_noise = pytest.mark.parametrize("is_noisy", [False, True])


@cache
def sent(classes, is_noisy, seed):
    return on_probes(client(classes, seed=seed), is_noisy, seed)


def beside_liars(fault, count, peers, is_noisy, held_by_liars=range(12)):
    said = {f"peer{at}": sent(held, is_noisy, at + 3) for at, held in enumerate(peers)}
    for at in range(count):
        liar = Liar(fault, client(held_by_liars), f"eve{at}", 0)
        said[liar.name] = liar.distorted(sent(held_by_liars, is_noisy, at + 20))
    return fit(with_centres(ALONE[is_noisy], said, is_noisy))


@with_and_without_noise
@pytest.mark.parametrize("fault", ["random", "permuted", "max-confidence", "colluding"])
def test_a_peer_that_lies_about_probes_is_excluded(fault, is_noisy):
    peers = [range(CLASSES)] * 3
    fitted = beside_liars(fault, 1, peers, is_noisy, range(CLASSES))
    assert doubted(fitted) == {"eve0": "excluded"}
    assert same_classifier(fitted, beside_liars(fault, 0, peers, is_noisy))


@with_and_without_noise
def test_colluders_who_outnumber_the_honest_are_found_by_the_clients_own_classes(is_noisy):
    peers = [range(CLASSES - 1), range(CLASSES - 1), range(CLASSES - 1, CLASSES)]
    fitted = beside_liars("colluding-quietly", 5, peers, is_noisy)
    assert doubted(fitted) == {f"eve{at}": "excluded" for at in range(5)}
    assert (answers(fitted, PUBLIC.embeddings) == TRUTH).float().mean() > 0.97


@with_and_without_noise
def test_one_wrong_centre_is_muted_and_the_rest_of_the_peer_is_heard(is_noisy):
    fitted = beside_liars("wrong-centre", 1, [range(CLASSES)] * 3, is_noisy, range(3))
    assert doubted(fitted) == {"eve0": "partly heard"}
    [muted] = fitted.standings["eve0"]["muted_labels"]
    taught = {one.label for one in fitted.credible.centres.items if one.client == "eve0"}
    assert muted not in taught >= set(NAMES[1:3]) - {muted}


def test_a_lone_expert_gains_nothing_by_inflating_its_confidences_on_probes():
    honest, inflated = (
        beside_liars(fault, 1, [range(12, CLASSES)], False)
        for fault in ("huge-classes", "inflated")
    )
    assert not doubted(inflated)
    torch.testing.assert_close(inflated.learnt.means, honest.learnt.means, atol=0.01, rtol=0)
