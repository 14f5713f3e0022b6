"""Accuracy beside that of pooled data, and bytes beside FedAvg's for the same accuracy."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from experiments.bench.figures import Figure
from experiments.harness.runs import Runs, kilobytes, mean
from fktke_flwr.evaluation.results import Results

TARGETS = {"banking77": 91.0, "clinc150": 93.5, "trec": 85.0, "ag_news": 86.0}

_FEDAVG_ROUNDS = (2, 4, 6, 8, 10, 14, 20)


def accuracy(runs: Runs, federations: Sequence[Path]) -> Iterator[Figure]:
    """Yield each federation's accuracy."""
    for federation in federations:
        found = runs.results(federation, {"fktke": {}, "pooled": {"strategy": "pooled"}})
        yield Figure(
            f"accuracy on {federation.name}, %",
            _accuracy(found["fktke"]),
            f"pooled: {_accuracy(found['pooled']):.1f}",
            least=TARGETS.get(federation.name.partition("-")[0]),
        )


def traffic(runs: Runs, federations: Sequence[Path]) -> Iterator[Figure]:
    """Yield the first federation's bytes, and how many times more FedAvg needs."""
    baselines = {f"fedavg:rounds={n}": {"strategy": "fedavg", "rounds": n} for n in _FEDAVG_ROUNDS}
    found = runs.results(federations[0], {"fktke": {}, **baselines})
    ours = found.pop("fktke")
    yield Figure("kB for each client, up and down", kilobytes(ours), most=25)
    as_good = [one for one in found.values() if _accuracy(one) >= _accuracy(ours)]
    baseline = min(as_good, key=kilobytes) if as_good else max(found.values(), key=kilobytes)
    yield Figure(
        f"FedAvg's bytes for {'the same' if as_good else 'a lower'} accuracy, times ours",
        kilobytes(baseline) / kilobytes(ours),
        f"{_accuracy(baseline):.1f}% in {baseline['summary']['rounds']:g} rounds and"
        f" {kilobytes(baseline):,.0f} kB",
        least=200,
        digits=0,
    )


def _accuracy(results: Results) -> float:
    return 100 * mean(results, "accuracy_after")
