import pytest

from fktke_flwr.runtime.actors import Machine, federation_config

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
