"""The benchmarks' runs, which are kept until the code changes so that a measurement can resume."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil

from experiments.harness.versions import code_version
from fktke_flwr.cli.progress import remark
from fktke_flwr.errors import FktkeError
from fktke_flwr.evaluation.results import Results, read_results
from fktke_flwr.files import CACHE_VARIABLE, digest, write_json, written_once
from fktke_flwr.simulation.comparison import compare
from fktke_flwr.simulation.in_process import simulate_in_process

COMMAND = str(Path(sys.executable).with_name("fktke"))

_SECONDS_BETWEEN_LOOKS = 2


class Cost(NamedTuple):
    """Of a whole run. Memory is the peak of all its processes, with shared pages counted once."""

    seconds: float
    gigabytes: float
    kilobytes: float


def mean(results: Results, metric: str) -> float:
    """Return a metric's mean over the clients."""
    if (value := results["summary"][metric]) is None:
        raise FktkeError(f"the federation has no test rows to measure {metric} on")
    return value


def kilobytes(results: Results) -> float:
    """Return a client's mean traffic, up and down."""
    return (mean(results, "bytes_up") + mean(results, "bytes_down")) / 1000


class Runs:
    """A folder for the runs of this version of the code."""

    def __init__(self, out: Path):
        self.folder = out.resolve() / code_version()
        self.folder.mkdir(parents=True, exist_ok=True)

    def derived(self, source: Path, name: str, derive: Callable[[Path, Path], None]) -> Path:
        """Return the federation that `derive` makes of `source`."""
        return written_once(self.folder / f"{source.name}-{name}", partial(derive, source))

    def place(self, federation: Path, entry: str = "") -> Path:
        """Return where a federation's runs are, or one of them."""
        return self.folder / "runs" / federation.name / entry

    def results(
        self, federation: Path, entries: Mapping[str, Mapping[str, object]]
    ) -> dict[str, Results]:
        """Run each named set of settings in this process, with the user's cache."""
        found = compare(
            federation, self.place(federation), entries, [0], remark, simulate_in_process
        )
        if found.failure:
            raise found.failure
        return {name: results for name, [results] in found.results.items()}

    def costs(self, federation: Path, *settings: str, times: int = 1) -> list[Cost]:
        """Time the real command, the first time from a cold cache."""
        kept = self.folder / f"{federation.name}-costs-{digest(settings, times)[:8]}.json"
        if not kept.exists():
            with TemporaryDirectory() as scratch:
                costs = [_cost(federation, settings, Path(scratch), at) for at in range(times)]
            write_json(kept, {"costs": costs})
        return [Cost(*one) for one in json.loads(kept.read_bytes())["costs"]]


def _cost(federation: Path, settings: tuple[str, ...], scratch: Path, number: int) -> Cost:
    out = scratch / f"run-{number}"
    command = [COMMAND, "run", str(federation), "--out", str(out)]
    command += [f"--set={setting}" for setting in settings]
    environment = {**os.environ, CACHE_VARIABLE: str(scratch / "cache")}
    started, peak = time.monotonic(), 0
    process = psutil.Popen(command, env=environment, stdout=sys.stderr)
    while (status := _wait_a_while(process)) is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_full_info().pss for member in family))
    if status:
        raise subprocess.CalledProcessError(status, command)
    return Cost(time.monotonic() - started, peak / 1e9, kilobytes(read_results(out)))


def _wait_a_while(process: psutil.Popen) -> int | None:
    with suppress(psutil.TimeoutExpired):
        return process.wait(_SECONDS_BETWEEN_LOOKS)
    return None
