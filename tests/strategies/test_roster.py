"""The relay among sites that fail."""

from unittest.mock import Mock

import numpy as np
import pytest
from flwr.common import (
    Code,
    EvaluateRes,
    FitRes,
    Parameters,
    Status,
    ndarrays_to_parameters,
    parameters_to_ndarrays,
)
from flwr.server import SimpleClientManager
from hypothesis import given
from hypothesis import strategies as st

from fktke_flwr.memory.screening import screen
from strategies.fktke import Relay
from strategies.messages import Broadcast, Exchange, unpack_deliveries
from strategies.roster import ExchangeError, SiteRoster

NODES = {"a": "1", "b": "2", "c": "3"}
OK = Status(Code.OK, "")


def make_relay(rounds=1, before=None, node_ids=NODES):
    """Each round has two public texts."""
    log = Mock(relayed_before=lambda number: dict(before or {}), sparse_before=list)
    extras = {"terms": {"terms": "always"}, "until_answered": {"public_set": "once"}}
    roster = SiteRoster(node_ids, quorum=2, timeout=0.01, progress=print, **extras)
    return Relay(roster, Exchange(rounds, 2 * rounds, 3, "same"), log, "xyz", screen), log


def online(names="abc"):
    manager = SimpleClientManager()
    for name in names:
        says = Mock(properties={"client": name})
        manager.register(Mock(cid=NODES[name], get_properties=Mock(return_value=says)))
    return manager


def answer(node, instruction, **metrics):
    """A sound broadcast, whose confidence is the number of the node."""
    arrays = [np.zeros(2, np.uint8), np.full(2, int(node.cid), np.uint8)]
    metrics = {"fingerprint": "same", "ticket": instruction.config["ticket"], **metrics}
    return node, FitRes(OK, ndarrays_to_parameters(arrays), 0, metrics)


def delivered(instruction, rounds=1):
    arrays = parameters_to_ndarrays(instruction.parameters)
    exchange = Exchange(rounds, 2 * rounds, 3, "same")
    return [
        (one.number, peer, said.confidence_levels[0])
        for one in unpack_deliveries(arrays, instruction.config["deliveries"], exchange)
        for peer, said in one.broadcasts.items()
    ]


def test_a_site_is_named_by_its_node_whatever_it_calls_itself():
    relay, log = make_relay()
    _, b, c = relay.configure_fit(1, None, online())
    relay.aggregate_fit(1, [answer(*b), answer(*c, client="a")], [])
    assert list(log.relayed.call_args.args[1]) == ["b", "c"]


def garbled(node, instruction):
    _, reply = answer(node, instruction)
    reply.parameters = Parameters([b"PK\x03\x04 no array", b""], "numpy.ndarray")
    return node, reply


@pytest.mark.parametrize(
    ("reply_of_c", "cause"),
    [
        (None, "round_timeout=0.01"),
        (garbled, "its broadcast is refused"),
        (lambda *sent: answer(*sent, fingerprint="other"), "public set or label set"),
        (lambda *sent: answer(*sent, ticket="guessed"), "not to this round's message"),
        (lambda *sent: answer(*sent, failure="no\n\x1b[2Jway" + "!" * 9999), "no  [2Jway"),
    ],
)
def test_a_faulty_site_is_named_and_left_out_but_still_taught(reply_of_c, cause):
    relay, log = make_relay()
    a, b, c = relay.configure_fit(1, None, online())
    relay.aggregate_fit(1, [answer(*a), answer(*b), *([reply_of_c(*c)] if reply_of_c else [])], [])

    step, causes = log.left_out.call_args.args
    assert (step, list(causes)) == ("round 1", ["c"])
    assert cause in causes["c"]
    assert len(causes["c"]) <= 400
    deliveries = [delivered(ins) for _, ins in relay.configure_evaluate(1, None, online())]
    assert deliveries == [[(1, "b", 2)], [(1, "a", 1)], [(1, "a", 1), (1, "b", 2)]]


def test_a_late_reply_never_enters_the_next_round():
    relay, log = make_relay(rounds=2)
    a, b, late = relay.configure_fit(1, None, online())
    relay.aggregate_fit(1, [answer(*a), answer(*b)], [])
    a, b, _ = relay.configure_fit(2, None, online())
    relay.aggregate_fit(2, [answer(*a), answer(*b), answer(*late)], [])
    assert list(log.relayed.call_args.args[1]) == ["a", "b"]


def test_no_quorum_fails_with_every_cause():
    relay, log = make_relay()
    a, b = relay.configure_fit(1, None, online("ab"))
    with pytest.raises(ExchangeError) as failure:
        relay.aggregate_fit(1, [answer(*a), answer(*b, failure="it refuses")], [])
    assert str(failure.value).splitlines() == [
        "client b: it refuses",
        "client c: the client is not connected",
        "no quorum: the run needs 2 sites and has 1",
    ]
    log.relayed.assert_not_called()
    with pytest.raises(ExchangeError, match="no quorum"):
        relay.configure_fit(1, None, online(""))


def test_a_resumed_run_asks_all_who_are_there_again_and_drops_a_revoked_site():
    held = Broadcast(np.zeros(2, np.uint8), np.full(2, 9, np.uint8))
    relay, _ = make_relay(before={"a": held, "b": held, "revoked": held})
    b, c = relay.configure_fit(1, None, online("bc"))
    relay.aggregate_fit(1, [answer(*b), answer(*c)], [])
    deliveries = [delivered(ins) for _, ins in relay.configure_evaluate(1, None, online("bc"))]
    assert deliveries == [[(1, "a", 9), (1, "c", 3)], [(1, "a", 9), (1, "b", 2)]]


def test_the_sites_hear_who_was_absent():
    relay, _ = make_relay()
    sent = relay.configure_fit(1, None, online("ab"))
    relay.aggregate_fit(1, [answer(*one) for one in sent], [])
    told = relay.configure_evaluate(1, None, online("ab"))
    assert [instruction.config["absent"] for _, instruction in told] == ['["c"]'] * 2


def test_a_revoked_sites_broadcast_makes_no_quorum():
    held = Broadcast(np.zeros(2, np.uint8), np.zeros(2, np.uint8))
    relay, _ = make_relay(before={"a": held, "revoked": held})
    with pytest.raises(ExchangeError, match="needs 2 sites and has 1"):
        relay.configure_fit(1, None, online("a"))


def test_without_authentication_nodes_are_asked_for_their_names():
    relay, _ = make_relay(node_ids=dict.fromkeys("ab"))
    sent = relay.configure_fit(1, None, online("cba"))
    assert [(node.cid, ins.config["client"]) for node, ins in sent] == [("1", "a"), ("2", "b")]


@given(st.lists(st.sampled_from(["abc", "ab", "ac", "bc"]), min_size=1, max_size=5))
def test_whoever_misses_rounds_gets_each_broadcast_once_and_in_order(attendance):
    rounds = len(attendance)
    relay, log = make_relay(rounds)
    taken = {name: [] for name in NODES}
    for number, present in enumerate(attendance, start=1):
        sent = relay.configure_fit(number, None, online())
        answered = [(node, ins) for node, ins in sent if ins.config["client"] in present]
        relay.aggregate_fit(number, [answer(*one) for one in answered], [])
        for _, instruction in answered:
            taken[instruction.config["client"]].append(instruction)
    sent = relay.configure_evaluate(rounds, None, online())
    done = [(n, EvaluateRes(OK, 0, 0, {"ticket": ins.config["ticket"]})) for n, ins in sent]
    relay.aggregate_evaluate(rounds, done, [])

    log.finished.assert_called_once()
    for name, (_, last) in zip(NODES, sent, strict=True):
        messages = [*taken[name], last]
        assert [claim for one in messages for claim in delivered(one, rounds)] == [
            (number, peer, int(NODES[peer]))
            for number, present in enumerate(attendance, start=1)
            for peer in present.replace(name, "")
        ]
        assert ["public_set" in one.config for one in messages] == [True] + [False] * len(
            taken[name]
        )
