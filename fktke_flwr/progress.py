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
    position: str = ""
    """How far the outermost loop has come, while one runs."""

    def tell_if_due(self) -> None:
        if time.monotonic() - self.last_heard >= _SECONDS_BETWEEN_LINES:
            self.progress(self.position)
            self.last_heard = time.monotonic()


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
    """Yield the items, and say how far the work has come if nothing was said for a while.

    Of loops within loops the outermost tells, since the others' counts start again and again.
    """
    if not (listener := _LISTENER.get()) or total < 2:
        yield from items
        return
    is_outermost = not listener.position
    try:
        for number, item in enumerate(items, start=1):
            if is_outermost:
                listener.position = f"{what} {number:,} of {total:,}"
            listener.tell_if_due()
            yield item
    finally:
        if is_outermost:
            listener.position = ""
