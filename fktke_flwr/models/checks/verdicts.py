"""Settle whether a model works, by trying it on a few texts. The verdict is kept in the cache."""

from dataclasses import asdict, dataclass
from importlib.metadata import version
from pkgutil import resolve_name

from fktke_flwr.files import cache_folder, digest
from fktke_flwr.models.checkpoints import Checkpoint
from fktke_flwr.settings import DEFAULT_MODEL, MULTILINGUAL_MODEL

_VERSION = 2
_TRIAL = (
    "fktke_flwr.models.checks.forward_passes:try_model"  # Named, since it takes seconds to import.
)


@dataclass(frozen=True)
class Role:
    """What a run asks of a model."""

    is_encoder: bool = False
    brought: bool = False
    prompt_tokens: int = 0


def require_working(checkpoint: Checkpoint, role: Role) -> None:
    """Refuse a model that would fail in a run, or give other scores there than its own."""
    if checkpoint.source in (DEFAULT_MODEL, MULTILINGUAL_MODEL) and not role.brought:
        return
    libraries = [version(name) for name in ("torch", "transformers")]
    key = digest("works", _VERSION, checkpoint.version, asdict(role), libraries)
    if not (verdict := cache_folder() / f"{key}.works").exists():
        resolve_name(_TRIAL)(checkpoint, role)
        verdict.touch()
