"""Federations derived from a plain one, to measure what users' own labels and models cost."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tomli_w
import torch
import transformers

from fktke_flwr.data.checks import survey_federation
from fktke_flwr.data.examples import Examples
from fktke_flwr.data.federation import write_federation
from fktke_flwr.data.partitions import hold_out
from fktke_flwr.settings import Settings

_BATCH = 16


def with_coded_labels(source: Path, target: Path) -> None:
    """Copy a federation, with each label replaced by a number that says nothing."""
    survey = survey_federation(source, Settings())
    numbers = np.random.default_rng(0).permutation(len(survey.labels))
    codes = {label: f"{number:03}" for label, number in zip(survey.labels, numbers, strict=True)}

    def coded(examples: Examples) -> Examples:
        return Examples(examples.texts, [codes[label] for label in examples.labels])

    clients = {name: coded(examples) for name, examples in survey.clients.items()}
    write_federation(target, survey.public, clients, coded(survey.test), sorted(codes.values()))


def with_validation_as_test(source: Path, target: Path) -> None:
    """Copy a federation, with a fifth of each client's examples in place of its test set."""
    survey, rng = survey_federation(source, Settings()), np.random.default_rng(0)
    clients, validation = {}, Examples([])
    for name, examples in survey.clients.items():
        kept, held = map(examples.take, hold_out(examples.texts, examples.labels, 0.2, rng))
        clients[name] = kept
        validation.texts.extend(held.texts)
        validation.labels.extend(held.labels)
        validation.images.extend(held.images)
    write_federation(target, survey.public, clients, validation, list(survey.labels))


def with_a_brought_classifier(source: Path, target: Path) -> None:
    """Copy a federation, and let its first client bring a DistilBERT that it has fine-tuned."""
    shutil.copytree(source, target, copy_function=shutil.copyfile)
    for folder in (target, target / "clients"):
        folder.chmod(0o755)  # The source may be read-only.
    name, examples = next(iter(survey_federation(source, Settings()).clients.items()))
    labels = sorted(set(examples.labels), reverse=True)
    train_classifier("distilbert/distilbert-base-uncased", examples, labels, target / "brought")
    (target / "clients" / f"{name}.toml").write_text(tomli_w.dumps({"model": "../brought"}))


def train_classifier(
    base: str,
    examples: Examples,
    labels: Sequence[str],
    folder: Path,
    *,
    epochs: int = 5,
    learning_rate: float = 1e-4,
) -> None:
    """Fine-tune and save a classifier with plain transformers, as a team would on its own."""
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        base, id2label=dict(enumerate(labels)), pad_token_id=tokenizer.pad_token_id
    ).train()
    targets = torch.tensor([labels.index(label) for label in examples.labels])
    optimiser = torch.optim.AdamW(model.parameters(), lr=learning_rate)
    steps = epochs * -(-len(examples) // _BATCH)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.0, total_iters=steps)
    for _ in range(epochs):
        for rows in torch.randperm(len(examples)).split(_BATCH):
            texts = [examples.texts[row] for row in rows]
            inputs = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
            optimiser.zero_grad()
            model(**inputs, labels=targets[rows]).loss.backward()
            optimiser.step()
            schedule.step()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
