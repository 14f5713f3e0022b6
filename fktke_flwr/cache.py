"""Results that are costly to compute, shared between clients and runs.

An entry's key is a digest of all that went into it. For a trained model, that is the training's
code too.
"""

import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray
from torch import Tensor

from fktke_flwr.errors import FktkeError
from fktke_flwr.files import cache_folder, digest, private_folder, write_atomically
from fktke_flwr.progress import paced
from fktke_flwr.tensor_files import TensorFormat

Entry = dict[str, Tensor]
Job = tuple[Callable[[], Entry], Sequence[str]]
"""What computes an entry, and the texts that it is made from."""

_FORMAT = TensorFormat("fktke cache entry", version=1)
_TEXTS = ".texts"


def cached(
    key: str, compute: Callable[[], Entry], texts: Sequence[str] = (), *, wait: bool = True
) -> Entry:
    """Return the entry, and compute it if nobody has. Only one process computes at a time.

    The entry is evicted once one of its `texts` has left a client's table.
    """
    path = cache_folder() / f"{key}.safetensors"
    with FileLock(path.with_suffix(".lock"), blocking=wait):
        with suppress(FktkeError):  # A missing or damaged entry is made anew.
            return _FORMAT.read(path)[1]
        entry = compute()
        write_atomically(path.with_suffix(_TEXTS), _marks(texts).tobytes())
        _FORMAT.write(path, {}, entry)
        return entry


def evict_deleted(texts: Sequence[str], *table_names: object) -> None:
    """Delete all that was made from texts which a table had when last seen, and lacks now."""
    folder, marks = cache_folder(), _marks(texts)
    with FileLock(folder / ".evicting.lock"):
        if not (folder / "tables").exists():  # Older releases did not note an entry's texts.
            for path in folder.glob("*.safetensors"):
                if not path.with_suffix(_TEXTS).exists():
                    path.unlink()
        for name in table_names:
            seen = private_folder(folder / "tables") / digest(str(name))
            before = np.fromfile(seen, marks.dtype) if seen.exists() else marks
            if len(gone := np.setdiff1d(before, marks)):
                for path in folder.glob(f"*{_TEXTS}"):
                    if np.isin(np.fromfile(path, marks.dtype), gone).any():
                        with FileLock(path.with_suffix(".lock")):
                            path.with_suffix(".safetensors").unlink(missing_ok=True)
                            path.unlink()
            if before is marks or not np.array_equal(before, marks):
                write_atomically(seen, marks.tobytes())


def cached_meanwhile(
    key: str, compute: Callable[[], Entry], meanwhile: Callable[[], None]
) -> Entry:
    """Return the entry. While another process computes it, do other work first."""
    with suppress(Timeout):
        return cached(key, compute, wait=False)
    meanwhile()
    return cached(key, compute)


def cached_together(jobs: Mapping[str, Job], what: str) -> dict[str, Entry]:
    """Return many entries, each a `what`. Processes that want the same ones share out the work."""
    entries = {}
    for key, job in paced(jobs.items(), len(jobs), what):
        with suppress(Timeout):
            entries[key] = cached(key, *job, wait=False)
    return {key: entries.get(key) or cached(key, *job) for key, job in jobs.items()}


def _marks(texts: Iterable[str]) -> NDArray[np.uint32]:
    """Return a checksum of each text. Two that share one only cost an entry its place."""
    return np.unique([zlib.crc32(one.encode(errors="replace")) for one in texts]).astype(np.uint32)
