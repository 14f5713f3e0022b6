"""Keep two processes from doing one job."""

from contextlib import AbstractContextManager
from pathlib import Path

from filelock import FileLock, Timeout

from fktke_flwr.errors import FktkeError


def lock_or_refuse(path: Path, refusal: str, seconds: float = 0) -> AbstractContextManager[object]:
    """Take a lock until a `with` block ends, or raise `refusal` after waiting so many seconds."""
    try:
        return FileLock(path).acquire(timeout=seconds)
    except Timeout:
        raise FktkeError(refusal) from None
