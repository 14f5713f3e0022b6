"""privacy.json: every release that a client has made, and what each record has cost."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from fktke_flwr.data.examples import Examples
from fktke_flwr.errors import FktkeError, RefusalError, counted
from fktke_flwr.files import digest, write_json
from fktke_flwr.privacy.accounting import Guarantee, epsilon_of, excess, is_within
from fktke_flwr.privacy.records import Costs, Record
from fktke_flwr.settings import SharedSettings

LEDGER_FILE = "privacy.json"


class _Stored(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, ser_json_bytes="base64", val_json_bytes="base64"
    )


class Space(_Stored):
    """What a release's rows and coordinates stand for."""

    labels: list[tuple[str, str]]
    """Each row's label, with its description."""
    public_set: str
    """A digest of the public texts, among which any landmarks are."""
    encoder: str | None = None
    """A digest of the encoder's weights."""
    offset: tuple[float, ...] | None = None
    """What the encoder took from every embedding."""


class Entry(_Stored):
    """A release. Whatever is made of it later costs nothing."""

    inputs: str = ""
    """The release's name. In a simulation it is a digest of the table and the terms."""
    time: datetime = Field(default_factory=partial(datetime.now, UTC))
    epsilon: float
    delta: float
    noise: float = Field(gt=0)
    space: Space | None = None
    sums: bytes | None = None
    """Little-endian float32, [labels, coordinates]. The embedding comes first."""
    is_veiled: bool | None = None
    """Whether every run so far has asked for a smaller ε, and has got the sums with more noise."""

    # Up to version 2, the claims were kept in place of the sums.
    labels: bytes | None = None
    confidences: bytes | None = None
    probe_labels: bytes | None = None
    probe_confidences: bytes | None = None
    allowance: str | None = None


class _Book(_Stored):
    version: Literal[1, 2, 3] = 3
    releases: list[Entry]
    unprotected: list[str]
    costs: Costs | None = None
    """Without these, every release counts against every record."""


@dataclass(frozen=True)
class Ledger:
    """A release and its cost are written in one step, before any part of it is sent."""

    folder: Path
    inherited: Sequence[Path] = ()
    """Folders of the same client's earlier runs."""
    ceiling: float | None = None
    agreed: Guarantee | None = None
    """A site's terms for life. A simulation has none, and releases a whole table at a time."""
    secret: bytes | None = field(default=None, repr=False)
    """A site's noise follows from this, so that a restored backup repeats a release it has lost."""

    @property
    def releases(self) -> list[Entry]:
        """All releases, the oldest first."""
        return self._read().releases

    @property
    def knows_records(self) -> bool:
        """Whether any record has been booked, even none at all."""
        return self._read().costs is not None

    @property
    def next_release(self) -> Guarantee:
        """The terms of a site's next release, which owe nothing to its records or to any run."""
        assert self.agreed, "only a site has terms of its own"
        limits = [self.agreed, *([Guarantee(self.ceiling)] if self.ceiling else [])]
        return min(limits, key=lambda one: one.precision)

    def lock(self) -> FileLock:
        """Return the lock to hold from asking which records wait until they are booked."""
        return FileLock(self.folder / ".ledger.lock")

    def spent(self) -> float | None:
        """Return the most that a record has cost, or `None` after a broadcast with no guarantee."""
        return None if self._read().unprotected else epsilon_of(self._highest_cost())

    def statement(self) -> str:
        """Say what has been spent."""
        book, most = self._read(), epsilon_of(self._highest_cost())
        caveat = "some data was sent with no guarantee; beside that, " if book.unprotected else ""
        releases = counted(len(book.releases), "release")
        return f"{caveat}after {releases}, no record has cost more than epsilon={most:.2f}"

    def sent(self, records: Iterable[Record]) -> list[Record]:
        """Return the records that a release has covered."""
        costs = self._costs()
        return [one for one in records if costs.of(one)]

    def waiting(self, records: Iterable[Record]) -> list[Record]:
        """Return the records that have room for a site's next release, each by its own past."""
        costs, price, most = self._costs(), self.next_release.precision, self._most_cost
        return [one for one in records if is_within(costs.of(one) + price, most)]

    def require_room(self, asked: Guarantee | None, planned: Iterable[float] = ()) -> None:
        """Refuse to send a whole table past the ceiling, beside releases that are `planned`."""
        if self.ceiling and (why := excess(self.ceiling, [self._highest_cost(), *planned], asked)):
            raise RefusalError(why)

    def note_unprotected(self, inputs: str) -> None:
        """Record a broadcast that has no guarantee."""
        self.require_room(None)
        self._write(unprotected=list(dict.fromkeys([*self._read().unprotected, inputs])))

    def book(self, entry: Entry, records: Sequence[Record]) -> None:
        """Keep a release, and at a site charge it to the records that it covers."""
        costs = self.agreed and self._costs().raised(records, lambda cost: cost + entry.noise**-2)
        self._write(releases=[*self.releases, entry], costs=costs)

    def note_sent(self, asked: Guarantee) -> None:
        """Note that the releases go out on these terms. Inherited ones become this folder's."""
        lifted = {"is_veiled": None}
        self.revise(
            [
                one if asked.noise > one.noise else one.model_copy(update=lifted)
                for one in self.releases
            ]
        )

    def revise(self, releases: Sequence[Entry]) -> None:
        """Put these in place of the releases."""
        self._write(releases=list(releases))

    def presume(self, records: Sequence[Record], releases: Sequence[Entry], *, lost: bool) -> None:
        """Book records that releases may have covered: those of an older format, or `lost` ones."""
        least = self._most_cost if lost else self._highest_cost()
        costs = self._costs().raised(records, partial(max, least))
        self._write(releases=list(releases), costs=costs)

    @property
    def _most_cost(self) -> float:
        return (Guarantee(self.ceiling) if self.ceiling else self.next_release).precision

    def _costs(self) -> Costs:
        return self._read().costs or Costs()

    def _highest_cost(self) -> float:
        book = self._read()
        return book.costs.highest if book.costs else sum(one.noise**-2 for one in book.releases)

    def _read(self) -> _Book:
        paths = [folder / LEDGER_FILE for folder in (*self.inherited, self.folder)]
        books = [_read_book(path) for path in paths if path.exists()]
        releases = {(one.inputs, one.time): one for book in books for one in book.releases}
        return _Book(
            releases=list(releases.values()),
            unprotected=list(dict.fromkeys(one for book in books for one in book.unprotected)),
            costs=books[-1].costs if books else None,
        )

    def _write(self, **changes: object) -> None:
        book = self._read().model_copy(update=changes)
        write_json(self.folder / LEDGER_FILE, book.model_dump(mode="json", exclude_none=True))


def release_inputs(
    fingerprint: str, settings: SharedSettings, examples: Examples, *, with_probes: bool
) -> str:
    """Return a digest of all that a simulated release depends on: no seed, and no task model."""
    people = [examples.persons] if examples.persons else []
    inputs = digest(
        (fingerprint, settings.encoder, settings.epsilon, settings.delta),
        sorted(zip(examples.texts, examples.labels, *people, strict=True)),
    )
    return digest(inputs, "with probes") if with_probes else inputs


def _read_book(path: Path) -> _Book:
    try:
        return _Book.model_validate_json(path.read_bytes())
    except ValidationError as error:
        if any(problem["loc"] == ("version",) for problem in error.errors()):
            raise FktkeError(f"{path} has a newer format than this program reads") from error
        # Starting a new one would forget what has been spent.
        raise FktkeError(f"{path} is damaged; restore it from a backup") from error
