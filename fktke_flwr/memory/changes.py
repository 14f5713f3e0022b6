"""An operator's changes to a stored memory. After each, the memory is screened and fitted anew."""

import glob
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path

from torch import Tensor

from fktke_flwr import limits
from fktke_flwr.data.examples import copy_key, correction_key
from fktke_flwr.errors import FktkeError
from fktke_flwr.files import read_json, write_json
from fktke_flwr.memory.claims import Anchor, Anchors
from fktke_flwr.memory.fitting import refit
from fktke_flwr.memory.judging import screened
from fktke_flwr.memory.memory import Memory
from fktke_flwr.memory.store import CURRENT, MEMORY_FILE, MemoryStore
from fktke_flwr.memory.traces import search_traces


def forget(store: MemoryStore, peer: str, *, block: bool = True) -> None:
    """Take back all that `peer` contributed."""
    _change(store, lambda memory: memory.forgetting(peer, block=block))


def vouch(store: MemoryStore, peer: str, *, trusted: bool = True) -> None:
    """Hear `peer` whatever screening finds, or take that back."""
    _change(store, lambda memory: memory.vouching(peer, trusted=trusted))


def correct(
    store: MemoryStore, corrections: Sequence[Anchor], embed: Callable[[list[str]], Tensor]
) -> list[str]:
    """Add corrections, and return the id that each has. Copies of a text share one.

    `embed` runs under the lock, since a run may replace the encoder.
    """
    by_text: dict[tuple[str, ...], Anchor] = {}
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
        texts = [one.text for one in distinct]
        _change(store, lambda old: old.corrected(Anchors(distinct, embed(texts))))
    return [by_text[correction_key(one.text)].id for one in corrections]


def delete_trace(store: MemoryStore, id: str) -> None:
    """Delete one trace, and erase its text unless another trace needs that."""

    def delete(memory: Memory) -> Memory:
        keys = {trace.id: copy_key(trace.text) for trace in search_traces(memory)}
        if id not in {*keys, *memory.deleted_traces}:
            raise FktkeError(f"{memory.owner} has no trace {id!r}")
        orphans = {keys.pop(id, "")} - {*keys.values()}
        public = orphans.intersection(map(copy_key, memory.claims.texts))
        return memory.deleting(id).withdrawing(public)

    _erase_elsewhere(store, _change(store, delete))


def withdraw(store: MemoryStore, keys: Collection[str]) -> None:
    """Erase the texts with these `copy_key`s, and keep them out from now on."""
    _erase_elsewhere(store, _change(store, lambda memory: memory.withdrawing(keys)))


def _change(store: MemoryStore, change: Callable[[Memory], Memory]) -> Memory:
    store.require_file()  # Otherwise the lock would leave its file in a stranger's folder.
    with store.lock():
        changed = change(store.read().memory).erased()
        store.write(refit(screened(changed)))
        _erase_quotations(store.path.with_name("scores.json"), changed.withdrawn_texts)
    return changed


def _erase_quotations(scores: Path, keys: Collection[str]) -> None:
    """Drop the examples of edits that a client keeps for the report, if they quote such a text."""
    if keys and scores.exists() and "details" in (content := read_json(scores, version=1)):
        edits = content["details"]["edits"]
        edits[:] = [edit for edit in edits if copy_key(edit["source_text"]) not in keys]
        write_json(scores, content)


def _erase_elsewhere(store: MemoryStore, changed: Memory) -> None:
    """Erase the same from the client's memories in runs that were moved aside, or at its site."""
    folder = store.path.parent.resolve()
    older = folder.parent.parent.glob(f"earlier/*/clients/{glob.escape(folder.name)}/{MEMORY_FILE}")
    is_site = (folder.parent / CURRENT).exists()
    for file in folder.parent.glob(f"*/{MEMORY_FILE}") if is_site else older:
        held = (other := MemoryStore(file.parent)).read().memory
        ids = [one.id for one in held.anchors.items if one.id in changed.deleted_traces]
        keys = changed.withdrawn_texts.intersection(map(copy_key, held.claims.texts))
        if ids or keys:
            _change(other, partial(_without, ids, keys))


def _without(ids: Collection[str], keys: Collection[str], memory: Memory) -> Memory:
    return memory.deleting(*ids).withdrawing(keys)
