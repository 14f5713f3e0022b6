from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fktke_flwr.clients.hearing import with_shortlist
from fktke_flwr.memory.fitting import FittedMemory
from fktke_flwr.memory.traces import consolidate
from fktke_flwr.method.screening.standings import unjudged
from strategies.messages import Broadcast
from strategies.sparse_relay import NOBODY, Ranking, Shortlist
from tests.memory.examples import LABELS, blank, embed

TEXTS = [f"t{row}" for row in range(12)]
exchanges = st.tuples(st.integers(1, 7), st.integers(0, 10**6))


def exchange(peers, seed, label_count=3, texts=12):
    rng = np.random.default_rng(seed)
    names = rng.permutation(["me", *(f"peer{at}" for at in range(peers))]).tolist()
    shape = len(names), texts
    return names, rng.integers(0, label_count, shape), rng.integers(1, 256, shape)


def judging(**verdicts):
    return lambda names, *_: {name: unjudged() | verdicts.get(name, {}) for name in names}


def claims_on(told, row):
    names = list(told.standings)
    listed = zip(
        *(one[:, row] for one in (told.speakers, told.labels, told.confidence_levels)), strict=True
    )
    return [(names[who], label, level) for who, label, level in listed if who != NOBODY]


@given(exchanges, st.sampled_from([3, 1000]))
def test_each_text_has_the_two_surest_claims_of_the_peers_that_are_heard(drawn, label_count):
    names, labels, levels = exchange(*drawn, label_count)
    labels[np.array(names) == "peer2", :6] = NOBODY
    levels[np.array(names) == "peer3", :6] = 0
    screen = judging(peer0={"standing": "excluded"}, peer1={"muted_labels": ["2"]})
    ranking = Ranking(names, list(map(str, range(label_count))), labels, levels, screen)
    told = Shortlist.decode(ranking.shortlist("me").encode(), len(TEXTS), label_count)
    for row in range(len(TEXTS)):
        heard = [
            (name, label, level)
            for name, label, level in zip(names, labels[:, row], levels[:, row], strict=True)
            if name not in ("me", "peer0")
            and label != NOBODY
            and (name, label) != ("peer1", 2)
            and level
        ]
        assert claims_on(told, row) == sorted(heard, key=lambda claim: -claim[2])[:2]


@given(exchanges)
def test_resonance_counts_the_claims_that_were_cut(drawn):
    names, labels, levels = exchange(*drawn)
    sent = Ranking(names, LABELS, labels, levels, judging()).shortlist("me").encode()
    told, own = Shortlist.decode(sent, len(TEXTS), len(LABELS)), names.index("me")
    context = SimpleNamespace(public=TEXTS, spec=SimpleNamespace(name="me"))
    sent = Broadcast(labels[own], levels[own])
    heard = with_shortlist(blank().heard, context, told, sent, embed(TEXTS))
    traces = consolidate(FittedMemory(blank().hearing(heard), {}, None))
    assert {row for row, _ in traces} == set(range(len(TEXTS)))
    for row, trace in traces:
        said = labels[:, row] == LABELS.index(trace.label)
        assert trace.resonance == said.sum()
        assert torch.tensor(trace.strength * 255).round() in torch.tensor(levels[said, row])


def test_a_shortlist_stays_smaller_than_three_broadcasts_among_200_peers():
    names, labels, levels = exchange(200, seed=0, texts=3000)
    sent = Ranking(names, LABELS, labels, levels, judging()).shortlist("me").encode()
    assert len(sent) < 3 * 2 * 3000


@pytest.mark.parametrize("field", ["speakers", "labels", "confidence_levels"])
def test_a_value_out_of_range_is_refused(field):
    names, labels, levels = exchange(3, seed=0)
    sound = Ranking(names, LABELS, labels, levels, judging()).shortlist("me")
    sent = replace(sound, **{field: getattr(sound, field) + 300}).encode()
    with pytest.raises(ValueError, match="out of range"):
        Shortlist.decode(sent, len(TEXTS), len(LABELS))


def test_other_bytes_are_refused():
    with pytest.raises(ValueError, match="shortlist is damaged"):
        Shortlist.decode(np.full(50, 7, np.uint8), len(TEXTS), len(LABELS))
