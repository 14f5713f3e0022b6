"""The version of the code that decides a result, and where that ran."""

import subprocess

import torch

from experiments.harness.tables import Cell
from fktke_flwr.files import digest
from fktke_flwr.models.hardware import Hardware
from fktke_flwr.runs.options import method_in
from fktke_flwr.sources import ROOT, source_digest


def code_version(cell: Cell) -> str:
    """Return a digest of what decides a cell: its method's code and options, and the harness."""
    method = method_in(cell.settings)
    options = [(one.key, one.default) for one in method.all_options]
    defaults = options, method.defaults, method.image_defaults
    cutting = source_digest("experiments.harness.cuts")
    measuring = source_digest("experiments.harness.measuring", without=["fktke_flwr", "strategies"])
    pins = (ROOT / "constraints.txt").read_text()
    return digest(method.code_version, defaults, cutting, measuring, pins)[:8]


def whole_version() -> str:
    """Return a digest of all the source, since any of it can take time."""
    packages = "fktke_flwr", "strategies", "experiments"
    paths = sorted(path for name in packages for path in ROOT.glob(f"{name}/**/*.py"))
    return digest([path.read_text() for path in paths])[:8]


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
