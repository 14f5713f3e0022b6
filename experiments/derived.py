"""Federations derived from a plain one, to measure what other labels, models and sizes cost."""

import shutil
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
import tomli_w
import torch
import transformers

from fktke_flwr.data.checks import check_tables
from fktke_flwr.data.examples import Examples
from fktke_flwr.data.federation import write_federation
from fktke_flwr.data.partitions import deal_pathological, hold_out
from fktke_flwr.settings import Settings

_BATCH = 16


def with_coded_labels(source: Path, target: Path) -> None:
    """Copy a federation, with each label replaced by a number that says nothing."""
    checked = check_tables(source, Settings())
    numbers = np.random.default_rng(0).permutation(len(checked.labels))
    codes = {label: f"{number:03}" for label, number in zip(checked.labels, numbers, strict=True)}

    def coded(examples: Examples) -> Examples:
        return Examples(examples.texts, [codes[label] for label in examples.labels])

    clients = {name: coded(examples) for name, examples in checked.clients.items()}
    write_federation(target, checked.public, clients, coded(checked.test), sorted(codes.values()))


def with_validation_as_test(source: Path, target: Path) -> None:
    """Copy a federation, with a fifth of each client's examples in place of its test set."""
    checked = check_tables(source, Settings())
    clients, held = _holding_out(checked.clients, 0.2)
    write_federation(target, checked.public, clients, held, list(checked.labels))


def without_test(source: Path, target: Path) -> None:
    """Copy a federation, but not its test set."""
    checked = check_tables(source, Settings())
    write_federation(target, checked.public, checked.clients, None, list(checked.labels))


def with_next_to_no_data(source: Path, target: Path) -> None:
    """Copy a federation's clients and labels, with a few rows of each table."""
    checked = check_tables(source, Settings())
    clients = {name: table.take(range(len(table))[:8]) for name, table in checked.clients.items()}
    write_federation(
        target, Examples(checked.public.texts[:8]), clients, None, list(checked.labels)
    )


def dealt_anew(source: Path, target: Path, clients: int) -> None:
    """Deal a federation's examples to so many clients, pathologically. No test set."""
    checked = check_tables(source, Settings())
    pooled = _joined(checked.clients.values())
    hands = deal_pathological(pooled.labels, clients, None, np.random.default_rng(0))
    dealt = {f"client-{number:03}": pooled.take(rows) for number, rows in enumerate(hands)}
    write_federation(target, checked.public, dealt, None, list(checked.labels))


def with_spliced_public_texts(source: Path, target: Path, times: int) -> None:
    """Grow the public set by joining one text's start to another's end. No test set."""
    checked, rng = check_tables(source, Settings()), np.random.default_rng(0)
    texts, real = dict.fromkeys(checked.public.texts), [one.split() for one in checked.public.texts]
    while len(texts) < times * len(real):
        start, end = (real[row] for row in rng.integers(len(real), size=2))
        texts[" ".join(start[: len(start) // 2] + end[len(end) // 2 :])] = None
    write_federation(target, Examples(list(texts)), checked.clients, None, list(checked.labels))


def with_half_the_examples_public(source: Path, target: Path) -> None:
    """Move half of each client's examples to the public set, without their labels."""
    checked = check_tables(source, Settings())
    clients, moved = _holding_out(checked.clients, 0.5)
    public = Examples(checked.public.texts + moved.texts)
    write_federation(target, public, clients, checked.test, list(checked.labels))


def with_a_brought_classifier(source: Path, target: Path) -> None:
    """Copy a federation, and let its first client bring a DistilBERT that it has fine-tuned."""
    shutil.copytree(source, target, copy_function=shutil.copyfile)
    for folder in (target, target / "clients"):
        folder.chmod(0o755)  # The source may be read-only.
    name, examples = next(iter(check_tables(source, Settings()).clients.items()))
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


def _holding_out(
    clients: Mapping[str, Examples], share: float
) -> tuple[dict[str, Examples], Examples]:
    """Return what each client keeps, and what all of them give up."""
    rng, kept, held = np.random.default_rng(0), {}, {}
    for name, examples in clients.items():
        rows = hold_out(examples.texts, examples.labels, share, rng)
        kept[name], held[name] = map(examples.take, rows)
    return kept, _joined(held.values())


def _joined(tables: Collection[Examples]) -> Examples:
    return Examples(
        [text for table in tables for text in table.texts],
        [label for table in tables for label in table.labels],
        images=[image for table in tables for image in table.images],
    )
