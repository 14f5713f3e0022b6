"""A comparison's curves: accuracy against rounds, against bytes so far, and against a setting."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from fktke_flwr.evaluation.metrics import Scores, mean
from fktke_flwr.evaluation.report.chart import Curve, curves
from fktke_flwr.evaluation.report.runs import Entry
from fktke_flwr.evaluation.results import every_round
from fktke_flwr.evaluation.sweep import Grid

_ACCURACY = "accuracy_after"


def curve_charts(entries: Sequence[Entry], grid: Grid) -> Iterator[tuple[str, str]]:
    """Yield the title and the SVG of each chart that there is something to draw in."""
    scored = {one.name: one for one in entries if one.mean(_ACCURACY) is not None}
    for key, values in grid.varied.items():
        lines: dict[str, Curve] = defaultdict(dict)
        for place in grid.places:
            if place.entry in scored:
                others = [f"{name}={one}" for name, one in place.values.items() if name != key]
                seeds = [run["summary"][_ACCURACY] or 0 for run in scored[place.entry].seeds]
                lines[":".join([place.strategy, *others])][values.index(place.values[key])] = seeds
        if lines:
            yield f"Accuracy against {key}", curves(lines, key, ticks=values)
    if any(one.results["by_round"] for one in scored.values()):
        rounds = {name: _by_round(one) for name, one in scored.items()}
        by_number = {
            name: {float(at): _accuracies(seeds) for at, seeds in one.items()}
            for name, one in rounds.items()
        }
        by_bytes = {
            name: {_traffic(seeds): _accuracies(seeds) for seeds in one.values()}
            for name, one in rounds.items()
        }
        yield "Accuracy against rounds", curves(by_number, "rounds")
        yield (
            "Accuracy against bytes, round by round",
            curves(by_bytes, "bytes for one client, up and down", in_bytes=True),
        )


def _by_round(entry: Entry) -> dict[int, list[list[Scores]]]:
    """Return for each round, and within it for each seed, the clients' scores."""
    found = defaultdict(list)
    for run in entry.seeds:
        for number, clients in every_round(run).items():
            found[number].append(list(clients.values()))
    return found


def _accuracies(seeds: list[list[Scores]]) -> list[float]:
    return [mean(one.get(_ACCURACY) for one in clients) or 0 for clients in seeds]


def _traffic(seeds: list[list[Scores]]) -> float:
    return fmean(
        (one.get("bytes_up") or 0) + (one.get("bytes_down") or 0)
        for clients in seeds
        for one in clients
    )
