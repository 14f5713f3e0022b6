"""The version of the code that decides a result."""

from pathlib import Path

from fktke_flwr.files import digest

ROOT = Path(__file__).parents[2]

_DECIDING = (
    "fktke_flwr/**/*.py",
    "strategies/*.py",
    "experiments/harness/cuts.py",
    "constraints.txt",
)
_ONLY_SHOWING = {"cli", "serving", "report", "deployment"}


def code_version(root: Path = ROOT) -> str:
    """Return a digest of the source and the pins, without what no figure depends on."""
    sources = sorted(path for pattern in _DECIDING for path in root.glob(pattern))
    deciding = [path for path in sources if not _ONLY_SHOWING & {*path.relative_to(root).parts}]
    return digest([path.read_text() for path in deciding])[:8]
