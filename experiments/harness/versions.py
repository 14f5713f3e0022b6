"""The version of the code that decides a result, and where that ran."""

import subprocess
from collections.abc import Iterable
from pathlib import Path

import torch

from fktke_flwr.files import digest
from fktke_flwr.models.hardware import Hardware

ROOT = Path(__file__).parents[2]

_DECIDING = (
    "fktke_flwr/**/*.py",
    "strategies/*.py",
    "experiments/harness/cuts.py",
    "experiments/harness/running.py",
    "constraints.txt",
)
_ONLY_SHOWING = {"cli", "serving", "report", "deployment"}
_TIMING = ("experiments/bench/*.py", "experiments/derived.py", "experiments/harness/runs.py")


def code_version(root: Path = ROOT) -> str:
    """Return a digest of the source and the pins, without what no experiment depends on."""
    return _digest_of(root, _DECIDING, but=_ONLY_SHOWING)


def benchmark_version(root: Path = ROOT) -> str:
    """Return a digest of all the source, since any of it can take time."""
    return _digest_of(root, _DECIDING + _TIMING, but=set())


def _digest_of(root: Path, patterns: Iterable[str], but: set[str]) -> str:
    paths = sorted(path for pattern in patterns for path in root.glob(pattern))
    counted = [path for path in paths if not but & {*path.relative_to(root).parts}]
    return digest([path.read_text() for path in counted])[:8]


def provenance() -> dict[str, str]:
    """Return the commit, with a + if the source differs from it, and the machine's kind."""

    def git(*arguments: str) -> str:
        return subprocess.run(
            ["git", *arguments], cwd=ROOT, capture_output=True, text=True
        ).stdout.strip()

    changed = "+" if git("status", "--porcelain", "fktke_flwr", "strategies") else ""
    hardware = Hardware.detect("auto")
    name = (
        torch.cuda.get_device_name()
        if hardware.device == "cuda"
        else torch.cpu.get_capabilities()["cpu_name"]
    )
    return {
        "commit": (git("rev-parse", "--short=7", "HEAD") or "unknown") + changed,
        "machine": f"{name} in {'bfloat16' if hardware.bfloat16 else 'float32'}",
    }
