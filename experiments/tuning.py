"""The search for the baselines' defaults: `python -m experiments.tuning OUT FED... [--only NAME]`.

They are scored on a fifth of the clients' own examples. No test table has a part in them.
"""

from collections.abc import Sequence
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Annotated

import typer

from experiments import derived
from fktke_flwr.cli.progress import stopwatch
from fktke_flwr.data.listing import Listing
from fktke_flwr.simulation.comparison import compare
from fktke_flwr.simulation.in_process import simulate_in_process

Grid = dict[str, Sequence[object]]

_SINGLE: Grid = {"queries": ["single"]}
_RATE = "learning_rate"
_ADAM: Grid = {"optimiser": ["adam"], _RATE: [3e-4, 1e-3, 3e-3]}
_SGD: Grid = {"optimiser": ["sgd"], _RATE: [0.003, 0.01, 0.03]}
_BRIEF: Grid = {"rounds": [3]}
_EITHER: list[Grid] = [_ADAM, _SGD | {_RATE: [0.01, 0.03]}]
_EITHER_BRIEFLY = [_BRIEF | _ADAM | {_RATE: [1e-3]}, _BRIEF | _SGD | {_RATE: [0.01]}]
_FILTERED: Grid = {"selective_ambiguity": [1]}
_DISTIL: Grid = _SINGLE | {_RATE: [1e-3, 3e-3, 1e-2], "distillation_weight": [0.3, 1, 3]}
_FUSE: Grid = {_RATE: [1e-3, 1e-2], "pfnm_variance": [0.01, 0.1, 1]}

TEXT_GRIDS: list[tuple[str, Grid]] = [
    ("qkt", _DISTIL),
    ("qkt", _SINGLE | {_RATE: [0.03], "distillation_weight": [0.3]}),
    ("kd", _DISTIL),
    ("qkt-light", {"qkt_extra_inputs": [0, 500], "distillation_weight": [0.3, 1]}),
    ("ridge", {"ridge_penalty": [0, 100, 1000]}),
    ("fedpft", {"fedpft_components": [1, 10, 30]}),
    ("pfnm", _FUSE),
    ("fedavg", {"rounds": [20], _RATE: [0.003, 0.01, 0.03, 0.1]}),
    ("fedavg", {"rounds": [20], "optimiser": ["adam"], _RATE: [1e-3]}),
    ("fedprox", {"rounds": [20], _RATE: [0.01], "mu": [0.001, 0.01, 0.1]}),
    ("moon", {"rounds": [20], _RATE: [0.01], "mu": [0.1, 1]}),
    ("moon", {"rounds": [20], _RATE: [0.03], "mu": [0.1]}),
    ("fedboost", {"rounds": [20], _RATE: [0.01, 0.1, 1]}),
    ("perada-global", {"rounds": [10], _RATE: [0.01, 0.03]}),
    ("fedmd", {"optimiser": ["adam"], _RATE: [1e-3, 3e-3]}),
    ("fedmd", {"optimiser": ["sgd"], _RATE: [0.01, 0.03, 0.1]}),
    *(("fedct", grid) for grid in _EITHER),
    *(("selective-fd", _FILTERED | grid) for grid in _EITHER),
    ("selective-fd", {"optimiser": ["sgd"], _RATE: [0.01], "selective_ambiguity": [2]}),
]
IMAGE_GRIDS: list[tuple[str, Grid]] = [
    ("local", {"local_learning_rate": [1e-4, 3e-4, 1e-3, 3e-3]}),
    ("qkt", _SINGLE | {_RATE: [1e-3, 3e-3], "distillation_weight": [0.3, 1]}),
    ("qkt", _SINGLE | {_RATE: [1e-3], "distillation_weight": [1], "qkt_noise": ["white"]}),
    ("kd", _SINGLE | {_RATE: [1e-3, 3e-3], "distillation_weight": [0.3, 1]}),
    ("ridge", {"ridge_penalty": [0, 100, 1000]}),
    ("pfnm", _FUSE),
    ("perada", {"rounds": [10], _RATE: [0.003, 0.01], "mu": [1]}),
    ("fedavg", {"rounds": [10], **_SGD}),
    *product(["fedmd", "fedct"], _EITHER_BRIEFLY),
    *(("selective-fd", _FILTERED | grid) for grid in _EITHER_BRIEFLY),
    ("selective-fd", _BRIEF | _SGD | {_RATE: [0.01], "selective_ambiguity": [2]}),
]


def main(
    out: Path, federations: list[Path], only: Annotated[list[str] | None, typer.Option()] = None
) -> None:
    """Sweep on federations of one kind, and print a Markdown table."""
    grids = IMAGE_GRIDS if Listing(federations[0]).holds_images("text") else TEXT_GRIDS
    entries = {
        ":".join([strategy, *(f"{key}={value}" for key, value in settings.items())]): {
            "strategy": strategy,
            **settings,
        }
        for strategy, grid in grids
        if not only or strategy in only
        for settings in (dict(zip(grid, row, strict=True)) for row in product(*grid.values()))
    }
    columns = [_sweep(federation, out / federation.name, entries) for federation in federations]
    headings = ["settings", *(federation.name for federation in federations), "mean"]
    print(f"| {' | '.join(headings)} |\n|{' --- |' * len(headings)}")
    for name in entries:
        scores = [column[name] for column in columns]
        print(f"| {name} | {' | '.join(f'{100 * one:.1f}' for one in [*scores, fmean(scores)])} |")


def _sweep(
    federation: Path, folder: Path, entries: dict[str, dict[str, object]]
) -> dict[str, float]:
    """Return each entry's accuracy: under a query QKT's average, and otherwise on all classes."""
    validation = folder / "federation"
    if not validation.exists():
        derived.with_validation_as_test(federation, validation)
    results, failure = compare(validation, folder, entries, [0], stopwatch(), simulate_in_process)
    if failure:
        raise failure
    scores = {}
    for name, [run] in results.items():
        key = "average_accuracy_after" if "queries" in entries[name] else "accuracy_after"
        scores[name] = run["summary"][key] or 0.0
    return scores


if __name__ == "__main__":
    typer.run(main)
