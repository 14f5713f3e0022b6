"""`make deploy-namespaces`: sites on networks of their own, and a partition in mid-round.

It needs Linux, root, iproute2 and nginx. The namespaces are joined only to each other.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import mkdtemp

import typer

import fktke_flwr
from experiments.deploy_local import require_equal_predictions
from experiments.local_deployment import COORDINATOR, LocalDeployment
from fktke_flwr.cli.progress import stopwatch
from fktke_flwr.data.demo import write_demo_federation
from fktke_flwr.data.listing import Listing
from fktke_flwr.evaluation.results import read_results

_HOST = "10.77.0.1"
_IDLE_SECONDS = 60


def main(out: Path = Path("runs")) -> None:
    """Print the time and traffic of a partitioned run, of catching up, and of a clean run."""
    progress = stopwatch()
    out.mkdir(parents=True, exist_ok=True)
    folder = Path(mkdtemp(prefix="deploy-namespaces-", dir=out))
    federation = folder / "federation"
    write_demo_federation(federation, hospitals=3, chapters_each=8)
    fktke_flwr.run(federation, folder / "simulation", progress=progress)
    os.environ["HF_HUB_OFFLINE"] = "1"  # The simulation has fetched the model.

    names = list(Listing(federation).clients)
    with _network(names), LocalDeployment(folder, federation, _inside) as deployment:
        deployment.bring_up(f"{_HOST}:8443", ["--no-epsilon"])
        deployment.for_each_site(lambda name: deployment.fktke(name, "prepare"))
        print("| step | seconds | left out | payload, kB | on the wire, kB |\n|" + " --- |" * 5)
        with _measured("a run with a partition", names[0], folder / "first"):
            _run_with_partition(deployment, names[-1], folder / "first")
        _await_connection(deployment, names[-1])
        with _measured("catching up", names[0], folder / "first"):
            deployment.fktke(COORDINATOR, "run", f"--out={folder / 'first'}")
        require_equal_predictions(deployment, folder / "simulation", federation)
        with _measured("a run with no fault", names[0], folder / "second"):
            deployment.fktke(COORDINATOR, "run", f"--out={folder / 'second'}")
        with _measured("no run", names[0], None):
            time.sleep(_IDLE_SECONDS)


def _run_with_partition(deployment: LocalDeployment, victim: str, run: Path) -> None:
    with ThreadPoolExecutor() as pool:
        running = pool.submit(deployment.fktke, COORDINATOR, "run", f"--out={run}")
        deployment.await_line(victim, "working on the run")
        _ip(COORDINATOR, f"link set {victim} down")
        running.result()
    _ip(COORDINATOR, f"link set {victim} up")


def _await_connection(deployment: LocalDeployment, name: str) -> None:
    while f"{name}: connected" not in deployment.fktke(COORDINATOR, "status").stdout:
        if deployment.services[name].poll() is not None:
            sys.exit(f"error: {name} did not survive the partition")


@contextmanager
def _measured(step: str, site: str, run: Path | None) -> Iterator[None]:
    """Print a row with one site's traffic, up and down together."""
    started, before = time.monotonic(), _wire_bytes(site)
    yield
    seconds, kilobytes = time.monotonic() - started, (_wire_bytes(site) - before) / 1000
    left_out, payload = "", 0.0
    if run:
        results = read_results(run)
        left_out = ", ".join(results["left_out"])
        payload = sum(results["clients"][site][key] or 0 for key in ("bytes_up", "bytes_down"))
    cells = [step, f"{seconds:.0f}", left_out, f"{payload / 1000:.0f}", f"{kilobytes:.0f}"]
    print(f"| {' | '.join(cells)} |", flush=True)


@contextmanager
def _network(names: Sequence[str]) -> Iterator[None]:
    """Give each site a namespace, with a cable to a bridge in the coordinator's."""
    with ExitStack() as made:
        for party in (COORDINATOR, *names):
            subprocess.run(["ip", "netns", "add", _namespace(party)], check=True)
            made.callback(subprocess.run, ["ip", "netns", "delete", _namespace(party)])
            _ip(party, "link set lo up")
        _ip(COORDINATOR, "link add hub type bridge")
        _ip(COORDINATOR, f"address add {_HOST}/24 dev hub")
        _ip(COORDINATOR, "link set hub up")
        for number, name in enumerate(names, start=2):
            _ip(COORDINATOR, f"link add {name} type veth peer name wire netns {_namespace(name)}")
            _ip(COORDINATOR, f"link set {name} master hub up")
            _ip(name, f"address add {_HOST.removesuffix('1')}{number}/24 dev wire")
            _ip(name, "link set wire up")
        yield


def _wire_bytes(site: str) -> int:
    [link] = json.loads(_ip(site, "-json -statistics link show wire"))
    return sum(link["stats64"][way]["bytes"] for way in ("rx", "tx"))


def _ip(party: str, words: str) -> bytes:
    return subprocess.check_output(["ip", "-netns", _namespace(party), *words.split()])


def _inside(party: str) -> list[str]:
    return ["ip", "netns", "exec", _namespace(party)]


def _namespace(party: str) -> str:
    return f"fktke-{os.getpid()}-{party}"


if __name__ == "__main__":
    typer.run(main)
