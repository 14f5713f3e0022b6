"""The public data sets, and how a federation is cut from one."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from fktke_flwr.data.examples import Examples, read_examples, write_examples
from fktke_flwr.data.listing import find_table
from fktke_flwr.data.partitions import Split, hold_out, split_into_federation
from fktke_flwr.errors import FktkeError
from fktke_flwr.files import digest


class Hub(NamedTuple):
    """Where a data set is on the Hugging Face hub, in a form that needs no loading script."""

    name: str
    label_column: str = "label"


DATA_SETS = {
    "banking77": Hub("legacy-datasets/banking77"),
    "clinc150": Hub("clinc/clinc_oos:plus", "intent"),
    "trec": Hub("SetFit/TREC-QC", "label_coarse_text"),
    "ag_news": Hub("fancyzhx/ag_news"),
    "sst2": Hub("SetFit/sst2", "label_text"),
    "cifar10": Hub("uoft-cs/cifar10"),
}

_RARE_SHARE = 0.03
_OUT_OF_SCOPE = "oos"  # CLINC150's name for a text of no class.


@dataclass(frozen=True)
class Cut:
    """A federation. Its fields are those of `fktke split`, and the most rows to take."""

    data: str = "banking77"
    partition: Literal["pathological", "dirichlet", "iid"] = "pathological"
    clients: int = 10
    classes_per_client: int | None = None
    alpha: float = 0.1
    public_share: float = 0.3
    train_rows: int = 15_000
    test_rows: int = 5_000
    public_rows: int | None = None
    public_from: str | None = None
    """Another data set, whose texts stand in for the public set."""
    rare_class: str | None = None
    """This class becomes `flag` and 3% of every table, and all others become `fine`."""
    coded_labels: bool = False
    """The labels become `c1`, `c2` and so on."""

    def data_version(self, source: Path | None) -> str:
        """Return a digest of the data sets that it is cut from."""
        return digest([_digest(one, source) for one in (self.data, self.public_from) if one])[:8]

    def write(self, folder: Path, seed: int, source: Path | None) -> None:
        """Write it, from the data sets in the folder `source`, or else from the hub."""
        train = _sample(_read(self.data, "train", source), self.train_rows, seed)
        test = _sample(_read(self.data, "test", source), self.test_rows, seed=0)
        if self.rare_class:
            train, test = (_with_a_rare_class(one, self.rare_class) for one in (train, test))
        if self.coded_labels:
            codes = {name: f"c{at}" for at, name in enumerate(sorted(set(train.labels)), start=1)}
            train, test = train.renamed(codes), test.renamed(codes)
        split = Split(
            self.partition,
            self.clients,
            seed,
            self.public_share,
            classes_per_client=self.classes_per_client,
            alpha=self.alpha,
        )
        split_into_federation(train, test, split, folder)
        if self.public_rows == 0:
            (folder / "public.csv").unlink()
        elif self.public_rows or self.public_from:
            public = read_examples(folder / "public.csv", label_column=None)
            rows = self.public_rows or len(public)
            if self.public_from:
                public = _sample(_read(self.public_from, "train", source), rows, seed)
            write_examples(folder / "public.csv", Examples(public.texts[:rows]))


@cache
def _digest(data: str, source: Path | None) -> str:
    tables = [_read(data, part, source) for part in ("train", "test")]
    return digest([(table.texts, table.labels) for table in tables])


@cache
def _read(data: str, part: str, source: Path | None) -> Examples:
    if source is None:
        hub = DATA_SETS[data]
        examples = read_examples(f"{hub.name}@{part}", label_column=hub.label_column)
    elif (source / data).is_dir() and (table := find_table(source / data, part)):
        examples = read_examples(table)
    else:
        raise FktkeError(f"{source} has no table {data}/{part}.csv")
    return examples.take([at for at, label in enumerate(examples.labels) if label != _OUT_OF_SCOPE])


def _with_a_rare_class(examples: Examples, rare: str) -> Examples:
    common = [at for at, label in enumerate(examples.labels) if label != rare]
    count = round(len(common) * _RARE_SHARE / (1 - _RARE_SHARE))
    kept = examples.take(
        common + [at for at, label in enumerate(examples.labels) if label == rare][:count]
    )
    return Examples(kept.texts, ["flag" if label == rare else "fine" for label in kept.labels])


def _sample(examples: Examples, rows: int, seed: int) -> Examples:
    """Take about so many rows, with each class at its share."""
    if rows >= len(examples):
        return examples
    rng = np.random.default_rng(seed)
    return examples.take(hold_out(examples.texts, examples.labels, rows / len(examples), rng)[1])
