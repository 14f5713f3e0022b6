"""`make bench-gpu`. It needs neither Flower nor Ray."""

import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from experiments.bench.figures import Figure, print_figures
from experiments.bench.timing import median_seconds
from experiments.rehearsed import Rehearsed
from fktke_flwr.clients.preparation import prepare
from fktke_flwr.data.demo import write_demo_federation
from fktke_flwr.errors import FktkeError
from fktke_flwr.memory.store import MemoryStore
from fktke_flwr.models.hardware import Hardware
from fktke_flwr.predictor import open_predictor


def figures(federation: Path, folder: Path, hardware: Hardware, count: int) -> Iterator[Figure]:
    """Train the first client into `folder`, and time it on `count` texts that it edits."""
    rehearsed = Rehearsed(federation, seed=0, every=1)
    client, started = rehearsed.scored[0], time.perf_counter()
    bundle = prepare(replace(client.site, folder=folder))
    yield Figure("seconds to prepare a client", time.perf_counter() - started, "with the cache")
    memory = replace(client.memory(rehearsed.claims(), rehearsed.plan.settings), model_id=bundle.id)
    MemoryStore(folder).replace(lambda: memory)

    texts, predictor = client.site.test.texts, open_predictor(folder, hardware.for_answering())
    answers, expected = predictor.explain(texts), open_predictor(folder, Hardware()).predict(texts)
    agreement = fmean(one.label == label for one, label in zip(answers, expected, strict=True))
    yield Figure("answers as on the CPU, %", 100 * agreement, f"of {len(texts):,}", 99.5, digits=2)

    edited = [text for text, one in zip(texts, answers, strict=True) if one.trace]
    many = list(islice(cycle(edited), count))
    seconds = median_seconds({"edited": lambda: predictor.predict(many)}, times=3)["edited"]
    name = f"edited texts a second on {hardware.device}"
    yield Figure(name, len(many) / seconds, "the target is an H100's", least=30_000, digits=0)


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
        print_figures(figures(federation, Path(scratch, "client"), hardware, texts))


if __name__ == "__main__":
    try:
        typer.run(main)
    except FktkeError as error:
        sys.exit(f"error: {error}")
