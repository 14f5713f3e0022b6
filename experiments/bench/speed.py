"""The time to predict, to run and to start, beside that of the bare model."""

import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

import joblib
import torch

import fktke_flwr
from experiments import derived
from experiments.bench.figures import Figure
from experiments.bench.timing import BareModel, median_seconds
from experiments.harness.runs import COMMAND, Runs
from fktke_flwr.data.checks import check_tables
from fktke_flwr.runs.run_folder import client_folder
from fktke_flwr.settings import Settings


def prediction(runs: Runs, federations: Sequence[Path]) -> Iterator[Figure]:
    """Yield the first client's throughput on the test set, as a share of the bare model's."""
    torch.set_num_threads(joblib.cpu_count())
    name = next(iter(runs.results(federations[0], {"fktke": {}})["fktke"]["clients"]))
    folder = client_folder(runs.place(federations[0], "fktke"), name)
    texts = check_tables(federations[0], Settings()).test.texts
    bare, prompted = BareModel(), fktke_flwr.load(folder)
    unprompted = fktke_flwr.load(folder, prompts=False)
    edited = sum(one.trace is not None for one in prompted.explain(texts)) / len(texts)
    jobs = {
        "bare": lambda: bare.embed(texts),
        "prompts": lambda: prompted.predict(texts),
        "no prompts": lambda: unprompted.predict(texts),
    }
    seconds = median_seconds(jobs, times=5)
    for job, least in (("prompts", 0.5), ("no prompts", 0.9)):
        ours, theirs = (len(texts) / seconds[one] for one in (job, "bare"))
        beside = f"{ours:,.0f} against {theirs:,.0f} texts a second, {edited:.0%} edited"
        yield Figure(f"throughput with {job}, of bare", ours / theirs, beside, least, digits=2)

    def ask_for_help() -> None:
        subprocess.run([COMMAND, "--help"], check=True, capture_output=True)

    seconds = median_seconds({"help": ask_for_help}, times=5)
    yield Figure("`fktke --help`, seconds", seconds["help"], most=0.5, digits=2)


def whole_run(runs: Runs, federations: Sequence[Path]) -> Iterator[Figure]:
    """Yield a run's time with no test set, in embeddings of all its texts."""
    torch.set_num_threads(joblib.cpu_count())
    checked, bare = check_tables(federations[0], Settings()), BareModel()
    texts = [text for table in (checked.public, *checked.clients.values()) for text in table.texts]
    embedding = median_seconds({"bare": lambda: bare.embed(texts)}, times=3)["bare"]
    idle = runs.derived(federations[0], "idle", derived.with_next_to_no_data)
    start = runs.costs(idle, "strategy=local")[0].seconds
    yield Figure("Flower's start, seconds", start, "`strategy=local` on next to no data", digits=0)
    untested = runs.derived(federations[0], "untested", derived.without_test)
    cold, warm = runs.costs(untested, times=2)
    for name, cost, most in (("cold", cold, 6), ("warm", warm, 1)):
        work = cost.seconds - start
        beside = f"{work:.0f} against {embedding:.0f} seconds for {len(texts):,} texts"
        yield Figure(
            f"a run from {name} caches, in embeddings", work / embedding, beside, most=most
        )
