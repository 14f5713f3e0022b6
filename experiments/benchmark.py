"""The runs behind docs/results.md: `python -m experiments.benchmark FEDERATIONS OUT [CASE]...`.

Each case runs the real command from a cold cache. One that has finished is not run again.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import psutil
import typer

from experiments import derived
from fktke_flwr.evaluation.metrics import Scores
from fktke_flwr.evaluation.results import read_results
from fktke_flwr.files import CACHE_VARIABLE, write_json
from fktke_flwr.settings import DEFAULT_MODEL

_MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_MIXED = f"{DEFAULT_MODEL},distilbert/distilgpt2,distilbert/distilroberta-base"
_COLUMNS = {
    "accuracy_before": "before",
    "accuracy_after": "after",
    "own_accuracy_before": "own, before",
    "own_accuracy_after": "own, after",
    "edit_success": "edit success",
    "least_edit_success": "lowest client's",
    "calibration_error": "calibration error",
}


@dataclass(frozen=True)
class Case:
    """A federation's folder name, what to change in the settings, and in the federation."""

    federation: str
    settings: tuple[str, ...] = ()
    derive: Callable[[Path, Path], None] | None = None


CASES = {
    **{
        f"{data}-{partition}": Case(f"{data}-{partition}")
        for data in ("banking77", "clinc150", "ag_news", "trec")
        for partition in ("pathological", "dirichlet")
    },
    "paper-pathological": Case("banking77-pathological", ("strategy=fktke-paper",)),
    "paper-dirichlet": Case("banking77-dirichlet", ("strategy=fktke-paper",)),
    "coded-banking77": Case("banking77-pathological", derive=derived.with_coded_labels),
    "coded-trec": Case("trec-pathological", derive=derived.with_coded_labels),
    "four-architectures": Case(
        "banking77-pathological", (f"backbone={_MIXED}",), derived.with_a_brought_classifier
    ),
    "multilingual-encoder": Case("banking77-pathological", (f"encoder={_MULTILINGUAL}",)),
    "fine-tuned": Case("trec-pathological", ("finetune_epochs=2",)),
}


def main(
    federations: Path, out: Path, cases: Annotated[list[str] | None, typer.Argument()] = None
) -> None:
    """Run the cases, all by default, and print a Markdown table."""
    if unknown := set(cases or []) - set(CASES):
        raise typer.BadParameter(f"no case {unknown.pop()}; the cases are {', '.join(CASES)}")
    headings = ["case", *_COLUMNS.values(), "kB", "minutes", "GB"]
    print(f"| {' | '.join(headings)} |\n|{' --- |' * len(headings)}")
    for name in cases or CASES:
        figures = _figures(CASES[name], federations, out / name)
        shares = [f"{100 * figures[key]:.1f}" for key in _COLUMNS]
        kilobytes = (figures["bytes_up"] + figures["bytes_down"]) / 1000
        costs = [f"{kilobytes:.0f}", f"{figures['minutes']:.1f}", f"{figures['gigabytes']:.1f}"]
        print(f"| {' | '.join([name, *shares, *costs])} |", flush=True)


def _figures(case: Case, federations: Path, folder: Path) -> dict[str, float]:
    kept = folder / "figures.json"
    if not kept.exists():
        write_json(kept, _measure(case, federations / case.federation, folder))
    return dict(json.loads(kept.read_bytes()))


def _measure(case: Case, federation: Path, folder: Path) -> Scores:
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as scratch:
        if case.derive:
            case.derive(federation, Path(scratch, "federation"))
            federation = Path(scratch, "federation")
        command = [str(Path(sys.executable).with_name("fktke")), "run", str(federation)]
        # A new folder, since a resumed run would be timed from its middle.
        run = folder / f"run-{len(list(folder.iterdir()))}"
        command += ["--out", str(run), *(f"--set={setting}" for setting in case.settings)]
        costs = _run_watched(command, {**os.environ, CACHE_VARIABLE: str(Path(scratch, "cache"))})
    results = read_results(run)
    successes = [scores["edit_success"] for scores in results["clients"].values()]
    least = min(success for success in successes if success is not None)
    return {**results["summary"], "least_edit_success": least, **costs}


def _run_watched(command: list[str], environment: dict[str, str]) -> dict[str, float]:
    """Return the wall time, and the peak memory of all processes with shared pages counted once."""
    started, peak = time.monotonic(), 0
    process = psutil.Popen(command, env=environment, stdout=sys.stderr)
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_full_info().pss for member in family))
        time.sleep(2)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return {"minutes": (time.monotonic() - started) / 60, "gigabytes": peak / 1e9}


if __name__ == "__main__":
    typer.run(main)
