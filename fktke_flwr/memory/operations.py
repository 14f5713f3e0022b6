"""An operator's changes to a stored memory. After each, the memory is screened and fitted anew."""

import glob
import shutil
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from torch import Tensor

from fktke_flwr import limits
from fktke_flwr.errors import FktkeError
from fktke_flwr.files import read_json, write_json
from fktke_flwr.memory.anchors import Anchor, Anchors
from fktke_flwr.memory.changes import Changes
from fktke_flwr.memory.memory import Memory
from fktke_flwr.memory.store import BEFORE, MEMORY_FILE, RECEIVED, MemoryStore
from fktke_flwr.memory.traces import search_traces, teachers_of
from fktke_flwr.texts.copies import copy_key, correction_key


def forget(store: MemoryStore, peer: str, *, block: bool = True) -> list[str]:
    """Take back all that `peer` contributed, and with `block` ignore what it says from now on.

    Return the labels that only this peer taught, and of which the client has no example.
    """
    with _changing(store) as memory:
        memory.require_peer(peer)
        taught = teachers_of(store.read_fitted())
        own = {one.label for one in memory.anchors.items if one.origin == "example"}
        if site_store := store.site_store:  # Or the site would hear the peer again from there.
            shutil.rmtree(site_store / RECEIVED / Path(peer).name, ignore_errors=True)
            if (before := MemoryStore(site_store / BEFORE)).path.exists():
                held = before.read()
                before.write_only_heard(held.hearing(held.heard.without({peer})))
        memory = memory.changed(memory.changes.with_peer_lists({peer}, ()))
        _write(
            store, memory, memory.changes if block else memory.changes.resetting(peer, unblock=True)
        )
    return [label for label, peers in taught.items() if peers == [peer] and label not in own]


def vouch(store: MemoryStore, peer: str, *, trusted: bool = True) -> None:
    """Hear `peer` whatever screening finds, or without `trusted` screen it again."""
    with _changing(store) as memory:
        memory.require_peer(peer)
        if trusted and peer in memory.changes.blocked_peers:
            raise FktkeError(f"{peer} is blocked; unblock the peer with `fktke forget --no-block`")
        vouched = memory.changes.with_peer_lists((), {peer})
        _write(store, memory, vouched if trusted else vouched.resetting(peer, unblock=False))


def correct(
    store: MemoryStore, corrections: Sequence[Anchor], embed: Callable[[list[str]], Tensor]
) -> list[str]:
    """Add corrections, and return the id that each has. Copies of a text share one.

    `embed` runs under the lock, since a run may replace the encoder.
    """
    by_text: dict[str, Anchor] = {}
    for one in corrections:
        first = by_text.setdefault(correction_key(one.text), one)
        if (first.label, first.own_name) != (one.label, one.own_name):
            raise FktkeError(f"{first.text!r:.80} is given two labels, also as {one.text!r:.80}")
    if len(by_text) > limits.CORRECTIONS_AT_ONCE:
        raise FktkeError(
            f"at most {limits.CORRECTIONS_AT_ONCE:,} corrections fit in one step; add so many to"
            " the client's table, and run again"
        )
    if distinct := list(by_text.values()):
        with _changing(store) as memory:
            for label in {one.label for one in distinct}:
                memory.require_label(label)
            added = Anchors(distinct, embed([one.text for one in distinct]))
            _write(store, memory, memory.changes.correcting(added))
    return [by_text[correction_key(one.text)].id for one in corrections]


def delete_trace(store: MemoryStore, id: str) -> None:
    """Delete one trace, and erase its text unless another trace needs that."""
    with _changing(store) as memory:
        keys = {trace.id: copy_key(trace.text) for trace in search_traces(store.read_fitted())}
        if id not in {*keys, *memory.changes.deleted_traces}:
            raise FktkeError(f"{memory.owner} has no trace {id!r}")
        orphans = {keys.pop(id, "")} - {*keys.values()}
        public = orphans.intersection(map(copy_key, memory.heard.claims.texts))
        _write(store, memory, changes := memory.changes.deleting(id).withdrawing(public))
    _erase_elsewhere(store, changes)


def withdraw(store: MemoryStore, keys: Collection[str]) -> None:
    """Erase the texts with these `copy_key`s, and keep them out from now on."""
    with _changing(store) as memory:
        _write(store, memory, changes := memory.changes.withdrawing(keys))
    _erase_elsewhere(store, changes)


@contextmanager
def _changing(store: MemoryStore) -> Iterator[Memory]:
    store.require_file()  # Otherwise the lock would leave its file in a stranger's folder.
    with store.lock():
        yield store.read()


def _write(store: MemoryStore, memory: Memory, changes: Changes) -> None:
    store.write(memory.changed(changes))
    _erase_quotations(store.path.with_name("scores.json"), changes.withdrawn_texts)


def _erase_quotations(scores: Path, keys: Collection[str]) -> None:
    """Drop the examples of edits that a client keeps for the report, if they quote such a text."""
    if keys and scores.exists() and "details" in (content := read_json(scores, version=1)):
        edits = content["details"]["edits"]
        edits[:] = [edit for edit in edits if copy_key(edit["source_text"]) not in keys]
        write_json(scores, content)


def _erase_elsewhere(store: MemoryStore, changes: Changes) -> None:
    """Erase the same from the client's memories in runs that were moved aside, or at its site."""
    folder = store.path.parent.resolve()
    older = folder.parent.parent.glob(f"earlier/*/clients/{glob.escape(folder.name)}/{MEMORY_FILE}")
    for file in folder.parent.glob(f"*/{MEMORY_FILE}") if store.site_store else older:
        with _changing(other := MemoryStore(file.parent)) as held:
            anchors = held.anchors.items + held.changes.corrections.items
            ids = [one.id for one in anchors if one.id in changes.deleted_traces]
            keys = changes.withdrawn_texts.intersection(map(copy_key, held.heard.claims.texts))
            if ids or keys:
                _write(other, held, held.changes.deleting(*ids).withdrawing(keys))
