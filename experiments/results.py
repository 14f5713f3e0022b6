"""The tables of docs/results.md: `make results`. It shares its runs with `make bench`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import typer

from experiments import derived
from experiments.runs import Runs, kilobytes, mean
from fktke_flwr.settings import DEFAULT_MODEL

_MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_MIXED = f"{DEFAULT_MODEL},distilbert/distilgpt2,distilbert/distilroberta-base"
_COLUMNS = {
    "accuracy_before": "before",
    "accuracy_after": "after",
    "own_accuracy_before": "own, before",
    "own_accuracy_after": "own, after",
    "edit_success": "edit success",
    "calibration_error": "calibration error",
}


@dataclass(frozen=True)
class Case:
    """A federation's folder name, what to change in the settings, and in the federation."""

    federation: str
    settings: Mapping[str, object] = field(default_factory=dict)
    derive: Callable[[Path, Path], None] | None = None


CASES = {
    **{
        f"{data}-{partition}": Case(f"{data}-{partition}")
        for data in ("banking77", "clinc150", "ag_news", "trec")
        for partition in ("pathological", "dirichlet")
    },
    "paper-pathological": Case("banking77-pathological", {"strategy": "fktke-paper"}),
    "paper-dirichlet": Case("banking77-dirichlet", {"strategy": "fktke-paper"}),
    "coded-banking77": Case("banking77-pathological", derive=derived.with_coded_labels),
    "coded-trec": Case("trec-pathological", derive=derived.with_coded_labels),
    "four-architectures": Case(
        "banking77-pathological", {"backbone": _MIXED}, derived.with_a_brought_classifier
    ),
    "multilingual-encoder": Case("banking77-pathological", {"encoder": _MULTILINGUAL}),
    "fine-tuned": Case("trec-pathological", {"finetune_epochs": 2}),
}


def main(
    federations: Path, out: Path, cases: Annotated[list[str] | None, typer.Argument()] = None
) -> None:
    """Run the cases, all by default, and print a Markdown table."""
    if unknown := set(cases or []) - set(CASES):
        raise typer.BadParameter(f"no case {unknown.pop()}; the cases are {', '.join(CASES)}")
    runs, headings = Runs(out), ["case", *_COLUMNS.values(), "kB"]
    print(f"| {' | '.join(headings)} |\n|{' --- |' * len(headings)}")
    for name in cases or CASES:
        case = CASES[name]
        federation = federations / case.federation
        if case.derive:
            federation = runs.derived(federation, name, case.derive)
        [results] = runs.results(
            federation, {name if case.settings else "fktke": case.settings}
        ).values()
        shares = [f"{100 * mean(results, key):.1f}" for key in _COLUMNS]
        print(f"| {' | '.join([name, *shares])} | {kilobytes(results):.0f} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
