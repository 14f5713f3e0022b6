"""What more clients and more public texts cost, and what the approximate solve does."""

import shutil
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from operator import eq
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from experiments import derived
from experiments.bench.figures import Figure
from experiments.harness.runs import Cost, Runs
from fktke_flwr.data.examples import Examples, read_examples
from fktke_flwr.memory.fitting import refit
from fktke_flwr.memory.store import MemoryStore
from fktke_flwr.models.hardware import Hardware
from fktke_flwr.predictor import open_predictor
from fktke_flwr.runs.run_folder import client_folder

_CLIENTS = (50, 200)
_PUBLIC_TIMES = (3, 10)


def more_clients(runs: Runs, federations: Sequence[Path]) -> Iterator[Figure]:
    """Yield the costs when the first federation's examples are dealt to more clients."""
    usual = _usual(runs, federations[0])
    yield _memory("the usual size", usual)
    for count in _CLIENTS:
        deal = partial(derived.dealt_anew, clients=count)
        [cost] = runs.costs(runs.derived(federations[0], f"{count}-clients", deal))
        yield _memory(f"{count} clients", cost)
        growth = 100 * (cost.kilobytes / usual.kilobytes - 1)
        yield Figure(f"more bytes with {count} clients, %", growth, most=30, digits=0)


def more_texts(runs: Runs, federations: Sequence[Path]) -> Iterator[Figure]:
    """Yield the costs of larger public sets."""
    for times in _PUBLIC_TIMES:
        grow = partial(derived.with_spliced_public_texts, times=times)
        [cost] = runs.costs(runs.derived(federations[0], f"{times}-times", grow))
        yield _memory(f"{times} times the public texts", cost)


def solver(runs: Runs, federations: Sequence[Path]) -> Iterator[Figure]:
    """Yield what Nyström's method loses, on real texts that can still be solved exactly."""
    for federation in federations[:2]:
        larger = runs.derived(federation, "half-public", derived.with_half_the_examples_public)
        names = list(runs.results(larger, {"fktke": {"prompt_tokens": 0}})["fktke"]["clients"])
        clients = [client_folder(runs.place(larger, "fktke"), name) for name in names[::4]]
        test = read_examples(larger / "test.csv")
        exact, approximate = (
            fmean(_accuracy(client, test, most_exact) for client in clients)
            for most_exact in (sys.maxsize, 0)
        )
        yield Figure(
            f"points lost to Nyström on {federation.name}",
            exact - approximate,
            f"exact: {exact:.1f}%",
            most=0.5,
            digits=2,
        )


def _accuracy(client: Path, test: Examples, most_exact: int) -> float:
    """Score a copy of the client whose memory is solved exactly up to so many texts."""
    with TemporaryDirectory() as scratch:
        store = MemoryStore(copy := Path(shutil.copytree(client, Path(scratch, "client"))))
        store.write(refit(store.read().memory, most_exact))
        answers = open_predictor(copy, Hardware(), cache=True).predict(test.texts)
    return 100 * fmean(map(eq, answers, test.labels))


def _usual(runs: Runs, federation: Path) -> Cost:
    return runs.costs(runs.derived(federation, "untested", derived.without_test), times=2)[0]


def _memory(case: str, cost: Cost) -> Figure:
    beside = f"{cost.seconds:.0f} seconds, {cost.kilobytes:.1f} kB for each client"
    return Figure(f"GB with {case}", cost.gigabytes, beside, most=8)
