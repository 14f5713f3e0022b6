import socket
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from fktke_flwr.processes import superlink
from fktke_flwr.processes.environment import free_port, private_home


def test_the_scratch_folder_of_a_killed_run_is_cleared_and_a_living_ones_is_not(monkeypatch):
    with TemporaryDirectory(dir="/tmp") as base:
        monkeypatch.setattr("tempfile.tempdir", base)
        (left := Path(base, "fktke-killed")).mkdir()
        (left / ".in-use").touch()
        with private_home() as (first, _), private_home() as (second, _):
            assert set(Path(base).iterdir()) == {first, second}


@pytest.mark.soak
def test_a_superlink_that_loses_its_port_takes_another(tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as stranger:
        ports = [stranger.getsockname()[1], own := free_port()]
        monkeypatch.setattr(superlink, "free_port", lambda: ports.pop(0))
        with superlink.private_superlink(tmp_path / "log") as link:
            assert link.port == own
