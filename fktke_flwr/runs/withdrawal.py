"""Erase public texts from every memory below a folder, and from the reports that quote them."""

from collections.abc import Collection
from pathlib import Path

from fktke_flwr.errors import FktkeError
from fktke_flwr.evaluation.details import DETAILS_FILE, Details
from fktke_flwr.evaluation.report.page import is_report, write_report
from fktke_flwr.evaluation.results import REPORT_FILE
from fktke_flwr.evaluation.trial import TRIAL_FILE
from fktke_flwr.memory import operations
from fktke_flwr.memory.store import BEFORE, CURRENT, MEMORY_FILE, MemoryStore
from fktke_flwr.runs.registry import what_leaves
from fktke_flwr.texts.copies import copy_key


def withdraw(folder: Path, texts: Collection[str], *, all_but: bool = False) -> tuple[int, int]:
    """Erase the texts, or with `all_but` every other one. Count the texts and the memories.

    The folder is a client's, a run's, a comparison's or a site's store.
    """
    named = set(map(copy_key, texts))
    current = folder / CURRENT  # A run may move this link, so it goes before the folder it names.
    found = sorted(file.parent for file in folder.rglob(MEMORY_FILE))
    folders = [current if one.resolve() == current.resolve() else one for one in found]
    if not folders:
        raise FktkeError(f"{folder} holds no memory; name a client, a run or a site")

    chosen = {one: _chosen(MemoryStore(one), named, all_but=all_but) for one in folders}
    for one, keys in chosen.items():
        if keys:
            operations.withdraw(MemoryStore(one), keys)
    _erase_from_reports(folder, erased := set().union(*chosen.values()))
    return len(erased), sum(bool(keys) for one, keys in chosen.items() if one != folder / BEFORE)


def _chosen(store: MemoryStore, named: set[str], *, all_but: bool) -> set[str]:
    memory = store.read()
    public = set(map(copy_key, memory.heard.claims.texts))
    if not all_but:
        return named & public.union(copy_key(one.text) for one in memory.changes.corrections.items)
    if public and not public & named:
        raise FktkeError(
            f"{store.path.parent} holds none of the texts to keep, so all would be erased; if"
            " that is meant, name its texts with --from"
        )
    return public - named


def _erase_from_reports(folder: Path, keys: Collection[str]) -> None:
    for file in folder.rglob(DETAILS_FILE):
        if keys and (details := Details.read(file.parent)):
            for client in details.clients.values():
                client.edits = [
                    one for one in client.edits if copy_key(one.source_text) not in keys
                ]
            details.write(file.parent)
    for file in folder.rglob(REPORT_FILE):
        if keys and is_report(file) and not file.with_name(TRIAL_FILE).exists():
            write_report(file.parent, what_leaves())
