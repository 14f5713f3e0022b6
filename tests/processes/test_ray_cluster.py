"""`predict --ray` and `run --ray`, on a cluster of two nodes on loopback."""

import subprocess
import sys

import psutil
import pytest

from fktke_flwr.data.examples import Examples, write_examples
from fktke_flwr.processes.environment import free_port, is_listening, private_home
from fktke_flwr.processes.ray_cluster import nodes_of
from fktke_flwr.processes.superlink import comes_up
from fktke_flwr.processes.supervisor import supervised
from tests.support import FKTKE, HOLDINGS, TINY_OPTIONS, call, csv_rows, fktke, held_out

# Enough for several batches on each actor, with one that has no answer.
TEXTS = ["", *(f"{text} {number}" for number in range(120) for text in held_out().texts)]
# `ray start` joins a second node only over an address that other machines can reach.
TWO_NODES = """
import signal, sys
from ray.cluster_utils import Cluster

cluster, node = Cluster(), {"num_cpus": 1, "object_store_memory": 200_000_000}
cluster.add_node(gcs_server_port=int(sys.argv[1]), include_dashboard=False, **node)
cluster.add_node(**node)
signal.pause()
"""
ONE_BAD_BATCH = """
import pathlib, sys
from fktke_flwr.serving.answers import AnswerOptions
from fktke_flwr.processes.ray_cluster import connected

class Failing(AnswerOptions):
    def rows(self, predictor, batch):
        raise ValueError("no answer")

with connected(sys.argv[1]) as nodes:
    from fktke_flwr.serving.ray_predict import predict_on_ray
    list(predict_on_ray(pathlib.Path(sys.argv[2]), Failing(), [["a text"]], nodes, print))
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The head's address, the process that all of the cluster's descend from, and its logs."""
    port = free_port()
    address, command = f"127.0.0.1:{port}", [sys.executable, "-c", TWO_NODES, str(port)]
    with (
        private_home() as (home, environment),
        (tmp_path_factory.mktemp("ray") / "ray.log").open("wb") as log,
        supervised(command, environment, log) as process,
    ):
        assert comes_up(process, lambda: is_listening(port) and len(nodes_of(address)) == 2)
        yield address, psutil.Process(process.pid), home / "ray/session_latest/logs"


@pytest.fixture(scope="module")
def asked(run, tmp_path_factory):
    """The arguments of a prediction, and what it prints with no Ray."""
    table = tmp_path_factory.mktemp("texts") / "texts.csv"
    write_examples(table, Examples(TEXTS, ["eye"] * len(TEXTS)))
    arguments = ["predict", str(run / "clients" / "east"), str(table), "--explain"]
    return arguments, answers(call(*arguments)[1])


def answers(printed):
    return [(row["text"], row["label"], row["source_text"]) for row in csv_rows(printed)]


@pytest.mark.soak
def test_the_rows_keep_their_order_when_an_actor_is_lost(cluster, asked):
    (address, ancestor, _), (arguments, expected) = cluster, asked
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([FKTKE, *arguments, "--ray", address], **pipes) as process:
        # Until this is read on, the full pipe holds the rest of the batches back.
        printed = "".join(process.stdout.readline() for _ in range(2))
        [actor, _] = [
            p for p in ancestor.children(recursive=True) if "_Classifier" in "".join(p.cmdline())
        ]
        actor.kill()
        printed, remarks = printed + process.stdout.read(), process.stderr.read()
    assert process.returncode == 0, remarks
    assert "on 2 of Ray's actors" in remarks
    assert "an actor is lost" in remarks
    assert [text for text, *_ in expected] == TEXTS
    assert answers(printed) == expected


@pytest.mark.soak
def test_a_lone_batch_gets_one_actor_and_its_error_is_no_lost_actor(cluster, run):
    command = [sys.executable, "-c", ONE_BAD_BATCH, cluster[0], run / "clients" / "east"]
    remarks = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    assert "on 1 of Ray's actors" in remarks
    assert remarks.endswith("FktkeError: batch 1 failed: no answer\n")


@pytest.mark.soak
def test_ray_alone_starts_a_private_cluster(asked, run, tmp_path):
    few = tmp_path / "few.csv"
    write_examples(few, Examples(TEXTS[:100], ["eye"] * 100))
    printed = fktke("predict", "--ray", run / "clients" / "east", few, "--explain").stdout
    assert answers(printed) == asked[1][:100]


@pytest.mark.soak
def test_a_run_on_the_cluster_leaves_the_same_memories(cluster, shared_federation, run, tmp_path):
    address, _, logs = cluster
    fktke("run", shared_federation, "--out", tmp_path, *TINY_OPTIONS, "--ray", address)
    assert any("east: training on" in path.read_text() for path in logs.glob("worker-*.out"))
    for name in HOLDINGS:
        here, there = (out / "clients" / name / "memory.safetensors" for out in (run, tmp_path))
        assert here.read_bytes() == there.read_bytes()


@pytest.mark.soak
@pytest.mark.parametrize(
    ("address", "cause"),
    [(f"127.0.0.1:{free_port()}", "no Ray cluster listens"), ("auto", "HOST:PORT")],
    ids=["closed", "no port"],
)
def test_a_wrong_address_is_refused(shared_federation, tmp_path, address, cause):
    options = [*TINY_OPTIONS, "--ray", address]
    failed = fktke("run", shared_federation, "--out", tmp_path, *options, check=False)
    assert (failed.returncode, cause in failed.stderr) == (1, True)


@pytest.mark.parametrize(
    ("address", "cause"), [("127.0.0..1:1", "no Ray cluster listens"), ("127.0.0.1", "HOST:PORT")]
)
def test_predict_names_the_fault_of_an_address(run, shared_federation, address, cause):
    inputs = run / "clients" / "east", shared_federation / "test.csv"
    failed = fktke("predict", *inputs, "--ray", address, check=False)
    assert (failed.returncode, cause in failed.stderr) == (1, True)
