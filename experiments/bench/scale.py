"""What more clients and more public texts cost, and what the approximate solve does."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean

from experiments import derived
from experiments.bench.figures import Figure
from experiments.rehearsed import Rehearsed
from experiments.runs import Cost, Runs
from fktke_flwr.memory.regression import Regression
from fktke_flwr.memory.settling import screened
from fktke_flwr.memory.traces import consolidate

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
        rehearsed = Rehearsed(larger, seed=0, every=4)
        claims = rehearsed.claims()
        exact: list[float] = []
        approximate: list[float] = []
        for client in rehearsed.scored:
            memory = screened(client.memory(claims, rehearsed.plan.settings))
            traces = consolidate(memory)
            for scores, most_exact in ((exact, len(traces)), (approximate, 0)):
                solved = Regression(memory, traces, most_exact).coefficients
                scores.append(100 * client.score(memory, solved)["accuracy"])
        yield Figure(
            f"points lost to Nyström on {federation.name}",
            fmean(exact) - fmean(approximate),
            f"exact: {fmean(exact):.1f}% with {rehearsed.plan.public_size:,} public texts",
            most=0.5,
            digits=2,
        )


def _usual(runs: Runs, federation: Path) -> Cost:
    return runs.costs(runs.derived(federation, "untested", derived.without_test), times=2)[0]


def _memory(case: str, cost: Cost) -> Figure:
    beside = f"{cost.seconds:.0f} seconds, {cost.kilobytes:.1f} kB for each client"
    return Figure(f"GB with {case}", cost.gigabytes, beside, most=8)
