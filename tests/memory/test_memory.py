import math
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fktke_flwr import limits
from fktke_flwr.errors import FktkeError, RefusalError
from fktke_flwr.memory.claims import Claims
from fktke_flwr.memory.fitting import fit
from fktke_flwr.method.screening.standings import unjudged
from tests.memory.examples import (
    blank,
    corrected,
    deleting,
    embed,
    forgetting,
    same_classifier,
    told,
    traces,
    vouching,
)

SAID = {
    "me": [(0, 0.80), (0, 0.10)],
    "ann": [(0, 0.70), (1, 0.60)],
    "bob": [(2, 0.75), (1, 0.90)],
}
claims = st.lists(st.tuples(st.integers(0, 2), st.floats(0, 1, width=32)), min_size=6, max_size=6)
exchanges = st.fixed_dictionaries({"me": claims, "ann": claims, "bob": claims})
strategies = st.sampled_from(["fktke", "fktke-paper"])


def hearing(memory, claims, cut=None):
    return memory.hearing(memory.heard.with_claims(claims, embed(claims.texts), cut))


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
    assert len(after_two.heard.claims.texts) == 12
    assert traces(after_two)[: len(traces(after_one))] == traces(after_one)
    assert traces(told(told(after_two, first), second, first=6)) == traces(after_two)


@given(exchanges, strategies)
def test_forgetting_equals_never_having_heard(said, strategy):
    forgot = forgetting(told(blank(strategy), said), "ann")
    never = told(blank(strategy), {name: said[name] for name in ("me", "bob")})
    assert traces(forgot) == traces(never) == traces(told(forgot, said))
    assert strategy == "fktke-paper" or same_classifier(fit(forgot), fit(never))


@pytest.mark.parametrize("name", ["me", "Ann"])
def test_a_name_that_is_no_peers_is_refused(name):
    with pytest.raises(FktkeError, match="its peers are 'ann', 'bob'"):
        told(blank(), SAID).require_peer(name)


def test_deleting_a_trace_changes_no_other():
    memory = told(blank(), SAID)
    first, *rest = traces(memory)
    assert traces(deleting(memory, first.id)) == rest


def test_a_public_text_that_occurs_twice_counts_once():
    twice = Claims.from_table(["t0", "t0"], ["ann"], torch.tensor([[1], [1]]), torch.ones(2, 1))
    assert facts(hearing(blank(), twice)) == [("t0", "green", ("ann",), 1, 1)]


def test_a_later_memory_inherits_by_label_name_with_the_operators_changes():
    earlier = corrected(forgetting(told(blank(), SAID), "bob"), "t9", "blue")
    earlier = deleting(earlier, traces(earlier)[0].id)
    later = blank(labels=["new", "blue", "green", "red"])
    indices = [later.labels.index(label) for label in earlier.labels]
    later = replace(later, heard=earlier.heard.relabelled(earlier.labels, indices, later.labels))
    later = later.changed(later.changes.followed_by(earlier.changes))
    assert traces(later) == traces(earlier)
    assert later.changes.blocked_peers == {"bob"}


def test_a_peer_forgotten_without_a_block_is_heard_again():
    whole = told(blank(), SAID)
    blocked = forgetting(whole, "bob")
    assert told(blocked, SAID).peers == blocked.peers != whole.peers
    unblocked = blocked.changed(blocked.changes.resetting("bob", unblock=True))
    assert traces(told(unblocked, SAID)) == traces(whole)


def test_a_memory_refuses_a_run_that_it_cannot_build_on():
    memory = told(blank(), SAID)
    many = [str(number) for number in range(limits.PUBLIC_TEXTS)]
    memory.require_continuable("fktke", memory.heard.claims.texts)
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
    memory = hearing(told(blank(), SAID), later, {"bob": unjudged() | finding})
    assert "blue" not in [trace.label for trace in traces(memory)]
    vouched = vouching(memory, "bob")
    assert "blue" in [trace.label for trace in traces(vouched)]


def test_a_repeated_public_text_counts_each_client_once():
    peers, own = (
        Claims.from_table(["t0", "t0"], [name], torch.zeros(2, 1).long(), torch.ones(2, 1))
        for name in ("ann", "me")
    )
    memory = hearing(blank(), peers.merged(own))
    assert facts(memory) == [("t0", "red", ("ann",), 1, 2)]
