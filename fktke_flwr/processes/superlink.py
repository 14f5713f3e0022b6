"""Start a SuperLink on loopback, and drive one through Flower's own `flwr` command."""

import json
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import IO, Any

import psutil
import tomli_w

from fktke_flwr.errors import FktkeError
from fktke_flwr.files import open_privately
from fktke_flwr.processes.environment import (
    START_WITHIN_SECONDS,
    free_port,
    is_listening,
    private_home,
)
from fktke_flwr.processes.failures import VAGUE, failure
from fktke_flwr.processes.supervisor import supervised

COMPONENTS = {
    "serverapp": "fktke_flwr.app.server_app:app",
    "clientapp": "fktke_flwr.app.client_app:app",
}
LOOK_EVERY_SECONDS = 0.2

_TRIES = 3


@dataclass(frozen=True)
class SuperLink:
    """The control API at a port of the loopback address."""

    port: int
    scratch: Path
    environment: Mapping[str, str]
    log: IO[bytes]

    @contextmanager
    def running(self, options: Sequence[str]) -> Iterator[subprocess.Popen[bytes]]:
        """Run the SuperLink for the length of a `with` block. No process outlives it."""
        command = ["flower-superlink", "--host", "127.0.0.1", "--port", str(self.port), *options]
        with supervised(command, self.environment, self.log) as process:
            if not comes_up(process, lambda: _listens(process, self.port)):
                raise failure("Flower's SuperLink did not start", self.log.name)
            yield process

    def submit(self, app: Path, run_config: Mapping[str, object], resources: str = "") -> str:
        """Start a run of the Flower app in the folder `app`, and return the run's id."""
        overrides = self.scratch / "run-config.toml"
        overrides.write_bytes(tomli_w.dumps(run_config).encode())
        options = ["--federation-config", resources] if resources else []
        return str(self.flwr("run", str(app), "--run-config", str(overrides), *options)["run-id"])

    def wait(self, run_id: str, meanwhile: Callable[[], None]) -> None:
        """Stream the run's log until it ends, and raise with the cause if it failed."""
        with supervised(["flwr", "log", run_id, "--stream"], self.environment, self.log) as stream:
            while stream.poll() is None and is_listening(self.port):
                meanwhile()
                time.sleep(LOOK_EVERY_SECONDS)
        meanwhile()
        if not is_listening(self.port):
            raise failure("Flower's SuperLink stopped", self.log.name)
        [run] = self.flwr("ls", "--run-id", run_id)["runs"]
        if run["status"] != "finished:completed":
            details = run["status-details"]
            cause = details.partition(" failed with exception: ")[2] or details
            if VAGUE.search(cause):
                raise failure("Flower's run failed", self.log.name)
            raise FktkeError(f"{cause}\nFlower's log is {self.log.name}")

    def flwr(self, *arguments: str) -> Any:
        """Run a `flwr` command, and return its answer."""
        # `flwr` exits with 0 even when it fails, so only its answer counts.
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
            raise failure(f"flwr {arguments[0]} failed", self.log.name) from None
        if not reply.get("success"):
            raise FktkeError(f"flwr {arguments[0]} failed: {reply.get('error-message')}")
        return reply


@contextmanager
def superlink_at(
    port: int, authority: Path | None, log_path: Path, cluster: str | None = None
) -> Iterator[SuperLink]:
    """Point `flwr` at a port, with TLS if there is an authority's certificate."""
    security = {"root-certificates": str(authority)} if authority else {"insecure": True}
    connection = {"default": "own", "own": {"address": f"127.0.0.1:{port}", **security}}
    with private_home(cluster) as (scratch, environment), open_privately(log_path, "ab") as log:
        (scratch / "config.toml").write_bytes(tomli_w.dumps({"superlink": connection}).encode())
        yield SuperLink(port, scratch, environment, log)


@contextmanager
def private_superlink(log_path: Path, cluster: str | None = None) -> Iterator[SuperLink]:
    """Run a simulating SuperLink for the length of a `with` block."""
    for tries_left in reversed(range(_TRIES)):
        with ExitStack() as stack:
            superlink = stack.enter_context(superlink_at(free_port(), None, log_path, cluster))
            try:
                stack.enter_context(superlink.running(["--insecure", "--simulation"]))
            except FktkeError:
                if tries_left and is_listening(superlink.port):  # Another program was quicker.
                    continue
                raise
            yield superlink
            return


def write_app(
    folder: Path, config: Mapping[str, object], components: Mapping[str, str] = COMPONENTS
) -> Path:
    """Write a Flower app with no source of its own, so that Flower runs the installed package."""
    app = {"publisher": "fktke", "components": components, "config": config}
    project = {"name": "fktke-flwr", "version": version("fktke-flwr")}
    folder.mkdir()
    content = tomli_w.dumps({"project": project, "tool": {"flwr": {"app": app}}})
    (folder / "pyproject.toml").write_bytes(content.encode())
    return folder


def comes_up(process: subprocess.Popen[bytes], is_up: Callable[[], bool]) -> bool:
    """Wait for a server that was just started, and tell whether it did start."""
    deadline = time.monotonic() + START_WITHIN_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        if is_up():
            return True
        time.sleep(LOOK_EVERY_SECONDS)
    return False


def _listens(process: subprocess.Popen[bytes], port: int) -> bool:
    """Tell whether the port is held by something that this process started, and not a stranger."""
    with suppress(psutil.Error):
        return is_listening(port) and any(
            one.status == psutil.CONN_LISTEN and one.laddr.port == port
            for child in psutil.Process(process.pid).children(recursive=True)
            for one in child.net_connections()
        )
    return False
