from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fktke_flwr.clients.faulty import faulty_claims
from fktke_flwr.errors import FktkeError
from fktke_flwr.memory.claims import Anchors, Claims
from fktke_flwr.memory.config import MemoryConfig
from fktke_flwr.memory.memory import Memory
from fktke_flwr.memory.screening import screen
from fktke_flwr.memory.traces import consolidate
from tests.clusters import NAMES, PUBLIC, TRUTH, client
from tests.memory.examples import fitted

RARE = 19


@cache
def honest():
    """Six clients, of which three or more hold each class but the rare one."""
    held = [[label for label in range(RARE) if (label + at) % 6 < 4] for at in range(6)]
    return {f"h{at}": client(classes, seed=at + 2) for at, classes in enumerate(held)}


@cache
def honest_claims():
    return {name: one.unguarded_claims() for name, one in honest().items()}


def with_liars(fault, seed=0):
    sources = ["h1", "h1" if fault == "colluding" else "h2"]
    liars = {f"liar{at}": honest()[name] for at, name in enumerate(sources)}
    return honest_claims() | {n: faulty_claims(fault, one, n, seed) for n, one in liars.items()}


def memory_of(said):
    labels, confidences = (torch.stack(side, dim=1) for side in zip(*said.values(), strict=True))
    claims = Claims.from_table(
        [str(row) for row in range(len(TRUTH))], list(said), labels, confidences
    )
    nothing = Anchors([], PUBLIC.embeddings[:0])
    blank = Memory.blank("h0", "", MemoryConfig("fktke", 1, 1, 0, screening=True), NAMES, nothing)
    return blank.with_claims(claims, PUBLIC.embeddings)


def doubted(memory):
    standings = fitted(memory)[0].peer_standings
    return {name: one["standing"] for name, one in standings.items() if one["standing"] != "heard"}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "fault", ["random", "permuted", "max-confidence", "trained-on-public", "colluding"]
)
def test_with_two_liars_the_memory_is_that_of_a_clean_run(fault, seed):
    memory = memory_of(with_liars(fault, seed))
    assert doubted(memory) == {"liar0": "excluded", "liar1": "excluded"}
    screened, coefficients = fitted(memory)
    assert screened.peer_standings["liar0"]["reason"]
    assert torch.equal(coefficients, fitted(memory_of(honest_claims()))[1])
    unscreened = replace(memory, config=replace(memory.config, screening=False))
    assert not torch.allclose(coefficients, fitted(unscreened)[1], atol=0.01)


def test_a_peer_that_lies_about_one_class_is_heard_on_the_others():
    said = honest_claims() | {"liar": faulty_claims("single-class", honest()["h1"], "liar", 1)}
    memory, _ = fitted(memory_of(said))
    [muted] = memory.peer_standings["liar"]["muted_labels"]
    assert doubted(memory) == {"liar": "partly heard"}
    taught = {trace.label for _, trace in consolidate(memory) if "liar" in trace.peers}
    assert muted not in taught
    assert len(taught) > 5


@pytest.mark.parametrize("classes", [[RARE], [RARE, 0, 1]])
@pytest.mark.parametrize("fault", [None, "random", "colluding"])
def test_a_lone_expert_is_kept_though_others_have_a_stray_example(classes, fault):
    said = (with_liars(fault) if fault else honest_claims()) | {
        "expert": client(classes).unguarded_claims()
    }
    said |= {
        f"novice{seed}": client([RARE], each=2, seed=seed).unguarded_claims() for seed in (8, 9)
    }
    memory, _ = fitted(memory_of(said))
    assert "expert" not in doubted(memory)
    believed = {row for row, t in consolidate(memory) if t.label == NAMES[RARE] and t.belief > 0.5}
    assert len(believed & set(TRUTH.eq(RARE).nonzero()[:, 0].tolist())) >= 18


def test_one_word_against_another_excludes_neither():
    said = with_liars("permuted")
    assert not doubted(memory_of({name: said[name] for name in ("h0", "liar0")}))


def test_the_operator_has_the_last_word():
    memory = memory_of(with_liars("permuted")).vouching("liar0").forgetting("h3")
    assert doubted(memory) == {"h3": "blocked", "liar0": "vouched for", "liar1": "excluded"}
    assert "liar0" in fitted(memory)[0].credible_claims.clients
    assert doubted(memory.vouching("liar0", trusted=False))["liar0"] == "excluded"
    with pytest.raises(FktkeError, match="h3 is blocked"):
        memory.vouching("h3")


@given(st.data(), st.integers(0, 30), st.integers(0, 5))
def test_any_claims_get_a_standing_and_the_trusted_are_heard(data, texts, clients):
    labels = data.draw(arrays(np.int64, (texts, clients), elements=st.integers(-1, 2)))
    levels = data.draw(arrays(np.uint8, (texts, clients)))
    names = list("abcde"[:clients])
    standings = screen(names, NAMES[:3], labels, levels / 255, trusted={"a"})
    assert list(standings) == names
    assert not clients or standings["a"]["standing"] == "heard"


@pytest.mark.parametrize("seed", range(3))
def test_peers_that_are_all_as_noisy_as_each_other_are_not_excluded(seed):
    generator = torch.Generator().manual_seed(seed)

    def noisy(labels, confidences):
        is_kept = torch.rand(len(labels), generator=generator) < 0.5
        strays = torch.randint(len(NAMES), labels.shape, generator=generator)
        return labels.where(is_kept, strays), confidences

    memory, _ = fitted(memory_of({name: noisy(*said) for name, said in honest_claims().items()}))
    standings = memory.standings.values()
    assert min(one["agreement"] - one["overruling"] for one in standings) < 0.4
    assert "excluded" not in {one["standing"] for one in standings}
