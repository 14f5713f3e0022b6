"""A trained client at work: its export, its server, and what reviewing gains."""

import asyncio
import json
import random
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from operator import eq
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory

import joblib
import psutil
import torch

import fktke_flwr
from experiments.bench.figures import Figure
from experiments.bench.timing import BareModel, median_seconds
from experiments.harness.runs import COMMAND, Runs
from fktke_flwr.cli.progress import remark
from fktke_flwr.evaluation.review import worth_a_look
from fktke_flwr.export import writing as exporting
from fktke_flwr.models.hardware import Hardware
from fktke_flwr.predictors.loading import open_predictor

_ALONE, _CALLERS, _MANY_REQUESTS = 200, 64, 100_000
_POOL, _CORRECTED, _DRAWS = 1000, 100, 3


def export(runs: Runs) -> Iterator[Figure]:
    """Yield the exports' agreement with the client, and the speed of the one in int8."""
    torch.set_num_threads(joblib.cpu_count())
    texts, truths, bare = runs.test.texts, runs.test.labels, BareModel()
    expected = fktke_flwr.load(runs.client).predict(texts)
    for int8, least in ((False, 99.5), (True, 97)):
        predictor = fktke_flwr.load(_exported(runs, int8=int8))
        answers, kind = predictor.predict(texts), "int8" if int8 else "float32"
        yield Figure(
            f"the export's agreement in {kind}, %",
            _percent(answers, expected),
            least=least,
            digits=2,
        )
    lost = _percent(expected, truths) - _percent(answers, truths)
    yield Figure("points of accuracy lost in int8", lost, most=0.5, digits=2)

    def each_alone(work: Callable[[list[str]], object]) -> list[object]:
        return [work([text]) for text in texts[:_ALONE]]

    ways: dict[str, Callable[[list[str]], object]] = {"int8": predictor.predict, "bare": bare.embed}
    many = median_seconds({name: partial(work, texts) for name, work in ways.items()}, times=3)
    beside = (
        f"{len(texts) / many['int8']:,.0f} against {len(texts) / many['bare']:,.0f} texts a second"
    )
    yield Figure("throughput in int8, times bare", many["bare"] / many["int8"], beside, 2, digits=2)
    one = median_seconds({name: partial(each_alone, work) for name, work in ways.items()}, times=3)
    beside = f"{1000 * one['int8'] / _ALONE:.1f} against {1000 * one['bare'] / _ALONE:.1f} ms"
    yield Figure(
        "speed for one text in int8, times bare", one["bare"] / one["int8"], beside, 2.5, digits=2
    )


def serving(runs: Runs) -> Iterator[Figure]:
    """Yield how the client's server shares its time, and whether its export's keeps its memory."""
    texts = runs.test.texts

    async def beside_a_large_request(port: int) -> tuple[float, float]:
        long = [" ".join(texts[at : at + 40]) for at in range(200)]
        large, waits = asyncio.create_task(_call(port, [long])), list[float]()
        while not large.done():
            waits.append(await _call(port, [texts[len(waits) % len(texts) :][:1]]))
            await asyncio.sleep(0.2)
        return max(waits), await large

    with _server(runs.client) as (port, _):
        _throughput(port, texts, 1, 20)
        wait, whole = asyncio.run(beside_a_large_request(port))
        beside = f"{wait:.2f} against {whole:.1f} seconds"
        yield Figure(
            "a short request's longest wait, of a large one's time",
            wait / whole,
            beside,
            most=0.05,
            digits=3,
        )
        one, many = (
            median(_throughput(port, texts, n, count) for _ in range(3))
            for n, count in ((1, 100), (_CALLERS, 1000))
        )
        beside = f"{many:,.0f} against {one:,.0f} requests a second"
        yield Figure(f"throughput of {_CALLERS} callers, times one's", many / one, beside, least=3)
    with _server(_exported(runs, int8=True)) as (port, process):
        _throughput(port, texts, _CALLERS, _MANY_REQUESTS // 20)
        before = process.memory_info().rss
        rate = _throughput(port, texts, _CALLERS, _MANY_REQUESTS)
        beside = f"from {before / 1e6:.0f} MB, at {rate:,.0f} requests a second in int8"
        growth = 100 * (process.memory_info().rss / before - 1)
        yield Figure(f"more memory after {_MANY_REQUESTS:,} requests, %", growth, beside, most=5)


def review(runs: Runs) -> Iterator[Figure]:
    """Yield what the other test texts gain from correcting reviewed texts, and random ones."""
    test, gains = runs.test, []
    truth = dict(zip(test.texts, test.labels, strict=True))

    def accuracy(corrected: Sequence[str], pool: set[str]) -> float:
        with TemporaryDirectory() as scratch:
            copy = shutil.copytree(runs.client, Path(scratch, "client"))
            predictor = open_predictor(copy, Hardware(), cache=True, prompts=False)
            predictor.correct_all(corrected, map(truth.get, corrected))
            answers = zip(test.texts, predictor.predict(test.texts), strict=True)
        return 100 * fmean(answer == truth[text] for text, answer in answers if text not in pool)

    for seed in range(_DRAWS):
        pool = random.Random(seed).sample(sorted(truth), _POOL)
        picked = worth_a_look(fktke_flwr.load(runs.client, prompts=False), pool, _CORRECTED)
        choices: tuple[list[str], ...] = [], [text for text, _ in picked], pool[:_CORRECTED]
        before, *after = (accuracy(one, set(pool)) for one in choices)
        gains.append([one - before for one in after])
    reviewed, at_random = map(fmean, zip(*gains, strict=True))
    name = f"points gained from {_CORRECTED} reviewed corrections"
    yield Figure(
        name, reviewed, f"random ones gain {at_random:.2f}", max(0, round(at_random, 2)), digits=2
    )


def _exported(runs: Runs, *, int8: bool) -> Path:
    if not (folder := runs.folder / ("int8" if int8 else "float32")).exists():
        exporting.export(runs.client, folder, remark, int8=int8)
    return folder


def _percent(answers: Sequence[str | None], expected: Sequence[str | None]) -> float:
    return 100 * fmean(map(eq, answers, expected))


@contextmanager
def _server(folder: Path) -> Iterator[tuple[int, psutil.Process]]:
    with subprocess.Popen(
        [COMMAND, "serve", folder, "--port=0"], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            said = next(line for line in server.stderr or () if line.startswith("Serving"))
            yield int(said.rpartition(":")[2]), psutil.Process(server.pid)
        finally:
            server.terminate()


def _throughput(port: int, texts: Sequence[str], callers: int, count: int) -> float:
    async def all_callers() -> float:
        bodies = [[texts[at % len(texts)]] for at in range(count)]
        return max(
            await asyncio.gather(*(_call(port, bodies[at::callers]) for at in range(callers)))
        )

    return count / asyncio.run(all_callers())


async def _call(port: int, requests: Sequence[Sequence[str]]) -> float:
    """Return the seconds for some requests in turn. An HTTP library would slow the server."""
    started = time.perf_counter()
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    for texts in requests:
        body = json.dumps({"texts": texts}).encode()
        writer.write(
            b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%b"
            % (len(body), body)
        )
        head = await reader.readuntil(b"\r\n\r\n")
        answer = await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
        if len(json.loads(answer).get("predictions", ())) != len(texts):
            raise RuntimeError(f"the server answered {answer!r:.200}")
    writer.close()
    return time.perf_counter() - started
