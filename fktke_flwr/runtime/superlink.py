"""A private SuperLink on loopback that contacts no host but the model hub."""

import json
import os
import socket
import subprocess
import sysconfig
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import tomli_w

from fktke_flwr.errors import FktkeError
from fktke_flwr.files import CACHE_VARIABLE, cache_folder
from fktke_flwr.runtime.supervisor import supervised

_START_WITHIN_SECONDS = 120
_LOOK_EVERY_SECONDS = 0.2
_OFF_THE_NETWORK = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On Linux too, this keeps Ray to loopback.
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


@dataclass(frozen=True)
class SuperLink:
    """A running SuperLink, driven through Flower's own `flwr` command."""

    scratch: Path
    environment: Mapping[str, str]
    log: IO[bytes]
    process: subprocess.Popen[bytes]

    def submit(self, app: Path, run_config: Mapping[str, object], federation_config: str) -> str:
        """Start a run of the Flower app in the folder `app`, and return the run's id."""
        overrides = self.scratch / "run-config.toml"
        overrides.write_bytes(tomli_w.dumps(run_config).encode())
        options = ["--run-config", str(overrides), "--federation-config", federation_config]
        return str(self._flwr("run", str(app), *options)["run-id"])

    def wait(self, run_id: str, meanwhile: Callable[[], None]) -> None:
        """Stream the run's log until it ends, and raise with the cause if it failed."""
        with supervised(["flwr", "log", run_id, "--stream"], self.environment, self.log) as stream:
            while stream.poll() is None and self.process.poll() is None:
                meanwhile()
                time.sleep(_LOOK_EVERY_SECONDS)
        meanwhile()
        if self.process.poll() is not None:
            raise FktkeError(f"Flower's SuperLink stopped; see {self.log.name}")
        [run] = self._flwr("ls", "--run-id", run_id)["runs"]
        if run["status"] != "finished:completed":
            cause = run["status-details"].removeprefix("Simulation failed with exception: ")
            raise FktkeError(f"{cause}\nFlower's log is {self.log.name}")

    def _flwr(self, *arguments: str) -> Any:
        # It exits with 0 even when it fails, so only its answer counts.
        answer = subprocess.run(
            ["flwr", *arguments, "--format", "json"],
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=self.log,
            check=False,
        ).stdout
        try:
            reply = json.loads(answer)
        except ValueError:
            reply = {"error-message": f"see {self.log.name}"}
        if not reply.get("success"):
            raise FktkeError(f"flwr {arguments[0]} failed: {reply.get('error-message')}")
        return reply


@contextmanager
def private_superlink(log_path: Path) -> Iterator[SuperLink]:
    """Run a simulating SuperLink for the length of a `with` block. No process outlives it."""
    # Ray's sockets live in here, and a socket's path may not pass about 100 characters.
    with TemporaryDirectory(prefix="fktke", dir="/tmp") as scratch, log_path.open("ab") as log:
        port = _free_port()
        environment = _environment(Path(scratch), port)
        address = ["--host", "127.0.0.1", "--port", str(port)]
        command = ["flower-superlink", "--insecure", "--simulation", *address]
        with supervised(command, environment, log) as process:
            _await_port(port, process, log_path)
            yield SuperLink(Path(scratch), environment, log, process)


def _environment(scratch: Path, port: int) -> dict[str, str]:
    """Set up a private home in `scratch`, and return the variables that point Flower at it."""
    from huggingface_hub.constants import HF_HOME

    connection = {"default": "own", "own": {"address": f"127.0.0.1:{port}", "insecure": True}}
    (scratch / "config.toml").write_text(tomli_w.dumps({"superlink": connection}))
    # Ray asks the cloud providers' metadata services who hosts it, unless its home has this file.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    bypass_proxy = (
        f"127.0.0.1,localhost,{os.environ.get('no_proxy', os.environ.get('NO_PROXY', ''))}"
    )
    return {
        **{name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"},
        **_OFF_THE_NETWORK,
        **dict.fromkeys(["HOME", "FLWR_HOME", "RAY_TMPDIR"], str(scratch)),
        # These would move with the home.
        "HF_HOME": HF_HOME,
        CACHE_VARIABLE: str(cache_folder()),
        "PYTHONUSERBASE": sysconfig.get_config_var("userbase"),
        # Flower starts its own programs by name.
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")]),
        **dict.fromkeys(["no_proxy", "NO_PROXY"], bypass_proxy.rstrip(",")),
    }


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _await_port(port: int, process: subprocess.Popen[bytes], log_path: Path) -> None:
    deadline = time.monotonic() + _START_WITHIN_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(_LOOK_EVERY_SECONDS)
    raise FktkeError(f"Flower's SuperLink did not start; see {log_path}")
