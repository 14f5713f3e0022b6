"""What ten times the clients, public texts and classes cost, and a thousand clients."""

from collections.abc import Iterator
from functools import partial

from experiments import derived
from experiments.bench.figures import Figure
from experiments.harness.runs import Cost, Runs

# A client holds fewer classes than usual, or they would be too small for it to send any.
_LARGER = {
    "clients": partial(derived.dealt_anew, clients=100, classes_each=3),
    "public texts": partial(derived.with_spliced_public_texts, times=10),
    "classes": partial(derived.with_finer_classes, times=10),
}


def ten_times(runs: Runs) -> Iterator[Figure]:
    """Yield the time of each larger federation from cold caches, as a multiple of the usual."""
    usual = runs.cost("usual", ["run", runs.derived("untested", derived.without_test)])
    yield Figure("a run of the usual size, seconds", usual.seconds, _memory(usual), digits=0)
    for what, derive in _LARGER.items():
        cost = runs.cost(what, ["run", runs.derived(f"more {what}", derive)])
        yield Figure(
            f"time with ten times the {what}, times the usual",
            cost.seconds / usual.seconds,
            _memory(cost),
            most=10,
        )


def a_thousand_clients(runs: Runs) -> Iterator[Figure]:
    """Yield the time of a thousand clients with no probes and the sparse relay."""
    federation = runs.derived("thousand", partial(derived.dealt_anew, clients=1000, classes_each=1))
    cost = runs.cost("thousand", ["run", federation, "--set=probe_centres=0", "--set=relay=sparse"])
    yield Figure("1,000 clients, seconds", cost.seconds, _memory(cost), digits=0)


def _memory(cost: Cost) -> str:
    return f"{cost.gigabytes:.1f} GB of memory"
