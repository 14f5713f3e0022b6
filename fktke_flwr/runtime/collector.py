"""Python's garbage collector, in the processes that are ours. A library's caller keeps its own."""

import atexit
import gc
from functools import cache

_ALLOCATIONS_PER_COLLECTION = 10_000


@cache
def collect_less_often() -> None:
    """Spare two seconds of searching the objects of torch and transformers, which never die."""
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    atexit.register(gc.freeze)
