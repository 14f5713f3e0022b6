import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fktke_flwr import limits
from fktke_flwr.errors import FktkeError, RefusalError
from fktke_flwr.memory.claims import Anchors, Claims
from fktke_flwr.memory.screening import unjudged
from fktke_flwr.memory.traces import consolidate
from tests.memory.examples import blank, embed, fitted, told

SAID = {
    "me": [(0, 0.80), (0, 0.10)],
    "ann": [(0, 0.70), (1, 0.60)],
    "bob": [(2, 0.75), (1, 0.90)],
}
claims = st.lists(st.tuples(st.integers(0, 2), st.floats(0, 1, width=32)), min_size=6, max_size=6)
exchanges = st.fixed_dictionaries({"me": claims, "ann": claims, "bob": claims})
strategies = st.sampled_from(["fktke", "fktke-paper"])


def traces(memory):
    return [trace for _, trace in consolidate(memory)]


def facts(memory):
    return [(t.text, t.label, t.peers, round(t.strength, 2), t.resonance) for t in traces(memory)]


def test_the_default_keeps_agreements_and_weighs_by_confidence():
    memory = told(blank(), SAID)
    assert facts(memory) == [
        ("t0", "red", ("ann",), 0.8, 2),
        ("t0", "blue", ("bob",), 0.75, 1),
        ("t1", "green", ("ann", "bob"), 0.9, 2),
    ]
    blue = math.exp(-1) / (1 + math.exp(-1) + math.exp(-2))
    assert [t.belief for t in traces(memory)] == pytest.approx([1 - blue, blue, 1], abs=1e-5)


def test_the_paper_keeps_conflicts_only():
    assert facts(told(blank("fktke-paper"), SAID)) == [
        ("t0", "blue", ("bob",), 0.75, 1),
        ("t1", "green", ("ann", "bob"), 0.9, 2),
    ]


@given(exchanges, exchanges, strategies)
def test_the_memory_grows_by_rounds_and_a_repeated_one_is_harmless(first, second, strategy):
    after_one = told(blank(strategy), first)
    after_two = told(after_one, second, first=6)
    assert len(after_two.claims.texts) == 12
    assert traces(after_two)[: len(traces(after_one))] == traces(after_one)
    assert traces(told(told(after_two, first), second, first=6)) == traces(after_two)


@given(exchanges, strategies)
def test_forgetting_equals_never_having_heard(said, strategy):
    forgot = told(blank(strategy), said).forgetting("ann")
    never = told(blank(strategy), {name: said[name] for name in ("me", "bob")})
    assert traces(forgot) == traces(never) == traces(told(forgot, said))
    assert torch.equal(fitted(forgot)[1], fitted(never)[1])


@pytest.mark.parametrize("name", ["me", "Ann"])
def test_only_a_peer_can_be_forgotten(name):
    with pytest.raises(FktkeError, match="its peers are 'ann', 'bob'"):
        told(blank(), SAID).forgetting(name)


def test_deleting_a_trace_changes_no_other():
    memory = told(blank(), SAID)
    first, *rest = traces(memory)
    assert traces(memory.deleting(first.id)) == rest


def test_a_public_text_that_occurs_twice_counts_once():
    twice = Claims.from_table(["t0", "t0"], ["ann"], torch.tensor([[1], [1]]), torch.ones(2, 1))
    assert facts(blank().with_claims(twice, embed(twice.texts))) == [
        ("t0", "green", ("ann",), 1, 1)
    ]


def test_a_later_memory_inherits_by_label_name_with_the_operators_changes():
    earlier = told(blank(), SAID).forgetting("bob")
    earlier = earlier.corrected(Anchors.of("correction", ["t9"], ["blue"], embed(["t9"])))
    earlier = earlier.deleting(traces(earlier)[0].id)
    later = blank(labels=["new", "blue", "green", "red"]).carried_over_from(earlier, embed)
    later = later.with_changes_of(earlier, embed)
    assert traces(later) == traces(earlier)
    assert later.blocked_peers == {"bob"}


def test_a_peer_forgotten_without_a_block_is_heard_again():
    whole = told(blank(), SAID)
    blocked = whole.forgetting("bob")
    assert told(blocked, SAID).peers == blocked.peers != whole.peers
    assert traces(told(blocked.forgetting("bob", block=False), SAID)) == traces(whole)


def test_a_memory_refuses_a_run_that_it_cannot_build_on():
    memory = told(blank(), SAID)
    many = [str(number) for number in range(limits.PUBLIC_TEXTS)]
    memory.require_continuable("fktke", memory.claims.texts)
    for arguments, cause in [
        (("fktke-paper", []), "made by fktke"),
        (("fktke", many), "the limit is 50,000"),
    ]:
        with pytest.raises(RefusalError, match=cause):
            memory.require_continuable(*arguments)


@pytest.mark.parametrize(
    "finding", [{"standing": "excluded"}, {"standing": "partly heard", "muted_labels": ["blue"]}]
)
def test_a_sparse_relays_finding_also_bars_what_the_peer_said_before(finding):
    later = Claims.from_table(["t9"], ["me"], torch.tensor([[0]]), torch.ones(1, 1))
    memory = told(blank(), SAID).with_claims(later, embed(["t9"]), {"bob": unjudged() | finding})
    assert "blue" not in [trace.label for trace in traces(fitted(memory)[0])]
    vouched = memory.with_peer_lists(blocked=[], vouched=["bob"])
    assert "blue" in [trace.label for trace in traces(fitted(vouched)[0])]


def test_a_repeated_public_text_counts_each_client_once():
    peers, own = (
        Claims.from_table(["t0", "t0"], [name], torch.zeros(2, 1).long(), torch.ones(2, 1))
        for name in ("ann", "me")
    )
    memory = blank().with_claims(peers.merged(own), embed(["t0"]))
    assert facts(memory) == [("t0", "red", ("ann",), 1, 2)]
