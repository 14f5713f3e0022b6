"""Classify a large table on Ray actors: one for each GPU, or for each group of cores."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, count, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ray
import torch

from fktke_flwr.errors import FktkeError, Progress
from fktke_flwr.models.hardware import Hardware
from fktke_flwr.predictors.loading import open_predictor
from fktke_flwr.predictors.onnx_reader import EXPORT_FILE
from fktke_flwr.processes.actors import Machine, prediction_shares
from fktke_flwr.serving.answers import AnswerOptions, Batch, Row

_BATCHES_AHEAD_PER_ACTOR = 4


def predict_on_ray(
    folder: Path,
    options: AnswerOptions,
    batches: Iterable[Batch],
    nodes: Sequence[Machine],
    progress: Progress,
) -> Iterator[Row]:
    """Yield the rows in their order. The nodes need no shared disk: the classifier is sent."""
    paths = [path for path in folder.rglob("*") if path.is_file()]
    files = ray.put({path.relative_to(folder): path.read_bytes() for path in paths})
    shares, later = prediction_shares(nodes, options.device), iter(batches)
    # An actor loads the models as it starts, so none is started without a batch.
    first = list(islice(later, len(shares)))
    kind: Any = ray.remote(_Classifier)
    actors = [
        kind.options(num_cpus=cpus, num_gpus=gpus).remote(files, options, cpus)
        for cpus, gpus in shares[: len(first)]
    ]
    progress(f"classifying on {len(actors)} of Ray's actors")
    for rows in _in_order(actors, chain(first, later), progress):
        yield from rows


class _Classifier:
    def __init__(self, files: Mapping[Path, bytes], options: AnswerOptions, threads: int):
        torch.set_num_threads(threads)
        self._options = options
        # Gone at once, so that no private classifier stays on the node if the actor is killed.
        with TemporaryDirectory() as folder:
            for name, content in files.items():
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, name).write_bytes(content)
            hardware = Hardware.for_predicting(options.precision, options.device)
            if (Path(folder) / EXPORT_FILE).exists():
                hardware = Hardware(threads=threads)
            self._predictor = open_predictor(
                Path(folder),
                hardware,
                prompts=options.prompts,
                watch=False,
                shared_labels=options.shared_labels,
            )

    def rows(self, batch: Batch) -> list[Row]:
        return self._options.rows(self._predictor, batch)


def _in_order(
    actors: list[Any], batches: Iterable[Batch], progress: Progress
) -> Iterator[list[Row]]:
    """Keep every actor busy. A lost one's batch goes to another."""
    fresh, idle = enumerate(batches), list(actors)
    orphans: list[tuple[int, Batch]] = []
    running: dict[Any, tuple[Any, tuple[int, Batch]]] = {}
    done: dict[int, list[Row]] = {}

    def next_job() -> tuple[int, Batch] | None:
        if orphans:
            return orphans.pop()
        return next(fresh, None) if len(done) < _BATCHES_AHEAD_PER_ACTOR * len(actors) else None

    for wanted in count():
        while wanted not in done:
            while idle and (job := next_job()):
                actor = idle.pop()
                running[actor.rows.remote(job[1])] = actor, job
            if not running:
                return
            [ready], _ = ray.wait(list(running))
            actor, job = running.pop(ready)
            try:
                done[job[0]] = ray.get(ready)
                idle.append(actor)
            except ray.exceptions.RayTaskError as error:
                # The actor is alive, and the batch would fail on any other too.
                raise FktkeError(f"batch {job[0] + 1} failed: {error.cause}") from error
            except ray.exceptions.RayError as error:
                cause = str(error).strip().rpartition("\n")[2]
                if not (idle or running):
                    raise FktkeError(f"Ray's last actor failed: {cause}") from error
                progress(f"warning: an actor is lost, and the others take over: {cause}")
                orphans.append(job)
        yield done.pop(wanted)
