"""What ten times the clients, public texts and classes cost, and a thousand clients."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from experiments import derived
from experiments.bench.figures import Figure
from experiments.harness.runs import Cost, Runs

_Derivation = Callable[[Path, Path], None]


def more_clients(runs: Runs) -> Iterator[Figure]:
    """Yield the time of the usual federation from cold caches, and that of 100 clients."""
    usual = _cost(runs, "untested", derived.without_test)
    yield Figure("a run of ten clients, seconds", usual.seconds, _memory(usual), digits=0)
    # A client holds fewer classes than usual, or they would be too small for it to send any.
    dealt = partial(derived.dealt_anew, clients=100, classes_each=3)
    yield _ten_times(runs, "clients", dealt, most=5)


def more_data(runs: Runs) -> Iterator[Figure]:
    """Yield the time with ten times the public texts, and with ten times the classes."""
    spliced = partial(derived.with_spliced_public_texts, times=10)
    yield _ten_times(runs, "public texts", spliced, most=10)
    yield _ten_times(runs, "classes", partial(derived.with_finer_classes, times=10), most=10)


def a_thousand_clients(runs: Runs) -> Iterator[Figure]:
    """Yield the time of a thousand clients with no probes and the sparse relay."""
    dealt = partial(derived.dealt_anew, clients=1000, classes_each=1)
    cost = _cost(runs, "thousand", dealt, "--set=probe_centres=0", "--set=relay=sparse")
    yield Figure("1,000 clients, seconds", cost.seconds, _memory(cost), digits=0)


def _ten_times(runs: Runs, what: str, derive: _Derivation, most: float) -> Figure:
    cost, usual = _cost(runs, what, derive), _cost(runs, "untested", derived.without_test)
    name = f"time with ten times the {what}, times the usual"
    return Figure(name, cost.seconds / usual.seconds, _memory(cost), most=most)


def _cost(runs: Runs, name: str, derive: _Derivation, *options: str) -> Cost:
    return runs.cost(name, ["run", runs.derived(name, derive), "--out=run", *options])


def _memory(cost: Cost) -> str:
    return f"{cost.gigabytes:.1f} GB of memory"
