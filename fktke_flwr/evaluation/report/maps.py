"""The two heat maps: what each client gained on each class, and who taught whom."""

import math
from collections import Counter
from typing import NamedTuple

from fktke_flwr.evaluation.details import ClientDetails, Details

MOST_CLIENTS = 50
"""More columns would not fit a printed page."""
SHADES = 5
"""A map has this many shades of gain, and as many of loss. style.css has a class for each."""


class Square(NamedTuple):
    """A cell of a heat map, whose `shade` is negative for a loss."""

    text: str = ""
    hint: str = ""
    shade: int = 0
    is_own: bool = False


class HeatMap(NamedTuple):
    """A square for each row and column."""

    columns: list[str]
    rows: dict[str, list[Square]]


def class_map(details: Details) -> HeatMap:
    """Return each tested class's change in accuracy, at each client."""
    clients = _shown(details)
    tested = dict.fromkeys(label for one in clients.values() for label in one.by_class)
    in_order = [label for label in dict.fromkeys([*details.labels, *tested]) if label in tested]
    rows = {label: [_gain(one, label) for one in clients.values()] for label in in_order}
    return HeatMap(list(clients), rows)


def teaching_map(details: Details) -> HeatMap:
    """Return what each student, a row, has from each teacher. It has no rows if nobody taught."""
    taught = {name: one.teachers or {} for name, one in _shown(details).items()}
    totals = sum(map(Counter, taught.values()), Counter[str]())
    if not totals:
        return HeatMap([], {})
    everybody = {*taught, *(peer for counts in taught.values() for peer in counts)}
    teachers = sorted(sorted(everybody, key=lambda name: (-totals[name], name))[:MOST_CLIENTS])
    most = max(count for counts in taught.values() for count in counts.values())

    def square(student: str, teacher: str) -> Square:
        if student == teacher:
            return Square(is_own=True)
        count = taught[student].get(teacher, 0)
        return Square(f"{count:,}" if count else "", f"{count:,}", _shade(count / most))

    return HeatMap(teachers, {name: [square(name, one) for one in teachers] for name in taught})


def _shown(details: Details) -> dict[str, ClientDetails]:
    """Return all clients or, if there are too many, those that lost most."""

    def loss(name: str) -> float:
        changes = details.clients[name].by_class.values()
        return sum(max(0, one.before - one.after) for one in changes)

    kept = sorted(details.clients, key=loss, reverse=True)[:MOST_CLIENTS]
    return {name: one for name, one in details.clients.items() if name in kept}


def _gain(client: ClientDetails, label: str) -> Square:
    if label not in client.by_class:
        return Square()
    before, after = client.by_class[label]
    points = round(100 * (after - before))
    text, hint = f"{points:+}" if points else "0", f"{before:.0%} to {after:.0%}"
    return Square(text, hint, _shade(points / 100), label in client.own_classes)


def _shade(share: float) -> int:
    return int(math.copysign(math.ceil(SHADES * abs(share)), share))
