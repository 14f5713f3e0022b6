"""An operator's changes to a stored memory. After each, the memory is screened and fitted anew."""

from collections.abc import Callable

from fktke_flwr.errors import FktkeError
from fktke_flwr.memory.claims import Anchors
from fktke_flwr.memory.memory import Memory
from fktke_flwr.memory.pooling import refit
from fktke_flwr.memory.store import MemoryStore
from fktke_flwr.memory.traces import consolidate


def forget(store: MemoryStore, peer: str, *, block: bool = True) -> None:
    """Take back all that `peer` contributed."""
    _change(store, lambda memory: memory.forgetting(peer, block=block))


def vouch(store: MemoryStore, peer: str, *, trusted: bool = True) -> None:
    """Hear `peer` whatever screening finds, or take that back."""
    _change(store, lambda memory: memory.vouching(peer, trusted=trusted))


def correct(store: MemoryStore, correction: Anchors) -> None:
    """Add one correction."""
    _change(store, lambda memory: memory.corrected(correction))


def delete_trace(store: MemoryStore, trace_id: str) -> None:
    """Delete one trace."""

    def delete(memory: Memory) -> Memory:
        known = {trace.id for _, trace in consolidate(memory)} | memory.deleted_traces
        if trace_id not in known:
            raise FktkeError(f"{memory.owner} has no trace {trace_id!r}")
        return memory.deleting(trace_id)

    _change(store, delete)


def _change(store: MemoryStore, change: Callable[[Memory], Memory]) -> None:
    store.require_file()  # Otherwise the lock would leave its file in a stranger's folder.
    with store.lock():
        changed = change(store.read().memory)
        store.write(refit(changed.screened()))
