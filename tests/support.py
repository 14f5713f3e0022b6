"""Small real data and models, and ways to drive the product from outside."""

import csv
import io
import os
import shutil
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from fktke_flwr.data.demo import read_diagnoses
from fktke_flwr.data.examples import Examples
from fktke_flwr.data.federation import write_federation
from fktke_flwr.data.images import encode

ROOT = Path(__file__).parent.parent
FKTKE = str(Path(sys.executable).with_name("fktke"))
PROGRAMS = f"{os.environ['PATH']}{os.pathsep}/usr/sbin"
TINY = "google/bert_uncased_L-2_H-128_A-2"
TINY_SETTINGS = {"backbone": TINY, "encoder": TINY}
TINY_OPTIONS = [f"--set={key}={value}" for key, value in TINY_SETTINGS.items()]
IMAGE_SETTINGS = {
    "backbone": "cnn",
    "image_size": 12,
    "batch_size": 8,
    "local_epochs": 12,
    "local_learning_rate": 1e-3,
}

CHAPTERS = {
    "cancer": "Neoplasms",
    "eye": "Diseases of the eye",
    "injury": "Injury",
    "birth": "Pregnancy",
    "accident": "External causes",
}
HOLDINGS = {"east": ["cancer", "eye"], "north": ["eye", "injury"], "west": ["injury", "birth"]}
LABELS = ["birth", "cancer", "eye", "injury"]


@cache
def _titles():
    diagnoses, _ = read_diagnoses()
    pairs = list(zip(diagnoses.texts, diagnoses.labels, strict=True))
    rng = np.random.default_rng(0)
    return {
        label: rng.permutation(sorted({t for t, c in pairs if c.startswith(chapter)})).tolist()
        for label, chapter in CHAPTERS.items()
    }


def diagnoses(labels, start, stop):
    """Titles number `start` to `stop` of each label, the labels taking turns."""
    rows = [(_titles()[label][at], label) for at in range(start, stop) for label in labels]
    return Examples([text for text, _ in rows], [label for _, label in rows])


def public_texts():
    return diagnoses(LABELS, 0, 40).texts


def held_out():
    return diagnoses(LABELS, 40, 65)


def own_examples(name):
    start = 65 + 30 * list(HOLDINGS).index(name)
    return diagnoses(HOLDINGS[name], start, start + 30)


def write_small_federation(folder):
    clients = {name: own_examples(name) for name in HOLDINGS}
    write_federation(folder, Examples(public_texts()), clients, held_out(), LABELS)
    return folder


def pictures(labels, each, seed=0):
    """Noisy squares, 12 by 12, with a bright corner that the label decides: [images, labels]."""
    rng = np.random.default_rng(seed)
    names = [label for _ in range(each) for label in labels]
    images = rng.integers(0, 120, (len(names), 12, 12, 3), dtype=np.uint8)
    for image, name in zip(images, names, strict=True):
        row, column = divmod(LABELS.index(name), 2)
        image[6 * row : 6 * row + 6, 6 * column : 6 * column + 6] += 130
    return images, names


def write_image_federation(folder):
    def examples(labels, each, seed):
        images, names = pictures(labels, each, seed)
        return replace(Examples.of_images(list(map(encode, images))), labels=names)

    clients = {name: examples(held, 30, at) for at, (name, held) in enumerate(HOLDINGS.items())}
    write_federation(folder, examples(LABELS, 20, 10), clients, examples(LABELS, 10, 11), LABELS)
    return folder


def fktke(*arguments, check=True):
    """Run the installed command in a process of its own."""
    done = subprocess.run([FKTKE, *map(str, arguments)], capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    assert not check or done.returncode == 0, done.stderr
    return done


def without_flower():
    """Let runs and comparisons take the in-process driver, which starts in no time."""
    from fktke_flwr.simulation.in_process import simulate_in_process

    driver = partial(simulate_in_process, threads=1)
    return mock.patch("fktke_flwr.simulation.launcher.simulate_in_flower", driver)


def call(*arguments):
    """Call a command in this process, and return its exit code, output and remarks."""
    from fktke_flwr.cli import main

    with (
        mock.patch.object(sys, "argv", ["fktke", *map(str, arguments)]),
        redirect_stdout(io.StringIO(newline="")) as out,
        redirect_stderr(io.StringIO()) as err,
        without_flower(),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    return ended.value.code, out.getvalue(), err.getvalue()


def needs(*programs):
    """Skip a test on a machine that lacks a program. CI has to have them all."""
    missing = [name for name in programs if not shutil.which(name, path=PROGRAMS)]
    reason = f"{' and '.join(missing)} not installed; see .ci/run"
    return pytest.mark.skipif(bool(missing) and not os.environ.get("CI"), reason=reason)


def csv_rows(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def copy_client(run, name, target):
    return Path(shutil.copytree(run / "clients" / name, target / name))


def make_context(
    folder, federation, name, *, hardware=None, earlier=None, progress=print, **settings
):
    """Set a client up as the ClientApp does."""
    from fktke_flwr.models.hardware import Hardware
    from fktke_flwr.privacy.ledger import Ledger
    from fktke_flwr.runs.plan import make_plan
    from fktke_flwr.simulation.client import simulated_context

    plan, _ = make_plan(federation, TINY_SETTINGS | settings)
    return replace(
        simulated_context(plan, name, folder, 1, progress),
        folder=folder,
        earlier_folder=earlier,
        ledger=Ledger(folder, [earlier] if earlier else [], plan.clients[name].max_epsilon),
        hardware=hardware or Hardware(),
        progress=progress,
    )


def save_untrained(architecture, folder, labels=None):
    """Save a very small model of a real architecture, as a classifier if it is given labels."""
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(TINY)
    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes["hidden_dim" if architecture == "distilbert" else "intermediate_size"] = 128
    config = transformers.AutoConfig.for_model(
        architecture,
        vocab_size=len(tokenizer),
        max_position_embeddings=64,
        pad_token_id=tokenizer.pad_token_id,
        id2label=dict(enumerate(labels or ["LABEL_0", "LABEL_1"])),
        **sizes,
    )
    kind = transformers.AutoModelForSequenceClassification if labels else transformers.AutoModel
    torch.manual_seed(0)
    kind.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)
