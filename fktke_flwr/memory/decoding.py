"""From claims on probes to the centres that they measure, by Bayesian linear regression.

A confidence on a probe is that probe's cosine to a centre, so a few hundred locate the centre.
Where they say nothing, a prior from the labels' names and the receiver's examples fills in.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fktke_flwr.memory.claims import SILENT
from fktke_flwr.memory.probe_claims import ProbeClaims
from fktke_flwr.models.centres import measured_cosines

_NAME_SHARE = 0.6
_NEAREST_NAMES_SHARE = 0.1
_CLASS_SPREAD, _PART_SPREAD = 0.15, 0.06
_EVEN_SHARE = 1 / 3  # Of one source's spread, in directions that no source has.
_NOISE = 0.005
_NOISE_OF_A_RELEASE = 0.5  # Against the spread of the classes.
_PLENTY = 0.6


class Centre(NamedTuple):
    """What is known of a centre beside its place."""

    label: int
    clients: tuple[str, ...]
    """Whose centre it is. Noisy centres of one class are pooled, and so have several clients."""
    number: int
    strength: float
    """The highest confidence that it was given on any probe."""

    @property
    def text(self) -> str:
        """What stands in for a text in the centre's trace."""
        if len(self.clients) == 1:
            return f"(centre {self.number + 1} of {self.clients[0]})"
        return "(a centre of several clients)" if self.clients else "(the label's name)"


@dataclass(frozen=True)
class Centres:
    """Centres, and a unit row of `embeddings` for each."""

    items: list[Centre] = field(default_factory=list)
    embeddings: Tensor = field(default_factory=lambda: torch.empty(0))

    @classmethod
    def of(cls, pairs: Sequence[tuple[Centre, Tensor]]) -> "Centres":
        """Gather centres, each with its place."""
        if not pairs:
            return cls()
        items, places = zip(*pairs, strict=True)
        return cls(list(items), normalize(torch.stack(places)))

    def pairs(self) -> Iterator[tuple[Centre, Tensor]]:
        """Yield each centre with its place."""
        return zip(self.items, self.embeddings, strict=True)


class Decoded(NamedTuple):
    """The centres, and how large each class seems at each client beside that client's largest."""

    centres: Centres
    sizes: dict[tuple[str, int], float]

    def is_plentiful(self, label: int, but_for: str) -> bool:
        """Tell whether the class is one of the large ones of some other client."""
        sizes = self.sizes.items()
        return any(at == label and name != but_for and s >= _PLENTY for (name, at), s in sizes)


def decode(sets: Sequence[ProbeClaims], names: Tensor, nearby: Tensor, within: Tensor) -> Decoded:
    """Return every client's centres.

    `names` are the embeddings of the labels' names, `nearby` those of texts that may be like the
    clients' own, and `within` the offsets of the receiver's examples from their classes' means.
    """
    readings = [reading for one in sets for reading in _readings(one)]
    if not readings:
        return Decoded(Centres(), {})
    of_probes, of_nearby = spread(sets[-1].embeddings), spread(nearby)
    even = torch.eye(names.shape[1]) / names.shape[1]
    of_classes = spread(names) + of_nearby + of_probes
    guesses = names.lerp((nearby if len(nearby) else names).mean(dim=0), 1 - _NAME_SHARE)

    among_classes = Prior(_CLASS_SPREAD * (of_classes + _EVEN_SHARE * even))
    means = [one.mean(guesses[one.label], among_classes) for one in readings]
    alike = defaultdict(list)
    for reading, mean in zip(readings, means, strict=True):
        alike[reading.label, reading.is_noisy].append((reading, mean))

    among_parts = Prior(_PART_SPREAD * (spread(within) + of_probes + _EVEN_SHARE * even))
    exact, noisy = [], []
    for (label, is_noisy), group in sorted(alike.items()):
        pooled = torch.stack([mean for _, mean in group]).mean(dim=0)
        if is_noisy:
            clients = tuple(one.client for one, _ in group)
            strength = max(float(one.confidences.max()) for one, _ in group)
            noisy.append((Centre(label, clients, 0, strength), pooled))
        else:
            exact += [pair for one, _ in group for pair in one.parts(pooled, among_parts)]
    centres = exact + _denoised(Centres.of(noisy), guesses, of_classes, even)
    return Decoded(Centres.of(centres), _relative_sizes(readings, means))


def named_rate(centres: Mapping[int, Tensor], names: Tensor) -> float:
    """Return the share of the centres whose label's name is among the names nearest to them."""
    count = max(1, round(_NEAREST_NAMES_SHARE * len(names)))
    hits = [label in (names @ centre).topk(count).indices for label, centre in centres.items()]
    return sum(hits) / max(1, len(hits))


def spread(rows: Tensor) -> Tensor:
    """Return the rows' covariance with a trace of 1, or zeros if they do not vary."""
    centred = rows - rows.sum(dim=0) / max(1, len(rows))
    scatter = centred.T @ centred
    return scatter / scatter.trace().clamp(min=1e-6)


def offsets_within_classes(embeddings: Tensor, labels: Tensor) -> Tensor:
    """Return each embedding's offset from the mean of its class."""
    _, classes, counts = labels.unique(return_inverse=True, return_counts=True)
    sums = embeddings.new_zeros(len(counts), embeddings.shape[1]).index_add_(0, classes, embeddings)
    offsets: Tensor = embeddings - (sums / counts[:, None])[classes]
    return offsets


class Prior:
    """How far, and in which directions, a centre may lie from a guess."""

    def __init__(self, covariance: Tensor):
        self._root = torch.linalg.cholesky(covariance)
        self._scaled = cache(lambda probes: probes @ self._root)

    def shifts(self, probes: Tensor, rows: Tensor, misfits: Tensor) -> Tensor:
        """Return the likeliest offset from the guess, for each row of misfits on some probes."""
        scaled = self._scaled(probes)[rows]
        if len(rows) <= len(self._root):  # The smaller of two systems gives the same.
            steps = scaled.T @ _solve(scaled @ scaled.T, misfits.T)
        else:
            steps = _solve(scaled.T @ scaled, scaled.T @ misfits.T)
        shifts: Tensor = (self._root @ steps).T
        return shifts


def _solve(gram: Tensor, targets: Tensor) -> Tensor:
    gram.diagonal().add_(_NOISE**2)
    return torch.cholesky_solve(targets, torch.linalg.cholesky(gram.mT))


class _Reading(NamedTuple):
    """One client's claims of one label. The confidences are [centres, probes]."""

    client: str
    label: int
    is_noisy: bool
    every_probe: Tensor
    rows: Tensor
    confidences: Tensor

    def mean(self, guess: Tensor, prior: Prior) -> Tensor:
        """Return the mean of the centres. A noisy one is the shorter, the smaller its class is."""
        cosines = measured_cosines(self.confidences).mean(dim=0)
        if self.is_noisy:
            expected = self.every_probe[self.rows] @ guess
            guess = guess * (expected @ cosines / expected.square().sum().clamp(min=1e-6))
        return self._likeliest(cosines[None], guess, prior)[0]

    def parts(self, guess: Tensor, prior: Prior) -> Iterator[tuple[Centre, Tensor]]:
        places = self._likeliest(measured_cosines(self.confidences), guess, prior)
        for number, (levels, place) in enumerate(zip(self.confidences, places, strict=True)):
            yield Centre(self.label, (self.client,), number, float(levels.max())), place

    def _likeliest(self, cosines: Tensor, guess: Tensor, prior: Prior) -> Tensor:
        misfits = cosines - self.every_probe[self.rows] @ guess
        return guess + prior.shifts(self.every_probe, self.rows, misfits)


def _readings(claims: ProbeClaims) -> Iterator[_Reading]:
    for client, (labels, confidences) in claims.by_client.items():
        for label in labels[labels != SILENT].unique().tolist():
            rows = (labels == label).nonzero()[:, 0]
            measured = confidences[:, rows][confidences[:, rows].all(dim=1)]
            yield _Reading(client, label, claims.is_noisy, claims.embeddings, rows, measured)


def _denoised(
    noisy: Centres, guesses: Tensor, of_classes: Tensor, even: Tensor
) -> list[tuple[Centre, Tensor]]:
    """Pull noisy centres towards the guesses, most in the directions where classes hardly vary."""
    if not noisy.items:
        return []
    signal = (of_classes + spread(noisy.embeddings)) / 4
    kept = torch.linalg.solve(signal + _NOISE_OF_A_RELEASE * even, signal)
    starts = 0.7 * guesses[[one.label for one in noisy.items]]
    return list(zip(noisy.items, starts + (noisy.embeddings - starts) @ kept, strict=True))


def _relative_sizes(
    readings: Sequence[_Reading], means: Sequence[Tensor]
) -> dict[tuple[str, int], float]:
    """Read a class's size from its number of centres, or from the length of a noisy one."""
    sizes = {
        (one.client, one.label): float(mean.norm()) if one.is_noisy else len(one.confidences)
        for one, mean in zip(readings, means, strict=True)
    }
    largest: dict[str, float] = defaultdict(lambda: 1e-6)
    for (client, _), size in sizes.items():
        largest[client] = max(largest[client], size)
    return {(client, label): size / largest[client] for (client, label), size in sizes.items()}
