"""What prompts and the memory cost in time, beside the bare model."""

import io
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import cycle
from typing import Any
from unittest import mock

import joblib
import torch

import fktke_flwr
from experiments.bench.figures import Figure
from experiments.bench.timing import BareModel, median_seconds
from experiments.harness.runs import LONG_TEXTS, Runs
from fktke_flwr.cli.output import Format, print_rows
from fktke_flwr.data.columns import Row
from fktke_flwr.editing.editor import Editor
from fktke_flwr.memory.activation import Activation
from fktke_flwr.models.backbone import Backbone
from fktke_flwr.models.hardware import Hardware
from fktke_flwr.models.head import Head
from fktke_flwr.processes.environment import collect_less_often
from fktke_flwr.serving.answers import AnswerOptions

_TEXTS_TIMED = 1000
_ON_THE_DEVICE = [
    (Backbone, "forward"),
    (Activation, "recall"),
    (Editor, "prompts"),
    (Head, "scores"),
]


def prediction(runs: Runs) -> Iterator[Figure]:
    """Yield the first client's throughput as a share of the bare model's, and the host's own."""
    torch.set_num_threads(joblib.cpu_count())
    texts, bare = runs.test.texts[:: 1 + len(runs.test) // _TEXTS_TIMED], BareModel()
    prompted, unprompted = (fktke_flwr.load(runs.client, prompts=one) for one in (True, False))
    jobs = {
        "bare": lambda: bare.embed(texts),
        "prompts": lambda: prompted.predict(texts),
        "no prompts": lambda: unprompted.predict(texts),
    }
    seconds = median_seconds(jobs, times=3)
    for job, least in (("prompts", 0.5), ("no prompts", 0.9)):
        ours, theirs = (len(texts) / seconds[one] for one in (job, "bare"))
        beside = f"{ours:,.0f} against {theirs:,.0f} texts a second"
        yield Figure(f"throughput with {job}, of bare", ours / theirs, beside, least, digits=2)

    collect_less_often()  # As the command does.
    options, rows = AnswerOptions(), [Row(0, (text,)) for text in runs.test.texts]

    def predict_as_csv() -> None:
        print_rows(options.columns(), options.rows(prompted, rows), Format.CSV, io.StringIO())

    with _without_the_devices_work(predict_as_csv):
        host = median_seconds({"host": predict_as_csv}, times=9)["host"]
    yield Figure(
        "the host's part of `predict`, texts a second", len(rows) / host, least=30_000, digits=0
    )


@contextmanager
def _without_the_devices_work(job: Callable[[], None]) -> Iterator[None]:
    """Run the job once as a GPU would batch it, and from then on replay what the GPU would do."""
    with ExitStack() as patches:
        patches.enter_context(
            mock.patch.dict("fktke_flwr.models.backbone._TOKENS_PER_BATCH", cpu=65_536)
        )
        patches.enter_context(mock.patch.object(Hardware, "quickest", property(lambda one: one)))
        results: dict[str, list[Any]] = {name: [] for _, name in _ON_THE_DEVICE}

        def recording(work: Any, name: str) -> Any:
            def record(*arguments: Any, **options: Any) -> Any:
                results[name].append(work(*arguments, **options))
                return results[name][-1]

            return record

        for kind, name in _ON_THE_DEVICE:
            patches.enter_context(
                mock.patch.object(kind, name, recording(getattr(kind, name), name))
            )
        job()
        for kind, name in _ON_THE_DEVICE:
            patches.enter_context(mock.patch.object(kind, name, side_effect=cycle(results[name])))
        yield


def long_texts(runs: Runs) -> Iterator[Figure]:
    """Yield what prompts cost a run on long texts, from cold caches. It needs such a federation."""
    if runs.federations and (federation := runs.federations / LONG_TEXTS).is_dir():
        prompted, plain = (
            runs.cost(
                f"long-{count}", ["run", federation, "--out=run", f"--set=prompt_tokens={count}"]
            ).seconds
            for count in (4, 0)
        )
        beside = f"{prompted:.0f} against {plain:.0f} seconds"
        yield Figure(
            "a run on long texts with prompts, times one without",
            prompted / plain,
            beside,
            most=1.5,
            digits=2,
        )
