"""Claims on probes, from the centres that a client measures to the labels that a peer names."""

from collections import Counter

import pytest
import torch
from torch.nn.functional import normalize

from fktke_flwr.memory import operations
from fktke_flwr.memory.activation import Activation
from fktke_flwr.memory.fitting import fit
from fktke_flwr.memory.store import MemoryStore
from fktke_flwr.memory.traces import search_traces
from fktke_flwr.method.summaries import guarded_summary
from tests.clusters import (
    CENTRES,
    GOOD_NAMES,
    NAMES,
    PROBES,
    PUBLIC,
    TRUTH,
    WIDTH,
    client,
    directions,
)
from tests.memory.examples import (
    answers,
    corrected,
    deleting,
    editor_for,
    memory_of,
    on_probes,
    same_classifier,
    with_centres,
)

OWN = client(range(5))
PEERS = {"ann": client(range(3, 13), 40, seed=3), "bob": client(range(10, 20), 40, seed=4)}
NAMED, UNNAMED = memory_of(OWN, GOOD_NAMES, screening=True), memory_of(OWN, screening=True)

with_and_without_noise = pytest.mark.parametrize("is_noisy", [False, True])


def hearing(peers, is_noisy, memory=NAMED):
    said = {name: on_probes(PEERS[name], is_noisy, seed=name) for name in peers}
    return with_centres(memory, said, is_noisy)


def test_decoded_centres_are_those_that_the_peers_measured():
    centres = hearing(PEERS, is_noisy=False).heard.centres
    true = {name: guarded_summary(peer, 3) for name, peer in PEERS.items()}
    assert len(centres.items) == 2 * 10 * 3
    for centre, place in zip(centres.items, centres.vectors, strict=True):
        labels, measured = true[centre.client]
        assert (
            normalize(place, dim=0) @ measured[labels == NAMES.index(centre.label)][centre.number]
            > 0.99
        )


def test_every_class_is_learnt_with_no_public_text_and_names_that_say_nothing():
    named = answers(fit(hearing(PEERS, False, UNNAMED)), PUBLIC.embeddings)
    assert (named == TRUTH).float().mean() > 0.97


@with_and_without_noise
def test_the_injected_trace_is_a_centre_of_the_peer_that_knows_the_label(is_noisy):
    activation = Activation(fit(hearing(PEERS, is_noisy)), editor_for(NAMES, WIDTH))
    recalls = activation.recall(CENTRES[[7, 17]], *torch.tensor([[0, 0], [0, 0], [-1, -1]]))
    found = [activation.traces[at] for at in recalls.weightiest]
    assert [(one.origin, one.label, one.peers) for one in found] == [
        ("centre", NAMES[7], ("ann",)),
        ("centre", NAMES[17], ("bob",)),
    ]
    assert recalls.labels.tolist() == recalls.probabilities.argmax(dim=1).tolist() == [7, 17]


@with_and_without_noise
def test_forgetting_a_peer_in_a_stored_memory_is_as_if_it_had_never_spoken(is_noisy, tmp_path):
    store = MemoryStore(tmp_path)
    whole = store.write(hearing(PEERS, is_noisy))
    operations.forget(store, "bob")
    forgotten, never = store.read_fitted(), fit(hearing(["ann"], is_noisy))
    assert same_classifier(forgotten, never)
    assert not same_classifier(forgotten, whole)
    assert search_traces(forgotten) == search_traces(never)
    assert hearing(["bob"], is_noisy, forgotten.memory).peers == ["ann"]


@with_and_without_noise
def test_the_order_in_which_peers_are_heard_changes_nothing(is_noisy):
    in_two = hearing(["ann"], is_noisy, hearing(["bob"], is_noisy))
    assert same_classifier(fit(in_two), fit(hearing(PEERS, is_noisy)))


@with_and_without_noise
def test_deleting_a_centres_trace_is_as_if_the_peer_had_never_sent_it(is_noisy, tmp_path):
    store = MemoryStore(tmp_path)
    whole = store.write(hearing(["bob"], is_noisy))
    ids = [trace.id for trace in search_traces(whole, label=NAMES[19], peer="bob")]
    assert len(ids) == (1 if is_noisy else 3)
    for one in ids:
        operations.delete_trace(store, one)

    labels, confidences = on_probes(PEERS["bob"], is_noisy, seed="bob")
    never = with_centres(
        NAMED, {"bob": (labels[labels != 19], confidences[labels != 19])}, is_noisy
    )
    left = store.read_fitted()
    assert not search_traces(left, label=NAMES[19], peer="bob")
    torch.testing.assert_close(left.learnt.means, fit(never).learnt.means)
    assert (whole.learnt.means - left.learnt.means)[19] @ CENTRES[19] > 0.1


def test_a_deleted_centre_stays_out_when_the_peer_sends_it_again():
    ids = {one.id for one in hearing(["bob"], False).heard.centres.items[:2]}
    items = hearing(["bob"], False, deleting(NAMED, *ids)).heard.centres.items
    assert len(items) == 28
    assert not ids & {one.id for one in items}


def test_a_label_with_no_centre_is_answered_by_its_name_until_that_is_deleted():
    memory = hearing(["ann"], is_noisy=False)
    [name] = search_traces(fitted := fit(memory), label=NAMES[19])
    assert not name.peers
    assert 19 in answers(fitted, PUBLIC.embeddings)
    assert 19 not in answers(fit(deleting(memory, name.id)), PUBLIC.embeddings)


def test_a_correction_draws_like_texts_along_against_the_centres():
    text, other = PUBLIC.embeddings[7:8], PUBLIC.embeddings[27:28]
    memory = corrected(hearing(PEERS, False, UNNAMED), "t", NAMES[1], text)
    assert answers(fit(memory), torch.cat([normalize(text + 0.2 * other), other])).tolist() == [
        1,
        7,
    ]


def test_centres_follow_the_probes_into_another_encoders_space():
    centres = hearing(PEERS, is_noisy=False).heard.centres
    rotation = torch.linalg.qr(directions(WIDTH, seed=8)).Q
    moved = centres.moved(lambda texts: PROBES @ rotation)
    assert Counter(one.client for one in moved.items) == {"ann": 30, "bob": 30}
    torch.testing.assert_close(moved.vectors, centres.vectors @ rotation, atol=1e-3, rtol=0)
