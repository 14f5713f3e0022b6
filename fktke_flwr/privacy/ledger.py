"""privacy.json: every broadcast that a client has made, and what they cost together."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from fktke_flwr.data.examples import Examples
from fktke_flwr.errors import FktkeError, RefusalError, counted
from fktke_flwr.files import digest, write_json
from fktke_flwr.settings import SharedSettings
from strategies.messages import Broadcast, label_type

LEDGER_FILE = "privacy.json"
TOTAL_DELTA = 1e-5
"""Totals and ceilings are stated at this δ, so that no run can buy a low ε with a high one."""

_ROUNDING = 1e-6
_ARRAYS = "labels", "confidences", "probe_labels", "probe_confidences"


class _Stored(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, ser_json_bytes="base64", val_json_bytes="base64"
    )


class Sums(_Stored):
    """A release's noisy sums, and the space in which they were made. Reusing them costs nothing."""

    values: bytes
    """Little-endian float32, [labels, coordinates]. The embedding comes first."""
    labels: tuple[str, ...]
    encoder: str
    """A digest of the encoder's weights."""
    offset: tuple[float, ...]
    """What the encoder took from every embedding."""
    public_set: str
    """A digest of the public texts, among which the other coordinates' landmarks are."""


class Drawn(NamedTuple):
    """A release, and the claims that were made of it. Up to version 2 the sums were not kept."""

    broadcast: Broadcast
    sums: Sums | None


class _Release(_Stored):
    inputs: str
    time: datetime
    epsilon: float
    delta: float
    noise: float = Field(gt=0)
    labels: bytes
    confidences: bytes
    probe_labels: bytes | None = None
    probe_confidences: bytes | None = None
    allowance: str | None = None
    sums: Sums | None = None

    def drawn(self, label_count: int) -> Drawn:
        kind, on_probes = label_type(label_count).newbyteorder("<"), None
        if self.probe_labels and self.probe_confidences:
            labels, levels = (
                np.frombuffer(self.probe_labels, kind),
                np.frombuffer(self.probe_confidences, np.uint8),
            )
            on_probes = Broadcast(labels, levels.reshape(len(labels) if self.sums else 1, -1))
        levels = np.frombuffer(self.confidences, np.uint8)
        return Drawn(Broadcast(np.frombuffer(self.labels, kind), levels, on_probes), self.sums)


class _Book(_Stored):
    version: Literal[1, 2, 3] = 3
    releases: tuple[_Release, ...]
    unprotected: tuple[str, ...]


class Allowance(NamedTuple):
    """What all releases of one table may cost together, under one invitation.

    Otherwise a coordinator could ask again and again, each time for a slightly smaller ε or about
    other public texts. A site with a ceiling has named its own limit on the total instead.
    """

    key: str
    epsilon: float
    delta: float

    def excess(self, noises: Sequence[float]) -> str:
        """Say how releases with these noises would pass the allowance, if they would."""
        total = total_epsilon(noises)
        if total <= total_epsilon([noise_for(self.epsilon, self.delta)]) + _ROUNDING:
            return ""
        return (
            f"another release of the same table would take its total to {total:.2f}, past the"
            f" invitation's epsilon={self.epsilon:g}; repeat the earlier terms, send a new"
            " invitation, or let the site set max_epsilon"
        )


@dataclass(frozen=True)
class Ledger:
    """A release and its cost are written in one step, before any part of it is sent."""

    folder: Path
    inherited: Sequence[Path] = ()
    """Folders of the same client's earlier runs."""
    ceiling: float | None = None
    allowance: Allowance | None = None
    secret: bytes | None = field(default=None, repr=False)
    """A site's noise follows from this, so that a restored backup repeats a release it has lost."""

    def spent(self) -> float | None:
        """Return the ε of all broadcasts together, or `None` if one of them had no guarantee."""
        book = self._read()
        return None if book.unprotected else total_epsilon(one.noise for one in book.releases)

    def statement(self) -> str:
        """Say what has been spent."""
        book = self._read()
        total = total_epsilon(release.noise for release in book.releases)
        caveat = "some data was sent with no guarantee; beside that, " if book.unprotected else ""
        releases = counted(len(book.releases), "release")
        return f"{caveat}the client has spent epsilon={total:.2f} on {releases}"

    def require_room(
        self, inputs: str, epsilon: float | None, delta: float, planned: Iterable[float] = ()
    ) -> None:
        """Refuse a broadcast that would cost too much, beside `planned` releases with these noises.

        One that is repeated costs nothing.
        """
        releases, allowance, refusal = self._read().releases, self.allowance, ""
        if any(release.inputs == inputs for release in releases):
            return
        if self.ceiling is not None:
            noises = [*(one.noise for one in releases), *planned]
            refusal = excess(self.ceiling, noises, epsilon, delta)
        elif allowance and epsilon is not None:
            noises = [one.noise for one in releases if one.allowance == allowance.key]
            refusal = allowance.excess([*noises, noise_for(epsilon, delta)])
        if refusal:
            raise RefusalError(refusal)

    def note_unprotected(self, inputs: str) -> None:
        """Record a broadcast that has no guarantee."""
        self.require_room(inputs, None, TOTAL_DELTA)
        book = self._read()
        self._write(_union([book, _Book(releases=(), unprotected=(inputs,))]))

    def release(
        self, inputs: str, epsilon: float, delta: float, draw: Callable[[float], Drawn]
    ) -> None:
        """Book the release for `inputs`. It is drawn, with the noise it needs, only once."""
        self.require_room(inputs, epsilon, delta)
        new = []
        if not self.has_released(inputs):
            broadcast, sums = draw(noise := noise_for(epsilon, delta))
            stored = [one.astype(one.dtype.newbyteorder("<")).tobytes() for one in broadcast.arrays]
            release = _Release(
                inputs=inputs,
                time=datetime.now(UTC),
                epsilon=epsilon,
                delta=delta,
                noise=noise,
                **dict(zip(_ARRAYS, stored, strict=False)),
                allowance=self.allowance.key if self.allowance else None,
                sums=sums,
            )
            new.append(release)
        self._write(_union([self._read(), _Book(releases=tuple(new), unprotected=())]))

    def has_released(self, inputs: str) -> bool:
        """Tell whether the release for `inputs` has been paid for."""
        return any(one.inputs == inputs for one in self._read().releases)

    def released(self, inputs: str, label_count: int) -> Drawn:
        """Return the release that was booked for `inputs`."""
        return next(one for one in self._read().releases if one.inputs == inputs).drawn(label_count)

    def _read(self) -> _Book:
        paths = [folder / LEDGER_FILE for folder in (*self.inherited, self.folder)]
        return _union([_read_book(path) for path in paths if path.exists()])

    def _write(self, book: _Book) -> None:
        write_json(self.folder / LEDGER_FILE, book.model_dump(mode="json", exclude_none=True))


def release_inputs(
    fingerprint: str, settings: SharedSettings, examples: Examples, *, with_probes: bool
) -> str:
    """Return a digest of all that a release depends on: not the seed, nor the task model."""
    inputs = digest(
        (fingerprint, settings.encoder, settings.epsilon, settings.delta),
        sorted(zip(examples.texts, examples.labels, strict=True)),
    )
    return digest(inputs, "with probes") if with_probes else inputs


def excess(ceiling: float, noises: Sequence[float], epsilon: float | None, delta: float) -> str:
    """Say how a release after those with these noises would pass the ceiling, if it would."""
    if epsilon is None:
        return f"the client has max_epsilon={ceiling:g}, and the run sets no epsilon"
    total = total_epsilon([*noises, noise_for(epsilon, delta)])
    if total <= ceiling + _ROUNDING:
        return ""
    cause = f"the run would take its total to {total:.2f}"
    return f"the client has max_epsilon={ceiling:g}, and {cause}"


def noise_for(epsilon: float, delta: float) -> float:
    """Return the least deviation of Gaussian noise that hides a change of length 1."""
    from dp_accounting import get_sigma_gaussian

    return float(get_sigma_gaussian(epsilon, delta))


def total_epsilon(noises: Iterable[float]) -> float:
    """Return the ε of several Gaussian releases, which together are exactly one with less noise."""
    if not (precision := sum(noise**-2 for noise in noises)):
        return 0.0
    from dp_accounting import get_epsilon_gaussian

    return float(get_epsilon_gaussian(precision**-0.5, TOTAL_DELTA))


def _union(books: Sequence[_Book]) -> _Book:
    return _Book(
        releases=tuple(dict.fromkeys(one for book in books for one in book.releases)),
        unprotected=tuple(dict.fromkeys(one for book in books for one in book.unprotected)),
    )


def _read_book(path: Path) -> _Book:
    try:
        return _Book.model_validate_json(path.read_bytes())
    except ValidationError as error:
        if any(problem["loc"] == ("version",) for problem in error.errors()):
            raise FktkeError(f"{path} has a newer format than this program reads") from error
        # Starting a new one would forget what has been spent.
        raise FktkeError(f"{path} is damaged; restore it from a backup") from error
