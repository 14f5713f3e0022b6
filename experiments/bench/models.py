"""What other models, and labels that say nothing, cost in accuracy."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from experiments import derived
from experiments.bench.figures import Figure
from experiments.harness.runs import Runs, mean
from fktke_flwr.settings import DEFAULT_MODEL

_MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_MIXED = f"{DEFAULT_MODEL},distilbert/distilgpt2,distilbert/distilroberta-base"


class _Case(NamedTuple):
    settings: Mapping[str, object]
    derive: Callable[[Path, Path], None] | None = None


_CASES = {
    "coded-labels": _Case({}, derived.with_coded_labels),
    "four-architectures": _Case({"backbone": _MIXED}, derived.with_a_brought_classifier),
    "multilingual-encoder": _Case({"encoder": _MULTILINGUAL}),
}


def other_models(runs: Runs, federations: Sequence[Path]) -> Iterator[Figure]:
    """Yield the first federation's accuracy with one thing changed."""
    for name, (settings, derive) in _CASES.items():
        federation = runs.derived(federations[0], name, derive) if derive else federations[0]
        [results] = runs.results(federation, {name: settings}).values()
        own, success = (mean(results, key) for key in ("own_accuracy_after", "edit_success"))
        beside = f"own classes {own:.1%}, edit success {success:.1%}"
        yield Figure(f"accuracy with {name}, %", 100 * mean(results, "accuracy_after"), beside)
