from unittest.mock import Mock

import numpy as np
import pytest
from flwr.common import Code, FitRes, Status, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server import SimpleClientManager
from hypothesis import given
from hypothesis import strategies as st

from fktke_flwr.method.screening.public_texts import screen
from strategies.fktke import Relay
from strategies.messages import Broadcast, Exchange, rows_of_round, unpack_deliveries
from strategies.roster import ExchangeError, SimulatedRoster
from strategies.sparse_relay import Shortlist


def reply(name, labels=(0, 1), levels=(9, 255), dtype=np.uint8, extra=(), **metrics):
    arrays = [np.array(labels, dtype), np.array(levels, np.uint8), *extra]
    metrics = {"client": name, "fingerprint": "same", **metrics}
    return None, FitRes(Status(Code.OK, ""), ndarrays_to_parameters(arrays), 0, metrics)


def delivered(ins, relay):
    arrays = parameters_to_ndarrays(ins.parameters)
    [only] = unpack_deliveries(arrays, ins.config["deliveries"], relay.exchange)
    return only.broadcasts


@pytest.fixture
def log():
    return Mock(relayed_before=lambda number: {}, sparse_before=list)


@pytest.fixture
def nodes():
    manager = SimpleClientManager()
    manager.register(Mock(cid="only"))
    return manager


@pytest.fixture
def relay(log, nodes):
    asking = Relay(SimulatedRoster(["a", "b", "c"]), Exchange(1, 2, 3, "same"), log, "xyz", screen)
    asking.configure_fit(1, None, nodes)
    return asking


def test_each_client_gets_every_other_broadcast_unchanged(relay, log, nodes):
    relay.aggregate_fit(1, [reply("c", (2, 2), (5, 6)), reply("a"), reply("b", (1, 0), (7, 8))], [])
    a, b, c = (delivered(ins, relay) for _, ins in relay.configure_evaluate(1, None, nodes))

    assert [list(a), list(b), list(c)] == [["b", "c"], ["a", "c"], ["a", "b"]]
    assert np.array([one.arrays for one in a.values()]).tolist() == [
        [[1, 0], [7, 8]],
        [[2, 2], [5, 6]],
    ]
    number, logged = log.relayed.call_args.args
    assert (number, list(logged)) == (1, ["a", "b", "c"])


def test_only_a_client_that_asks_gets_a_shortlist(relay, nodes):
    replies = [reply("a", sparse=True), reply("b", (1, 0), (7, 8)), reply("c", (2, 2), (9, 6))]
    relay.aggregate_fit(1, replies, [])
    a, b, _ = (ins for _, ins in relay.configure_evaluate(1, None, nodes))
    told = Shortlist.decode(*parameters_to_ndarrays(a.parameters), 2, 3)
    assert list(told.standings) == ["b", "c"]
    assert told.speakers.tolist() == [[1, 0], [0, 1]]
    assert told.confidence_levels.tolist() == [[9, 8], [7, 6]]
    assert "deliveries" in b.config


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (reply("b", labels=(0, 3)), "label 3 is out of range"),
        (reply("b", labels=(0, 1, 2)), r"got uint8\[3\]"),
        (reply("b", dtype=np.float32), "got float32"),
        (reply("b", extra=[np.zeros(4)]), "float64"),
        (reply("b", fingerprint="other"), "public set or label set"),
        (reply("b", failure="its disk is full"), "its disk is full"),
    ],
)
def test_a_bad_broadcast_names_its_client_and_is_not_relayed(relay, log, bad, cause):
    with pytest.raises(ExchangeError, match=f"^client b: .*{cause}"):
        relay.aggregate_fit(1, [reply("a"), bad, reply("c")], [])
    log.relayed.assert_not_called()


def test_a_client_with_no_reply_is_the_one_that_crashed(relay):
    with pytest.raises(ExchangeError, match=r"^client c: the client crashed .*ActorDiedError"):
        relay.aggregate_fit(1, [reply("a"), reply("b")], [ValueError("ActorDiedError")])


@pytest.mark.parametrize("name", ["a", "stranger"])
def test_nobody_speaks_twice_or_uninvited(relay, name):
    with pytest.raises(ExchangeError, match=f"client {name}"):
        relay.aggregate_fit(1, [reply("a"), reply("b"), reply("c"), reply(name)], [])


@given(st.integers(1, 500), st.data())
def test_the_rounds_cover_the_public_set_once(size, data):
    rounds = data.draw(st.integers(1, size))
    batches = [rows_of_round(number, rounds, size) for number in range(1, rounds + 1)]
    assert all(batches)
    assert [row for batch in batches for row in batch] == list(range(size))


@given(st.sampled_from([2, 256, 257, 1000]), st.floats(0, 1))
def test_a_claim_survives_the_wire(label_count, confidence):
    sent = Broadcast.encode(np.array([label_count - 1]), np.array([confidence]), label_count)
    received = Exchange(1, 1, label_count, "").read(sent.arrays, 1)
    assert received.labels[0] == label_count - 1
    assert abs(received.confidences[0] - confidence) <= 0.5 / 255 + 1e-9


def test_a_client_that_sits_a_round_out_is_still_told_what_the_others_said(log, nodes):
    roster = SimulatedRoster(["a", "b", "c"], participation=0.6)
    relay = Relay(roster, Exchange(1, 2, 3, "same"), log, "xyz", screen)
    asked = [ins.config["client"] for _, ins in relay.configure_fit(1, None, nodes)]
    assert len(asked) == 2
    relay.aggregate_fit(1, list(map(reply, asked)), [])
    for _, ins in relay.configure_evaluate(1, None, nodes):
        assert list(delivered(ins, relay)) == [
            name for name in asked if name != ins.config["client"]
        ]


def on_probes(labels=(2, 0), probes=3):
    levels = np.arange(len(labels) * probes).astype(np.uint8)
    return [np.array(labels, np.uint8), levels.reshape(-1, probes)]


@pytest.fixture
def probing(log, nodes):
    exchange = Exchange(1, 2, 3, "same", 3, "these")
    asking = Relay(SimulatedRoster(["a", "b", "c"]), exchange, log, "xyz", screen)
    asking.configure_fit(1, None, nodes)
    return asking


def test_claims_on_probes_are_relayed_whole_even_to_a_client_that_sends_none(probing, nodes):
    centres = {"b": on_probes((2, 0, 2, 1)), "c": on_probes(())}
    replies = [reply(name, extra=said, probes="these") for name, said in centres.items()]
    probing.aggregate_fit(1, [reply("a", sparse=True), *replies], [])
    a, b, _ = (delivered(ins, probing) for _, ins in probing.configure_evaluate(1, None, nodes))
    assert a["b"].on_probes.repeats(Broadcast(*centres["b"]))
    assert a["c"].on_probes.repeats(Broadcast(*centres["c"]))
    assert b["a"].on_probes is None


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (reply("b", extra=on_probes(), probes="others"), "its probes differ"),
        (reply("b", extra=on_probes(probes=4), probes="these"), r"got .*uint8\[2, 4\]"),
        (reply("b", extra=on_probes([1] * 101), probes="these"), "a label has over 100 centres"),
        (reply("b", extra=on_probes((0, 1, 3)), probes="these"), "label 3 is out of range"),
    ],
)
def test_bad_claims_on_probes_are_refused(probing, bad, cause):
    with pytest.raises(ExchangeError, match=f"^client b: .*{cause}"):
        probing.aggregate_fit(1, [reply("a"), bad, reply("c")], [])


@given(st.integers(1, 9), st.lists(st.integers(0, 4), max_size=12))
def test_the_rounds_carry_every_centre_once_and_all_of_a_label_together(rounds, labels):
    exchange = Exchange(rounds, 0, 5, "", 3)
    whole = Broadcast(*np.zeros((2, 0), np.uint8), Broadcast(*on_probes(sorted(labels))))
    parts = [
        exchange.read(exchange.part(whole, number).arrays, number).on_probes
        for number in range(1, rounds + 1)
    ]
    joined = map(np.concatenate, zip(*(one.arrays for one in parts), strict=True))
    assert Broadcast(*joined).repeats(whole.on_probes)
    assert sum(len({*one.labels}) for one in parts) == len({*labels})


def test_a_centre_outside_its_round_is_refused():
    with pytest.raises(ValueError, match="round 1 is for the centres of the labels in"):
        Exchange(2, 0, 4, "", 3).read([*np.zeros((2, 0), np.uint8), *on_probes([2])], 1)
