"""Claims on probes, from the centres that a client measures to the labels that a peer names."""

from collections import Counter
from dataclasses import replace

import pytest
import torch
from torch.nn.functional import normalize

from fktke_flwr.clients.faulty import faulty_probe_claims
from fktke_flwr.clients.memory_update import own_anchors
from fktke_flwr.data.examples import Examples
from fktke_flwr.evaluation.metrics import f1_by_class
from fktke_flwr.memory.centres import decoded_centres
from fktke_flwr.memory.claims import Anchors, Claims
from fktke_flwr.memory.config import MemoryConfig
from fktke_flwr.memory.inflation import deflated, inflating_clients
from fktke_flwr.memory.memory import Memory
from fktke_flwr.memory.probe_claims import Measurements, ProbeClaims
from fktke_flwr.memory.store import MemoryStore
from fktke_flwr.memory.traces import search_traces
from fktke_flwr.models.centres import claims_on_probes
from fktke_flwr.models.crossval import EncodedClient
from fktke_flwr.privacy.guards import guarded_centres, guarded_claims
from tests.clusters import CENTRES, CLASSES, NAMES, PUBLIC, TRUTH, WIDTH, client, points
from tests.memory.examples import fitted, weigh

RANDOM = normalize(torch.randn(1500 + CLASSES, WIDTH, generator=torch.Generator().manual_seed(5)))
PROBES, MEANINGLESS_NAMES = RANDOM[:1500], RANDOM[1500:]
TEXTS = [f"probe {row}" for row in range(len(PROBES))]
EVERY_ROW = range(len(PROBES))
OWN = client(range(5))
PEERS = {"ann": client(range(3, 13), 40, seed=3), "bob": client(range(10, 20), 40, seed=4)}


def sent(labels, confidences, rows=EVERY_ROW):
    levels = (confidences[:, rows] * 255).round() / 255
    return Measurements.placed(labels[rows], levels, rows, len(PROBES))


def measured(peer, **how):
    return sent(*claims_on_probes(guarded_centres(peer, 3), PROBES), **how)


def hearing(said, own=OWN, memory=None):
    labels = [NAMES[label] for label in own.labels]
    anchors = own_anchors(Examples(own.examples.keys, labels), NAMES, own)
    config = MemoryConfig("fktke", 1, 1, 0, screening=True)
    blank = Memory.blank("me", "", config, NAMES, anchors)
    blank = replace(blank, name_embeddings=MEANINGLESS_NAMES, example_counts=Counter(labels))
    return (memory or blank).with_probe_claims(ProbeClaims.of(TEXTS, PROBES, False, said))


def evidence(fit, embeddings=PUBLIC.embeddings):
    return weigh(embeddings, *fit) + fit.memory.closeness.evidence(embeddings)


@pytest.fixture(scope="module")
def said():
    return {name: measured(peer) for name, peer in PEERS.items()}


def test_decoded_centres_are_those_that_the_peers_measured(said):
    centres = fitted(hearing(said)).memory.centres
    true = {name: guarded_centres(peer, 3) for name, peer in PEERS.items()}
    assert len(centres.items) == 2 * 10 * 3
    for (label, (name,), number, _), place in centres.pairs():
        assert place @ true[name][label][number] > 0.99


def test_every_class_is_learnt_with_no_public_text_and_names_that_say_nothing(said):
    assert (evidence(fitted(hearing(said))).argmax(dim=1) == TRUTH).float().mean() > 0.97


def test_names_fill_in_for_scarce_probes_only_if_they_say_something():
    scarce = hearing({name: measured(peer, rows=range(150)) for name, peer in PEERS.items()})
    codes = normalize(MEANINGLESS_NAMES[0] + 0.3 * MEANINGLESS_NAMES)
    named, coded, arbitrary = (
        decoded_centres(replace(scarce, name_embeddings=names)).centres
        for names in (CENTRES[:CLASSES], codes, MEANINGLESS_NAMES)
    )
    assert coded.embeddings.equal(arbitrary.embeddings)
    true = CENTRES[[one.label for one in named.items]]
    assert (named.embeddings * true).sum() > 1.1 * (coded.embeddings * true).sum()


def test_forgetting_a_peer_in_a_stored_memory_is_as_if_it_had_never_spoken(said, tmp_path):
    store = MemoryStore(tmp_path)
    store.write(whole := fitted(hearing(said)))
    assert evidence(store.read()).equal(evidence(whole))
    forgotten = fitted(store.read().memory.forgetting("bob"))
    assert evidence(forgotten).equal(evidence(fitted(hearing({"ann": said["ann"]}))))
    assert hearing(said, memory=forgotten.memory).peers == ["ann"]


def test_rounds_add_up_to_one_exchange(said):
    first, second = (
        {n: measured(one, rows=rows) for n, one in PEERS.items()}
        for rows in (range(700), range(700, 1500))
    )
    in_two = hearing(second, memory=hearing(first))
    assert evidence(fitted(in_two)).equal(evidence(fitted(hearing(said))))


def test_an_absent_peers_centres_outlast_a_change_of_the_probes(said):
    others = ProbeClaims.of([f"new {text}" for text in TEXTS], PROBES, False, {"ann": said["ann"]})
    memory = fitted(hearing(said).with_probe_claims(others)).memory
    assert [list(one.by_client) for one in memory.probe_claims] == [["bob"], ["ann"]]
    assert Counter(one.clients for one in memory.centres.items) == {("ann",): 30, ("bob",): 30}


def test_a_label_whose_centres_are_deleted_is_never_named(said):
    memory = fitted(hearing(said)).memory
    ids = [trace.id for trace in search_traces(memory, label=NAMES[19], peer="bob")]
    assert len(ids) == 3
    assert 19 not in evidence(fitted(memory.deleting(*ids))).argmax(dim=1)


def test_a_correction_draws_like_texts_along_against_the_centres(said):
    text, other = PUBLIC.embeddings[7:8], PUBLIC.embeddings[27:28]
    corrected = hearing(said).corrected(Anchors.of("correction", ["t"], [NAMES[0]], text))
    named = evidence(fitted(corrected), torch.cat([normalize(text + 0.2 * other), other]))
    assert named.argmax(dim=1).tolist() == [0, 7]


@pytest.mark.parametrize("fault", ["random", "permuted", "max-confidence", "colluding"])
def test_a_peer_that_lies_about_probes_is_excluded(fault):
    said = {f"peer{at}": measured(client(range(CLASSES), seed=at + 3)) for at in range(3)}
    lies = faulty_probe_claims(fault, client(range(CLASSES), seed=9), "eve", 0, PROBES, 3)
    memory = fitted(hearing(said | {"eve": sent(*lies)})).memory
    assert [n for n, one in memory.peer_standings.items() if one["standing"] != "heard"] == ["eve"]
    assert {one.clients[0] for one in memory.centres.items} == set(said)


def test_a_rare_class_is_named_about_as_often_as_it_occurs():
    def table(seed, size):
        (common, zeros), (rare, ones) = (
            points([label], count, seed + label, spread=0.45)
            for label, count in enumerate([size * 97 // 100, size * 3 // 100])
        )
        return replace(OWN, examples=common + rare, labels=torch.cat([zeros, ones]))

    fit = fitted(
        hearing({f"p{at}": measured(table(10 * at, 500)) for at in (1, 2, 3)}, table(40, 500))
    )
    test = table(50, 4000)
    named = evidence(fit, test.examples.embeddings).argmax(dim=1)
    nearest = (test.examples.embeddings @ CENTRES[:2].T).argmax(dim=1)
    assert 60 < named.sum() < 240 < nearest.sum()
    assert f1_by_class(test.labels.tolist(), named.tolist())[1] > 0.5


def beside_liars(fault, count, peers, held_by_liars=12):
    said = {f"peer{at}": measured(client(held, seed=at + 3)) for at, held in enumerate(peers)}
    lies = {
        f"eve{at}": sent(
            *faulty_probe_claims(
                fault, client(range(held_by_liars), seed=9), f"eve{at}", 0, PROBES, 3
            )
        )
        for at in range(count)
    }
    return fitted(hearing(said | lies))


def test_colluders_who_outnumber_the_honest_are_found_by_the_clients_own_classes():
    fit = beside_liars(
        "colluding-quietly", 5, [range(CLASSES - 1), range(CLASSES - 1), [CLASSES - 1]]
    )
    standings = {name: one["standing"] for name, one in fit.memory.peer_standings.items()}
    assert standings == {name: "excluded" if "eve" in name else "heard" for name in standings}
    assert (evidence(fit).argmax(dim=1) == TRUTH).float().mean() > 0.97


def test_one_wrong_centre_is_muted_and_the_rest_of_the_peer_is_heard():
    standing = beside_liars("wrong-centre", 1, [range(CLASSES)], 3).memory.peer_standings["eve0"]
    assert (standing["standing"], len(standing["muted_labels"])) == ("partly heard", 1)


def test_a_lone_experts_inflated_confidence_on_probes_is_mended():
    memory = beside_liars("inflated", 1, [range(12, CLASSES)]).memory
    assert memory.inflations == {"eve0": pytest.approx(0.2, abs=0.03)}
    theirs = [
        (one.label, place) for one, place in memory.centres.pairs() if one.clients == ("eve0",)
    ]
    assert {label for label, _ in theirs} == set(range(12))
    assert all(place @ CENTRES[label] > 0.9 for label, place in theirs)


def test_inflated_confidence_on_public_texts_is_scaled_down_to_the_peers():
    said = [guarded_claims(client(range(at, at + 8), seed=at + 3)) for at in (0, 4, 8, 12, 2)]
    labels, confidences = (torch.stack(side, dim=1) for side in zip(*said, strict=True))
    honest = Claims.from_table(PUBLIC.keys, list("abcde"), labels, confidences)
    assert inflating_clients(honest) == set()
    confidences[:, 4] += 0.2
    claims = Claims.from_table(PUBLIC.keys, list("abcde"), labels, confidences.clamp(max=1))
    assert inflating_clients(claims) == {"e"}
    assert (deflated(claims, {"e"}).confidences - honest.confidences).abs().mean() < 0.01


def test_an_accomplice_that_plays_unsure_does_not_hide_an_inflating_peer():
    said = [guarded_claims(client(range(12), seed=at + 3)) for at in range(7)]
    labels, confidences = (torch.stack(side, dim=1) for side in zip(*said, strict=True))
    confidences *= 0.7
    confidences[20:, 5] += 0.3
    confidences[:, 6] *= 0.3
    claims = Claims.from_table(PUBLIC.keys, list("abcdefg"), labels, confidences)
    assert inflating_clients(claims) == {"f"}


def test_an_honest_client_with_far_larger_classes_is_not_scaled_down():
    sizes = {"a": 6, "b": 8, "c": 12, "d": 20, "e": 40, "f": 120}
    untrained = client([0]).untrained
    said = [
        guarded_claims(EncodedClient(untrained, PUBLIC, *points(range(4), each, at + 3, 0.3)))
        for at, each in enumerate(sizes.values())
    ]
    labels, confidences = (torch.stack(side, dim=1) for side in zip(*said, strict=True))
    assert (confidences[:, 5] - confidences[:, :5].median(dim=1).values).median() > 0.1
    assert (
        inflating_clients(Claims.from_table(PUBLIC.keys, list(sizes), labels, confidences)) == set()
    )


def test_a_peer_whose_centres_are_longer_than_the_others_noisy_ones_is_heard():
    def claims(seed, length):
        centres = guarded_centres(client(range(seed % 2, CLASSES, 2), seed=seed), 1)
        return sent(*claims_on_probes({at: length * one for at, one in centres.items()}, PROBES))

    said = {f"small{at}": claims(at, 0.2) for at in range(3, 9)} | {"large": claims(10, 0.9)}
    standings = fitted(hearing(said)).memory.peer_standings
    assert {one["standing"] for one in standings.values()} == {"heard"}
