"""`make bench-gpu`. The federation runs in this process, so Ray need not be installed."""

import sys
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from experiments.bench.figures import Figure, print_figures
from experiments.bench.timing import BareModel, median_seconds
from fktke_flwr.data.checks import check_tables
from fktke_flwr.data.demo import write_demo_federation
from fktke_flwr.errors import FktkeError
from fktke_flwr.models.hardware import Hardware
from fktke_flwr.predictors.loading import open_predictor
from fktke_flwr.runs.run_folder import client_folder
from fktke_flwr.settings import Settings
from fktke_flwr.simulation.in_process import run_in_process


def figures(federation: Path, out: Path, hardware: Hardware, count: int) -> Iterator[Figure]:
    """Run the federation into `out`, and time its first client on `count` texts that it edits."""
    results = run_in_process(federation, out, {})
    yield Figure("seconds for the whole run", results["summary"]["seconds"] or 0, "with the cache")

    folder = client_folder(out, next(iter(results["clients"])))
    texts = check_tables(federation, Settings()).test.texts
    predictor = open_predictor(folder, hardware.for_answering())
    answers, expected = predictor.explain(texts), open_predictor(folder, Hardware()).predict(texts)
    agreement = fmean(one.label == label for one, label in zip(answers, expected, strict=True))
    yield Figure("answers as on the CPU, %", 100 * agreement, f"of {len(texts):,}", 99.5, digits=2)

    edited = [text for text, one in zip(texts, answers, strict=True) if one.trace]
    many = list(islice(cycle(edited), count))
    bare = BareModel(hardware.for_answering())
    seconds = median_seconds(
        {"edited": lambda: predictor.predict(many), "bare": lambda: bare.embed(many)}, times=3
    )
    name = f"edited texts a second on {hardware.device}"
    beside = f"the bare model does {len(many) / seconds['bare']:,.0f}"
    yield Figure(name, len(many) / seconds["edited"], beside, least=100_000, digits=0)


def main(
    federation: Annotated[Path | None, typer.Argument(help="Without it, the demo's.")] = None,
    texts: Annotated[int, typer.Option(min=1, help="How many are timed.")] = 100_000,
    needs_gpu: Annotated[bool, typer.Option("--gpu/--any-device")] = True,
) -> None:
    """Print the GPU's agreement with the CPU, and its throughput."""
    hardware = Hardware.detect("auto", wanted="cuda" if needs_gpu else "auto")
    with TemporaryDirectory() as scratch:
        if federation is None:
            write_demo_federation(federation := Path(scratch, "demo"))
        print_figures(figures(federation, Path(scratch, "run"), hardware, texts))


if __name__ == "__main__":
    try:
        typer.run(main)
    except FktkeError as error:
        sys.exit(f"error: {error}")
