"""Signs of life from long loops, however deep in the code they run."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeVar

from fktke_flwr.errors import Progress

_SECONDS_BETWEEN_LINES = 20

_Item = TypeVar("_Item")


@dataclass
class _Listener:
    progress: Progress
    last_heard: float = field(default_factory=time.monotonic)


_LISTENER: ContextVar[_Listener | None] = ContextVar("listener", default=None)


@contextmanager
def reporting(progress: Progress) -> Iterator[None]:
    """Hand `progress` a line now and then from the `paced` loops within the block."""
    token = _LISTENER.set(_Listener(progress))
    try:
        yield
    finally:
        _LISTENER.reset(token)


def paced(items: Iterable[_Item], total: int, what: str) -> Iterator[_Item]:
    """Yield the items, and say how far the loop has come if nothing was said for a while."""
    listener = _LISTENER.get()
    for number, item in enumerate(items, start=1):
        if listener and time.monotonic() - listener.last_heard >= _SECONDS_BETWEEN_LINES:
            listener.progress(f"{what} {number:,} of {total:,}")
            listener.last_heard = time.monotonic()
        yield item
