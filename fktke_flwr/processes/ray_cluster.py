"""Join a Ray cluster or start a private one, and see what its nodes have."""

import json
import logging
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from functools import cache

from fktke_flwr.errors import FktkeError
from fktke_flwr.processes.actors import Machine
from fktke_flwr.processes.environment import START_WITHIN_SECONDS, is_listening, private_home


@contextmanager
def connected(cluster: str | None) -> Iterator[list[Machine]]:
    """Make this process Ray's driver, and yield the nodes that can work.

    This changes the process's environment for good, and Ray must not have been imported before.
    Meanwhile `sys.stdout` leads to stderr, since Ray prints its notices there at any moment.
    """
    if cluster:
        require_listening(cluster)
    with private_home(cluster) as (_, environment), redirect_stdout(sys.stderr):
        # Without this choice Ray prints a warning that its default will change.
        os.environ.update(environment, RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO="0")
        require_ray()
        import ray

        wait_longer_for_ray()
        try:
            ray.init(
                cluster or "local",
                include_dashboard=False,
                logging_level=logging.ERROR,
                log_to_driver=False,
            )
        except (ConnectionError, RuntimeError) as error:
            raise FktkeError(f"cannot use Ray: {error}") from error
        try:
            offers = [node["Resources"] for node in ray.nodes() if node["Alive"]]
            nodes = [
                Machine(*(int(offer.get(kind, 0)) for kind in ("CPU", "GPU", "memory")))
                for offer in offers
                if offer.get("CPU", 0) >= 1
            ]
            if not nodes:
                raise FktkeError(f"no node of the Ray cluster at {cluster} offers a CPU")
            yield nodes
        finally:
            ray.shutdown()


@cache
def require_ray() -> None:
    """Refuse to go on if Ray cannot be imported, which Flower would not say."""
    done = subprocess.run(
        [sys.executable, "-P", "-c", "import ray"], capture_output=True, text=True
    )
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        raise FktkeError(f"Ray cannot be imported ({cause}); run `pip install 'flwr[simulation]'`")


@cache
def wait_longer_for_ray() -> None:
    """Give this process's Ray minutes to start its node. Ray itself has a fixed 30 seconds."""
    from ray._private import services

    find_node = services.get_node

    def find_patiently(*address_and_id: object) -> object:
        deadline = time.monotonic() + START_WITHIN_SECONDS
        while time.monotonic() < deadline:
            with suppress(RuntimeError):
                return find_node(*address_and_id)
            time.sleep(0.1)
        return find_node(*address_and_id)

    services.get_node = find_patiently


def nodes_of(cluster: str) -> list[Machine]:
    """Ask a cluster for its nodes, in a process of its own so that this one stays as it is."""
    require_listening(cluster)
    command = [sys.executable, "-P", "-m", __name__, cluster]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        raise FktkeError(f"cannot join the Ray cluster at {cluster}: {cause}")
    return [Machine(**node) for node in json.loads(done.stdout.splitlines()[-1])]


def require_listening(cluster: str) -> None:
    """Refuse an address with no cluster. Ray itself would go on trying for minutes."""
    if not (match := re.fullmatch(r"([\w.-]+):([0-9]{1,5})", cluster)) or int(match[2]) >= 2**16:
        raise FktkeError(f"give the Ray cluster's head as HOST:PORT, not as {cluster!r}")
    if not is_listening(int(match[2]), match[1]):
        raise FktkeError(f"no Ray cluster listens at {cluster}")


if __name__ == "__main__":
    with connected(sys.argv[1]) as _nodes:
        _found = json.dumps([vars(node) for node in _nodes])
    print(_found)
