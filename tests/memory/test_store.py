import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import pytest
import torch

from fktke_flwr.errors import FktkeError
from fktke_flwr.memory import changes
from fktke_flwr.memory.judging import screened
from fktke_flwr.memory.memory import FittedMemory
from fktke_flwr.memory.store import MemoryStore
from fktke_flwr.memory.traces import search_traces
from fktke_flwr.tensor_files import TensorFormat
from tests.memory.examples import LABELS, blank, embed, fitted, told

PEERS = [f"peer{number}" for number in range(8)]

# Dies in `forget`: half-way through the bytes, or just before or after they take the file's name.
KILLED = """
import os, resource, signal, sys
from pathlib import Path
from fktke_flwr.memory import changes
from fktke_flwr.memory.store import MemoryStore

store, moment, replace = MemoryStore(Path(sys.argv[1])), sys.argv[2], os.replace
def die(*paths):
    if moment == "after":
        replace(*paths)
    os.kill(os.getpid(), signal.SIGKILL)
if moment == "midway":
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (store.path.stat().st_size // 2,) * 2)
os.replace = die
changes.forget(store, "peer0")
"""


@pytest.fixture
def store(tmp_path):
    store = MemoryStore(tmp_path)
    said = {name: [(number % 3, 0.5)] * 4 for number, name in enumerate(["me", *PEERS])}
    store.write(fitted(told(blank(), said)))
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
    died = subprocess.run([sys.executable, "-c", KILLED, store.path.parent, moment])
    assert died.returncode == -killer
    assert store.read().memory.peers == peers
    changes.forget(store, "peer1")
    assert "peer1" not in store.read().memory.peers


def test_concurrent_changes_are_all_kept(store):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(partial(changes.forget, store), PEERS))
    assert store.read().memory.blocked_peers == set(PEERS)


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
    TensorFormat("fktke memory", version=4).write(store.path, {}, {})
    written = store.path.read_bytes()
    with pytest.raises(FktkeError, match="format version 4, which is newer"):
        changes.forget(store, "peer0")
    assert store.path.read_bytes() == written


def test_a_write_stores_what_it_is_given_and_neither_screens_nor_fits(store):
    memory, coefficients = store.read()
    unscreened = replace(memory, config=replace(memory.config, screening=True))
    store.write(FittedMemory(unscreened, 2 * coefficients))

    assert store.read().memory.standings == {} != screened(unscreened).standings
    assert torch.equal(store.read().coefficients, 2 * coefficients)


def test_an_unknown_trace_is_refused(store):
    with pytest.raises(FktkeError, match="no trace 'abc'"):
        changes.delete_trace(store, "abc")


def test_a_memory_of_format_1_opens_with_the_kernel_that_it_was_solved_for(tmp_path):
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
        found = [(one.text, one.label, one.peers) for one in search_traces(store.read().memory)]
        assert found == [("t0", "blue", ("ann",)), ("t1", "green", ())]
        config = store.read().memory.config
        assert (config.query, config.sharpness, config.ridge) == ((), 3, 0.3)
        changes.vouch(store, "ann")
