import pytest

from fktke_flwr.errors import FktkeError
from fktke_flwr.processes.actors import (
    Machine,
    cluster_config,
    federation_config,
    prediction_shares,
)
from fktke_flwr.processes.environment import usable_cores

GB = 1024**3


@pytest.mark.parametrize(
    ("machine", "wanted", "actors", "cpus", "gpu_share"),
    [
        (Machine(2, 0, 20 * GB), 0, 2, 1, 0),
        (Machine(2, 0, 20 * GB), 1, 1, 2, 0),
        (Machine(1, 0, 20 * GB), 2, 2, 1, 0),
        (Machine(64, 0, 200 * GB), 0, 10, 6, 0),
        (Machine(8, 0, 5 * GB), 0, 2, 4, 0),
        (Machine(8, 0, 1 * GB), 0, 1, 8, 0),
        (Machine(16, 1, 100 * GB), 0, 4, 4, 0.25),
        (Machine(16, 2, 100 * GB), 5, 5, 3, 0.33),
    ],
)
def test_the_machine_is_shared_out(machine, wanted, actors, cpus, gpu_share):
    config = dict(pair.split("=") for pair in federation_config(machine, 10, wanted).split())
    assert int(config["client-resources-num-cpus"]) == cpus
    assert int(config["init-args-num-cpus"]) == actors * cpus
    assert float(config["client-resources-num-gpus"]) == gpu_share


@pytest.mark.parametrize(
    ("nodes", "cpus", "gpu_share"),
    [
        ([Machine(64, 0, 200 * GB), Machine(10, 0, 200 * GB)], 2, 0),
        ([Machine(64, 0, 200 * GB), Machine(16, 1, 100 * GB)], 4, 0.25),
    ],
)
def test_an_actor_fits_on_the_smallest_node_that_is_used(nodes, cpus, gpu_share):
    config = dict(pair.split("=") for pair in cluster_config(nodes, 10, 0).split())
    assert int(config["client-resources-num-cpus"]) == cpus
    assert float(config["client-resources-num-gpus"]) == gpu_share
    assert "init-args-num-cpus" not in config


def test_prediction_gets_an_actor_for_each_gpu_or_else_for_each_group_of_cores():
    small, large, with_gpus = Machine(2, 0, 9 * GB), Machine(32, 0, 99 * GB), Machine(8, 2, 9 * GB)
    assert prediction_shares([small, large]) == [(1, 0)] * 2 + [(4, 0)] * 8
    assert prediction_shares([large, with_gpus]) == [(4, 1)] * 2
    assert {gpus for _, gpus in prediction_shares([large, with_gpus], "cpu")} == {0}
    with pytest.raises(FktkeError, match="no node of Ray's has a GPU"):
        prediction_shares([large], "cuda")


def test_a_containers_cpu_quota_counts(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.setattr("joblib.externals.loky.backend.context._cpu_count_cgroup", lambda host: 1)
    assert usable_cores() == 1


@pytest.mark.parametrize(("limit", "is_kept"), [("5000", True), ("max", False)])
def test_a_containers_memory_limit_counts(tmp_path, monkeypatch, limit, is_kept):
    (tmp_path / "memory.max").write_text(limit)
    (tmp_path / "memory.stat").write_text("anon 1000\nfile 3000\n")
    monkeypatch.setattr("fktke_flwr.processes.actors._CGROUP", tmp_path)
    assert (Machine.detect().free_memory == 4000) is is_kept
