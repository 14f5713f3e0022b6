"""All that one client has to work with."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from fktke_flwr import limits
from fktke_flwr.cache import evict_deleted
from fktke_flwr.data.client_tables import ClientTables, scan_unlabelled
from fktke_flwr.data.examples import Examples, Layout
from fktke_flwr.data.federation import ClientSpec, exchange_fingerprint
from fktke_flwr.errors import FktkeError, Progress, name_some
from fktke_flwr.files import digest
from fktke_flwr.models.checkpoints import find_checkpoint
from fktke_flwr.models.hardware import Hardware
from fktke_flwr.models.vocabulary import probe_texts
from fktke_flwr.privacy.ledger import Ledger
from fktke_flwr.settings import Options, Settings
from fktke_flwr.texts.cleaning import cleaned
from fktke_flwr.texts.copies import copy_key
from fktke_flwr.texts.passages import Reading, find_boilerplate
from strategies.messages import Exchange


class Namesake(NamedTuple):
    """An older client of the same name, which may be of another federation altogether."""

    folder: Path
    has_same_table: bool
    """Whether it read its examples from the same place."""


@dataclass(frozen=True)
class ClientContext:
    """A client's files, settings and machine, for one message. Lasting state is on disk."""

    spec: ClientSpec
    settings: Settings
    labels: dict[str, str]
    """The federation's labels in order, each with its description."""
    read_public: Callable[[], Examples]
    test_table: Path | None
    """The federation's test table, for a client that has none of its own."""
    folder: Path
    earlier_folder: Path | None
    """The client's folder after the run that this one continues, which may be `folder` itself."""
    ledger: Ledger
    hardware: Hardware
    progress: Progress
    namesakes: Sequence[Namesake] = ()
    """The clients of this name, with a memory, in the runs that were moved aside, latest first."""
    seen_by_peers: Collection[str] = ()
    """The `copy_key` of each test row that a peer trains on, which only a simulation can know."""
    options: Options = field(default_factory=Options)
    """A baseline reads its options here. FKT-KE's are part of `settings`."""
    given_tables: ClientTables | None = None
    """A site reads its own tables, and a caller may hold them in memory, the test rows too."""
    given_test: Examples | None = None
    shares_scores: bool = False
    """Whether the scores on `given_test` go to the server."""
    has_lasting_lists: bool = True
    """Whether a peer stays blocked or vouched for once the settings no longer name it."""

    @cached_property
    def public(self) -> list[str]:
        """The public texts."""
        return self.read_public().texts

    @cached_property
    def probes(self) -> list[str]:
        """The run's probes, if it has any. The client hears about them even if it sends none."""
        if not self.settings.has_probes:
            return []
        return probe_texts(find_checkpoint(self.settings.encoder))

    @property
    def probe_centres(self) -> int:
        """The most centres of a class that the client sends."""
        return self.spec.centres_sent(self.settings)

    @property
    def has_a_say(self) -> bool:
        """Whether there is anything for the client to make claims on."""
        return bool(self.public or self.probe_centres)

    @cached_property
    def exchange(self) -> Exchange:
        """What the client has to agree on with the relay."""
        sizes = self.settings.rounds, len(self.public), len(self.labels)
        fingerprint = exchange_fingerprint(self.public, self.labels)
        return Exchange(*sizes, fingerprint, len(self.probes), digest(self.probes))

    @cached_property
    def tables(self) -> ClientTables:
        """The client's examples, under its own names for the labels."""
        if self.given_tables:
            return self.given_tables.within(self.labels)
        return ClientTables.read(self.spec, self.public if self.spec.predictions else [])

    @cached_property
    def examples(self) -> Examples:
        """The client's examples, with the federation's labels."""
        return self.tables.examples

    @cached_property
    def reading(self) -> Reading:
        """How the client reads long texts. Under epsilon, no example may bear on another."""
        boilerplate, own = find_boilerplate(list(map(cleaned, self.public))), self.examples
        if self.settings.epsilon is None:
            boilerplate |= find_boilerplate(list(map(cleaned, own.texts)), own.labels)
        return Reading(self.spec.max_tokens, tuple(sorted(boilerplate)), cleans=True)

    @cached_property
    def unlabelled(self) -> list[str]:
        """The client's own unlabelled texts, as many as a memory holds. They are never sent."""
        texts, faults = scan_unlabelled(self.spec)
        for fault in faults:
            self.progress(f"warning: left out: {fault}")
        return sorted(set(texts.texts), key=digest)[: limits.UNLABELLED_IN_MEMORY]

    @cached_property
    def example_labels(self) -> Tensor:
        """The index of each private example's label."""
        index_of = {label: index for index, label in enumerate(self.labels)}
        if strays := sorted(set(self.examples.labels) - set(index_of)):
            raise FktkeError(f"{self.spec.data}: the federation has no label {name_some(strays)}")
        return torch.tensor([index_of[label] for label in self.examples.labels], dtype=torch.long)

    def indices_of(self, labels: Iterable[str]) -> list[int]:
        """Return where older labels stand among today's, or -1 for one that was dropped."""
        index_of = {label: index for index, label in enumerate(self.labels)}
        return [index_of.get(self.spec.former_labels.get(one, one), -1) for one in labels]

    @cached_property
    def test(self) -> Examples:
        """The test rows that nobody has trained on. There are none if the table cannot be read."""
        if not (test := self.given_test or self._read_test()):
            return test
        return test.without(
            {*self.seen_by_peers, *map(copy_key, self.examples.texts + self.public)}
        )

    def evict_deleted_rows(self) -> None:
        """Take out of the cache what was made from rows that the client's table has lost."""
        places = filter(None, [self.spec.data, self.ledger.folder])
        evict_deleted(
            self.examples.texts + self.unlabelled, *((self.spec.name, str(one)) for one in places)
        )

    def _read_test(self) -> Examples:
        spec = self.spec
        if not (table := spec.test or self.test_table):
            return Examples([])
        try:
            test = Layout.of(spec if spec.test else self.settings).read(table, part="test")
        except FktkeError as error:  # What was learnt is worth more than its scores.
            self.progress(f"warning: nothing is scored: {error}")
            return Examples([])
        return test.renamed(spec.former_labels | spec.labels if spec.test else {})
