"""The public data sets, and how a federation is cut from one."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from experiments.harness.desks import SIZES, desks
from fktke_flwr.data.examples import Examples, read_examples, write_examples
from fktke_flwr.data.federation import write_federation
from fktke_flwr.data.labels import label_lines
from fktke_flwr.data.listing import find_table
from fktke_flwr.data.partitions import Split, hold_out, split_into_federation
from fktke_flwr.errors import FktkeError
from fktke_flwr.files import digest
from fktke_flwr.texts.copies import copy_key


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

DESKS = "desks"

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
    """The labels become `c1`, `c2` and so on, but for `other`."""
    label_examples: int = 0
    """Each label gets so many public examples, which no client has."""
    unlabelled_rows: int = 0
    """Each client gets so many unlabelled texts, which no client has a label of."""
    holder: bool = False
    """One more client holds all the tables, and it alone sends."""

    @property
    def client_count(self) -> int:
        """How many clients there are, beside any holder."""
        return len(SIZES) if self.data == DESKS else self.clients

    def data_version(self, source: Path | None) -> str:
        """Return a digest of the data sets that it is cut from."""
        return digest([_digest(one, source) for one in (self.data, self.public_from) if one])[:8]

    def write(self, folder: Path, seed: int, source: Path | None) -> None:
        """Write it, from the data sets in the folder `source`, or else from the hub."""
        whole, test = (_read(self.data, part, source) for part in ("train", "test"))
        if self.data == DESKS:
            clients, test = desks(whole, test, np.random.default_rng(seed))
            codes = self._codes(test)
            clients = {name: table.renamed(codes) for name, table in clients.items()}
            test = test.renamed(codes)
            write_federation(folder, Examples([]), clients, test, sorted(set(test.labels)))
        else:
            train = _sample(whole, self.train_rows, seed)
            clients = self._split(train, _sample(test, self.test_rows, seed=0), folder, seed)
            self._shape_public_set(folder, seed, source)
            self._give_more(whole.without(set(map(copy_key, train.texts))), folder, seed)
        if self.holder:
            for name in clients:
                (folder / f"clients/{name}.toml").write_text("probe_centres = 0")
            write_examples(folder / "clients/zz-holder.csv", sum(clients.values(), Examples([])))

    def _codes(self, table: Examples) -> dict[str, str]:
        names = sorted({*table.labels} - {"other"}) if self.coded_labels else []
        return {name: f"c{at}" for at, name in enumerate(names, start=1)}

    def _split(
        self, train: Examples, test: Examples, folder: Path, seed: int
    ) -> dict[str, Examples]:
        if self.rare_class:
            train, test = (_with_a_rare_class(one, self.rare_class) for one in (train, test))
        codes = self._codes(train)
        split = Split(
            self.partition,
            self.clients,
            seed,
            self.public_share,
            classes_per_client=self.classes_per_client,
            alpha=self.alpha,
        )
        return split_into_federation(train.renamed(codes), test.renamed(codes), split, folder)

    def _shape_public_set(self, folder: Path, seed: int, source: Path | None) -> None:
        if self.public_rows == 0:
            (folder / "public.csv").unlink()
        elif self.public_rows or self.public_from:
            public = read_examples(folder / "public.csv", label_column=None)
            rows = self.public_rows or len(public)
            if self.public_from:
                public = _sample(_read(self.public_from, "train", source), rows, seed)
            write_examples(folder / "public.csv", Examples(public.texts[:rows]))

    def _give_more(self, spare: Examples, folder: Path, seed: int) -> None:
        """Hand out rows that are in no client's table."""
        rng = np.random.default_rng(seed)
        spare = spare.take(rng.permutation(len(spare)).tolist())
        if self.label_examples:
            rows = dict(zip(spare.texts, spare.labels, strict=True))
            texts = {
                label: [text for text in rows if rows[text] == label][: self.label_examples]
                for label in sorted(set(spare.labels))
            }
            lines = {label: "\t".join(" ".join(t.split()) for t in texts[label]) for label in texts}
            (folder / "labels.txt").write_bytes(label_lines(lines))
        for table in sorted(folder.glob("clients/*.csv")) if self.unlabelled_rows else ():
            drawn = spare.take(rng.permutation(len(spare))[: self.unlabelled_rows].tolist())
            write_examples(table.with_name(f"inbox-{table.name}"), Examples(drawn.texts))
            table.with_suffix(".toml").write_text(f'unlabelled = "inbox-{table.name}"')


@cache
def _digest(data: str, source: Path | None) -> str:
    tables = [_read(data, part, source) for part in ("train", "test")]
    return digest([(table.texts, table.labels) for table in tables])


@cache
def _read(data: str, part: str, source: Path | None) -> Examples:
    data = "clinc150" if data == DESKS else data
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
