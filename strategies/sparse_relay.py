"""What the sparse relay sends a client: for each public text, its peers' two surest claims."""

import json
import lzma
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from strategies.messages import CONFIDENCE_LEVELS, PACKING

PLACES = 2  # `Shortlist.encode` is laid out for no other number.
NOBODY = -1

_MOST_BYTES = 50_000_000

_Integers = NDArray[np.integer]
Standings = Mapping[str, Mapping[str, Any]]
Screen = Callable[[Sequence[str], Sequence[str], NDArray[Any], NDArray[Any]], Standings]
"""A function that judges clients from their names, the labels' names, labels and confidences."""


@dataclass(frozen=True)
class Shortlist:
    """A client's share of the claims. The arrays are [places, texts], the surest claim first."""

    standings: Standings
    """What screening found of each peer that has spoken."""
    speakers: _Integers
    """The peer that made each claim, by its place in `standings`, or `NOBODY`."""
    labels: _Integers
    confidence_levels: _Integers
    unnamed: _Integers
    """How many more peers gave the label. One more row is for the client's own label."""

    def encode(self) -> NDArray[np.uint8]:
        """Return what travels: differences and runs, which compress well."""
        labels, levels, unnamed = self.labels, self.confidence_levels, self.unnamed
        rest = [labels[0] ^ labels[1], levels[0], levels[0] - levels[1], *(self.speakers + 1)]
        rest += [unnamed[0], *(unnamed[0] ^ unnamed[1:])]
        # The texts of one label have the same few speakers.
        planes = np.stack([labels[0], *np.array(rest)[:, labels[0].argsort(kind="stable")]])
        by_byte = np.stack(np.divmod(planes, 256)).astype(np.uint8)
        header = json.dumps(self.standings, separators=(",", ":")).encode()
        packed = lzma.compress(header + b"\n" + by_byte.tobytes(), **PACKING)
        return np.frombuffer(packed, np.uint8)

    @classmethod
    def decode(cls, sent: NDArray[Any], public_size: int, label_count: int) -> "Shortlist":
        """Undo `encode`, or raise a ValueError that says what is wrong."""
        try:
            content = lzma.LZMADecompressor(**PACKING).decompress(sent.tobytes(), _MOST_BYTES)
        except lzma.LZMAError as error:
            raise ValueError(f"the shortlist is damaged: {error}") from error
        header, _, body = content.partition(b"\n")
        high, low = np.frombuffer(body, np.uint8).reshape(2, -1, public_size).astype(int)
        label, *rest = 256 * high + low
        in_order = np.array(rest)[:, label.argsort(kind="stable").argsort()]
        change, level, drop, first, second, unnamed, *others = in_order
        found = cls(
            dict(json.loads(header)),
            np.stack([first, second]) - 1,
            np.stack([label, label ^ change]),
            np.stack([level, level - drop]),
            np.stack([unnamed, *(unnamed ^ others)]),
        )
        if (
            found.speakers.max() >= len(found.standings)
            or found.labels.max() >= label_count
            or level.max() > CONFIDENCE_LEVELS
            or (drop > level).any()
            or len(others) != PLACES
        ):
            raise ValueError("the shortlist has a peer, label or confidence out of range")
        return found


class Ranking:
    """All the claims that passed screening, ranked once for every client's shortlist."""

    def __init__(
        self,
        clients: Sequence[str],
        label_names: Sequence[str],
        labels: NDArray[np.signedinteger],
        levels: NDArray[np.signedinteger],
        screen: Screen,
    ):
        """Take arrays of [clients, texts]. Where a client said nothing, its label is `NOBODY`."""
        labels = np.where(levels > 0, labels, NOBODY)  # A confidence of 0 claims nothing.
        confidences = (levels / CONFIDENCE_LEVELS).astype(np.float32)
        found = screen(clients, label_names, labels.T, confidences.T)
        self._standings = {name: found[name] for name in clients}
        self._labels, self._levels, self._is_heard = labels, levels, labels != NOBODY
        for at, one in enumerate(self._standings.values()):
            muted = [label_names.index(label) for label in one["muted_labels"]]
            self._is_heard[at] &= (one["standing"] != "excluded") & ~np.isin(labels[at], muted)
        self._texts = np.arange(labels.shape[1])
        self._votes = np.zeros((len(label_names), len(self._texts)), np.int16)
        np.add.at(self._votes, (labels, self._texts), self._is_heard)

        # One more than the places, since a client's own claim takes none.
        order = np.argsort(np.where(self._is_heard, -levels, 1), axis=0, kind="stable")
        ranked = order[: PLACES + 1]
        self._ranked = np.full((PLACES + 1, len(self._texts)), NOBODY)
        self._ranked[: len(ranked)] = np.where(self._is_heard[ranked, self._texts], ranked, NOBODY)

    def shortlist(self, client: str) -> Shortlist:
        """Return what one of the clients is sent."""
        own, texts = list(self._standings).index(client), self._texts
        has_passed = np.cumsum(self._ranked[:PLACES] == own, axis=0) > 0
        speakers = np.where(has_passed, self._ranked[1:], self._ranked[:PLACES])
        is_filled = speakers != NOBODY

        named = np.vstack([speakers, np.full(len(texts), own)])
        labels = self._labels[named, texts]
        is_counted = (named != NOBODY) & self._is_heard[named, texts]
        known = ((labels[:, None] == labels) & is_counted).sum(axis=1)
        is_said = (named != NOBODY) & (labels != NOBODY)
        return Shortlist(
            {name: one for name, one in self._standings.items() if name != client},
            speakers - (speakers > own),
            labels[:PLACES] * is_filled,
            self._levels[speakers, texts] * is_filled,
            (self._votes[labels, texts] - known) * is_said,
        )
