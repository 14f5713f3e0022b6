"""Results that are costly to compute, shared between clients and runs.

An entry's key is a digest of all that went into it. A trained model's key also has a version of
the training, which has to rise when that code changes.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress

from filelock import FileLock, Timeout
from torch import Tensor

from fktke_flwr.errors import FktkeError
from fktke_flwr.files import cache_folder
from fktke_flwr.progress import paced
from fktke_flwr.tensor_files import TensorFormat

Entry = dict[str, Tensor]

_FORMAT = TensorFormat("fktke cache entry", version=1)


def cached(key: str, compute: Callable[[], Entry], *, wait: bool = True) -> Entry:
    """Return the entry, and compute it if nobody has. Only one process computes at a time."""
    path = cache_folder() / f"{key}.safetensors"
    with FileLock(path.with_suffix(".lock"), blocking=wait):
        with suppress(FktkeError):  # A missing or damaged entry is made anew.
            return _FORMAT.read(path)[1]
        entry = compute()
        _FORMAT.write(path, {}, entry)
        return entry


def cached_meanwhile(
    key: str, compute: Callable[[], Entry], meanwhile: Callable[[], None]
) -> Entry:
    """Return the entry. While another process computes it, do other work first."""
    with suppress(Timeout):
        return cached(key, compute, wait=False)
    meanwhile()
    return cached(key, compute)


def cached_together(jobs: Mapping[str, Callable[[], Entry]], what: str) -> dict[str, Entry]:
    """Return many entries, each a `what`. Processes that want the same ones share out the work."""
    entries = {}
    for key, compute in paced(jobs.items(), len(jobs), what):
        with suppress(Timeout):
            entries[key] = cached(key, compute, wait=False)
    return {key: entries.get(key) or cached(key, compute) for key, compute in jobs.items()}
