"""Whatever goes wrong in Flower or Ray, the user reads why."""

import os
import subprocess
import sys

import pytest

from fktke_flwr.processes.failures import failure
from fktke_flwr.processes.ray_cluster import wait_longer_for_ray
from tests.support import TINY_OPTIONS, TINY_SETTINGS, fktke

VAGUE_ENDING = "ERROR :     An error was encountered. Ending simulation.\n"
SCRIPT = """
import sys
import strategies
import fktke_flwr
settings = {settings} | dict(strategy="local", actors=1)
results = fktke_flwr.run(*sys.argv[1:], settings=settings)
import strategies as again
print(results["strategy"], again.MINE)
"""


@pytest.mark.parametrize(
    ("log", "said"),
    [
        ("OSError: [Errno 28] No space left on device\n", "No space left on device; free some"),
        ("Exception: The current node timed out during startup.\n", "too busy for Ray"),
        ("\x1b[91mERROR\x1b[0m: the worker is low on memory\n", "memory; free some memory"),
        ("INFO : all is well\n", "it may have been killed"),
    ],
)
def test_the_cause_is_read_from_the_log(tmp_path, log, said):
    (tmp_path / "log").write_text(log + VAGUE_ENDING)
    assert said in str(failure("Flower's run failed", tmp_path / "log"))


@pytest.mark.parametrize("command", ["check", "run"])
def test_a_missing_ray_is_named_before_any_work(shared_federation, tmp_path, monkeypatch, command):
    (tmp_path / "ray.py").write_text("raise ImportError('no wheel')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    out = ["--out", tmp_path / "run"] if command == "run" else []
    failed = fktke(command, shared_federation, *out, *TINY_OPTIONS, check=False)
    assert failed.returncode == 1
    assert "no wheel); run `pip install 'flwr[simulation]'`" in failed.stdout + failed.stderr
    assert not (tmp_path / "run" / "run.json").exists()


def test_ray_is_asked_for_its_node_again_once_it_has_given_up(monkeypatch):
    from ray._private import services

    answers = iter([RuntimeError("not yet")] * 3 + ["the node"])

    def get_node(*_):
        if isinstance(answer := next(answers), Exception):
            raise answer
        return answer

    monkeypatch.setattr(services, "get_node", get_node)
    wait_longer_for_ray.__wrapped__()
    assert services.get_node("address", "id") == "the node"


@pytest.mark.soak
def test_a_users_own_strategies_module_is_no_obstacle(shared_federation, tmp_path):
    (tmp_path / "strategies.py").write_text("MINE = 'mine'")
    (tmp_path / "script.py").write_text(SCRIPT.format(settings=TINY_SETTINGS))
    command = [sys.executable, "script.py", shared_federation, "run"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == "local mine\n"
