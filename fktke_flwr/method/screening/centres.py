"""Judge peers by where their centres lie, with noise or without. See docs/trust.md.

A centre's *gap* is how much nearer it lies to another label's reference than to its own label's.
Only directions vote, so claiming a huge class gains a peer no authority.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fktke_flwr.errors import name_some
from fktke_flwr.method.screening.standings import FEWEST_WITNESSES, Standing, unjudged

_MOST_GAP = 0.2  # In cosine. An honest centre of eight examples stays below it.
_CLEAR_OF_NOISE = 4  # In deviations, so that hardly any of a thousand empty classes passes.

_Floats = NDArray[np.floating]
_Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class OwnView:
    """What a client knows by itself, and what no number of liars can change."""

    centres: _Floats
    """Where it would put each label, from its examples or else from the label's name."""
    is_held: _Mask
    """Whether it has enough examples of the label to bear witness."""


def screen_centres(
    clients: Sequence[str],
    label_names: Sequence[str],
    centres: _Floats,
    noise: float,
    own: OwnView | None = None,
    trusted: Collection[str] = (),
) -> dict[str, Standing]:
    """Return each client's standing. `centres` is [clients, labels, width], and 0 for no claim.

    `noise` is their deviation along any direction. The worst client goes first and the rest are
    judged again, since a liar is a false witness too.
    """
    clear = _CLEAR_OF_NOISE * noise / np.linalg.norm(centres, axis=2).clip(1e-3)
    centres, standings, heard = _unit(centres), {}, list(range(len(clients)))
    while heard:
        gaps = _gaps(centres[heard], clear[heard], own)
        is_suspect = np.array([clients[at] not in trusted for at in heard])
        # What the client knows itself goes first, or a crowd of liars would outvote it.
        suspicions = is_suspect * _suspicions(gaps[:, own.is_held if own else []])
        if suspicions.max() <= 1:
            suspicions = is_suspect * _suspicions(gaps)
        for at, row in zip(heard, gaps, strict=True):
            muted = [label_names[label] for label in np.flatnonzero(row > 1).tolist()]
            standings[clients[at]] = _standing(row[np.isfinite(row)], muted)
        if suspicions.max() <= 1:
            break
        reason = "most of its centres lie where others have other labels"
        standings[clients[heard.pop(suspicions.argmax())]].update(
            {"standing": "excluded", "reason": reason, "muted_labels": []}
        )
    return standings


def _gaps(centres: _Floats, clear: _Floats, own: OwnView | None) -> _Floats:
    """Return each centre's gap as a share of the most that is honest, or NaN if none is known.

    `clear` is the cosine that a centre's noise alone would not give.
    """
    guesses = _unit(own.centres) if own else np.zeros_like(centres[0])
    is_held = own.is_held if own else np.zeros(len(guesses), bool)
    is_sent = centres.any(axis=2)
    # A noisy centre bears witness once the others' bear it out, since most are of empty classes.
    backing = _cosines(centres, centres.sum(axis=0) + guesses - centres)
    is_witness = is_sent & ((clear == 0) | (backing > clear.clip(_MOST_GAP)))
    testimony = centres * (is_witness & ~is_held)[..., None]
    references = guesses + testimony.sum(axis=0)

    to_own_label = _cosines(centres, references - testimony)
    to_labels = centres @ _unit(references).T
    to_rival = np.where(np.eye(len(guesses), dtype=bool), -1, to_labels).max(axis=2)
    is_known = is_held | (is_witness.sum(axis=0) - is_witness >= FEWEST_WITNESSES)
    is_judged = is_sent & is_known & (np.maximum(to_own_label, to_rival) >= clear)
    most = (np.sqrt(2) * clear).clip(_MOST_GAP)  # Both cosines have noise.
    return np.where(is_judged, (to_rival - to_own_label) / most, np.nan)


def _suspicions(gaps: _Floats) -> _Floats:
    """Many small gaps are as telling as a few large ones. One alone only mutes its label."""
    counts = np.isfinite(gaps).sum(axis=1)
    is_mostly_wrong = (gaps > 0).sum(axis=1) > np.maximum(1, counts / 2)
    suspicions: _Floats = is_mostly_wrong * np.nansum(gaps, axis=1) / np.sqrt(counts.clip(1))
    return suspicions


def _standing(gaps: _Floats, muted: list[str]) -> Standing:
    agreement = round(float(np.mean(gaps <= 0)), 2) if len(gaps) else None
    found = unjudged() | {"standing": "heard", "agreement": agreement, "muted_labels": muted}
    if muted:
        reason = f"its centres of {name_some(muted)} lie where others have another label"
        found |= {"standing": "partly heard", "reason": reason}
    return found


def _cosines(units: _Floats, others: _Floats) -> _Floats:
    cosines: _Floats = (units * _unit(others)).sum(axis=-1)
    return cosines


def _unit(rows: _Floats) -> _Floats:
    units: _Floats = rows / np.linalg.norm(rows, axis=-1, keepdims=True).clip(1e-3)
    return units
