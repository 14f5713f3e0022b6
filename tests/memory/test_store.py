import multiprocessing
import os
import resource
import signal
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch

from fktke_flwr.errors import FktkeError
from fktke_flwr.memory import operations
from fktke_flwr.memory.fitting import fit
from fktke_flwr.memory.store import MemoryStore
from fktke_flwr.memory.traces import search_traces
from fktke_flwr.tensor_files import TensorFormat
from tests.clusters import GOOD_NAMES, NAMES, PUBLIC, TRUTH, client
from tests.memory.examples import (
    LABELS,
    answers,
    blank,
    corrected,
    deleting,
    embed,
    forgetting,
    memory_of,
    on_probes,
    same_classifier,
    told,
    vouching,
    with_centres,
    with_claims,
)

PEERS = [f"peer{number}" for number in range(8)]


def forget_and_die(store, moment):
    """Die half-way through the bytes, or just before or after they take the file's name."""

    def die(*paths, replace=os.replace):
        if moment == "after":
            replace(*paths)
        os.kill(os.getpid(), signal.SIGKILL)

    if moment == "midway":
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (store.path.stat().st_size // 2,) * 2)
    os.replace = die
    operations.forget(store, "peer0")


@pytest.fixture
def store(tmp_path):
    store = MemoryStore(tmp_path)
    said = {name: [(number % 3, 0.5)] * 4 for number, name in enumerate(["me", *PEERS])}
    store.write(told(blank(), said))
    return store


@pytest.mark.parametrize(
    ("moment", "killer", "peers"),
    [
        ("midway", signal.SIGXFSZ, PEERS),
        ("before", signal.SIGKILL, PEERS),
        ("after", signal.SIGKILL, PEERS[1:]),
    ],
)
def test_a_killed_writer_leaves_the_old_memory_or_the_new(store, moment, killer, peers):
    writer = multiprocessing.get_context("fork").Process(
        target=forget_and_die, args=(store, moment)
    )
    writer.start()
    writer.join()
    assert writer.exitcode == -killer
    assert store.read().peers == peers
    operations.forget(store, "peer1")
    assert "peer1" not in store.read().peers


def test_concurrent_changes_are_all_kept(store):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(partial(operations.forget, store), PEERS))
    assert store.read().changes.blocked_peers == set(PEERS)


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b"",
        lambda b: b[: len(b) // 2],
        lambda b: b[:-900] + bytes([b[-900] ^ 1]) + b[-899:],
    ],
)
def test_a_damaged_memory_is_refused_by_name(store, damage):
    store.path.write_bytes(damage(store.path.read_bytes()))
    with pytest.raises(FktkeError, match=r"memory\.safetensors is damaged"):
        store.read()


def test_a_newer_format_is_refused_and_left_alone(store):
    TensorFormat("fktke memory", version=5).write(store.path, {}, {})
    written = store.path.read_bytes()
    with pytest.raises(FktkeError, match="format version 5, which is newer"):
        operations.forget(store, "peer0")
    assert store.path.read_bytes() == written


@pytest.mark.parametrize("is_noisy", [False, True])
def test_a_memory_comes_back_as_it_was_written_and_is_not_fitted_again(
    is_noisy, tmp_path, monkeypatch
):
    memory = memory_of(client(range(5)), GOOD_NAMES, screening=True, query=tuple(NAMES[3:]))
    memory = with_claims(memory, {"ann": (TRUTH, torch.linspace(0.4, 0.9, len(TRUTH)))})
    memory = with_centres(memory, {"bob": on_probes(client(range(3, 20)), is_noisy)}, is_noisy)
    memory = corrected(memory, "odd", NAMES[3], PUBLIC.embeddings[:1])
    memory = deleting(vouching(forgetting(memory, "eve"), "ann"), memory.anchors.items[0].id)
    store = MemoryStore(tmp_path)
    written = store.write(memory)

    monkeypatch.delattr("fktke_flwr.memory.store.fit")
    for read in (store.read_fitted(), fit(store.read())):
        assert same_classifier(read, written)
        assert read.standings == written.standings
        assert read.learnt.harm_limit == written.learnt.harm_limit
        assert read.memory.config == memory.config
        assert read.memory.changes.deleted_traces == memory.changes.deleted_traces
        assert search_traces(read) == search_traces(written)


def test_a_memory_of_the_papers_method_comes_back_with_no_classifier(tmp_path):
    store = MemoryStore(tmp_path)
    written = store.write(told(blank("fktke-paper"), {"me": [(0, 0.5)], "ann": [(1, 0.5)]}))
    assert store.read_fitted().learnt is None
    assert search_traces(store.read_fitted()) == search_traces(written) != []


def test_only_a_peer_can_be_forgotten_and_a_blocked_one_cannot_be_vouched_for(store):
    with pytest.raises(FktkeError, match="no peer 'me'"):
        operations.forget(store, "me")
    operations.forget(store, "peer0")
    with pytest.raises(FktkeError, match="peer0 is blocked"):
        operations.vouch(store, "peer0")


def test_an_unknown_trace_is_refused(store):
    with pytest.raises(FktkeError, match="no trace 'abc'"):
        operations.delete_trace(store, "abc")


def test_a_memory_of_format_1_opens_with_its_claims_and_answers_by_them(tmp_path):
    header = {
        "owner": "me",
        "model_id": "model",
        "rule": {
            "strategy": "fktke",
            **{"lambda_similarity": 1.0, "lambda_strength": 1.0, "lambda_resonance": 0.03},
        },
        "labels": LABELS,
        "texts": ["t0", "t1"],
        "clients": ["ann", "me"],
        **{"anchors": [], "deleted_traces": [], "forgotten_peers": []},
    }
    tensors = {
        "labels": torch.tensor([[2, 0], [-1, 1]], dtype=torch.int16),
        "confidences": torch.tensor([[0.9, 0.1], [0, 0.5]]),
        "embeddings": embed(header["texts"]),
        "anchors": embed([]),
        "coefficients": torch.eye(2, 3),
    }
    store = MemoryStore(tmp_path)
    TensorFormat("fktke memory", version=1).write(store.path, header, tensors)
    for _ in range(2):  # The first change writes it in the current format.
        found = [(one.text, one.label, one.peers) for one in search_traces(store.read_fitted())]
        assert found == [("t0", "blue", ("ann",)), ("t1", "green", ())]
        assert answers(store.read_fitted(), embed(["t0", "t1"])).tolist() == [2, 1]
        operations.vouch(store, "ann")
