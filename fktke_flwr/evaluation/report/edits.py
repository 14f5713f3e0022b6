"""The examples of edits that the page shows."""

from itertools import chain, zip_longest
from typing import NamedTuple

from fktke_flwr.evaluation.details import VERDICTS, Details, Edit, verdict

_MOST_EXAMPLES = 5


class Examples(NamedTuple):
    """How many of all clients' edits had one verdict, and some of them with their clients."""

    verdict: str
    total: int
    shown: list[tuple[str, Edit]]


def edit_examples(details: Details) -> list[Examples]:
    """Return examples of each verdict that occurs. The clients take turns, and no text repeats."""
    turns = zip_longest(*([(n, e) for e in one.edits] for n, one in details.clients.items()))
    edits = [pair for pair in chain.from_iterable(turns) if pair]
    found = []
    for kind in VERDICTS:
        by_row: dict[int, tuple[str, Edit]] = {}
        for name, edit in edits:
            if verdict(edit.truth, edit.before, edit.after) == kind:
                by_row.setdefault(edit.row, (name, edit))
        if total := sum(one.verdicts.get(kind, 0) for one in details.clients.values()):
            found.append(Examples(kind, total, list(by_row.values())[:_MOST_EXAMPLES]))
    return found
