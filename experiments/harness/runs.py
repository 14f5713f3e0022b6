"""The benchmarks' runs, which are kept until the code changes so that a measurement can resume."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil

from experiments.derived import without_test
from experiments.harness.versions import whole_version
from fktke_flwr.cli.progress import remark
from fktke_flwr.data.checks import check_tables
from fktke_flwr.data.demo import demo_federation
from fktke_flwr.data.examples import Examples
from fktke_flwr.files import CACHE_VARIABLE, digest, write_json, written_once
from fktke_flwr.settings import Settings
from fktke_flwr.simulation.comparison import compare
from fktke_flwr.simulation.in_process import simulate_in_process

COMMAND = str(Path(sys.executable).with_name("fktke"))
SHORT_TEXTS, LONG_TEXTS = "banking77-pathological", "ohsumed-pathological"

_SECONDS_BETWEEN_LOOKS = 2


class Cost(NamedTuple):
    """Of a whole command. Memory is the peak of all its processes, and counts no page twice."""

    seconds: float
    gigabytes: float


class Runs:
    """A folder for the runs of this version of the code, on these federations."""

    def __init__(self, out: Path, federations: Path | None):
        self.federations = federations and federations.resolve()
        data = digest(str(self.federations))[:8] if federations else "demo"
        self.folder = out.resolve() / f"{whole_version()}-{data}"
        self.folder.mkdir(parents=True, exist_ok=True)
        self.federation = (
            self.federations / SHORT_TEXTS
            if self.federations
            else demo_federation(self.folder, public=True)
        )

    @cached_property
    def test(self) -> Examples:
        """The usual federation's test rows."""
        return check_tables(self.federation, Settings()).test

    @cached_property
    def client(self) -> Path:
        """The first client's folder, after a run of the usual federation with no scoring."""
        out, federation = self.folder / "usual", self.derived("untested", without_test)
        found = compare(federation, out, {"fktke": {}}, [0], remark, simulate_in_process)
        if found.failure:
            raise found.failure
        return min(out.glob("fktke/clients/*"))

    def derived(
        self, name: str, derive: Callable[[Path, Path], None], source: Path | None = None
    ) -> Path:
        """Return the federation that `derive` makes of `source`, or of the usual one."""
        return written_once(self.folder / name, partial(derive, source or self.federation))

    def cost(self, name: str, *commands: Sequence[object], source: Path | None = None) -> Cost:
        """Time some real commands, which start with an empty cache."""
        kept = self.folder / f"cost-{name}.json"
        if not kept.exists():
            with TemporaryDirectory() as scratch:
                costs = [run_command(one, Path(scratch), source) for one in commands]
            write_json(kept, Cost(sum(c.seconds for c in costs), max(c.gigabytes for c in costs)))
        return Cost(*json.loads(kept.read_bytes()))


def run_command(arguments: Sequence[object], folder: Path, source: Path | None) -> Cost:
    """Run `fktke` in a folder, with the cache there too. `source` holds other code to run."""
    command = [COMMAND, *map(str, arguments)]
    variables = {
        CACHE_VARIABLE: f"{folder}/cache",
        **({"PYTHONPATH": str(source)} if source else {}),
    }
    started, peak = time.monotonic(), 0
    process = psutil.Popen(command, env=os.environ | variables, cwd=folder, stdout=sys.stderr)
    while (status := _wait_a_while(process)) is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_full_info().pss for member in family))
    if status:
        raise subprocess.CalledProcessError(status, command)
    return Cost(time.monotonic() - started, peak / 1e9)


def _wait_a_while(process: psutil.Popen) -> int | None:
    with suppress(psutil.TimeoutExpired):
        return process.wait(_SECONDS_BETWEEN_LOOKS)
    return None
