"""FKT-KE's messages: a client's broadcast, and the relay's delivery of its peers' broadcasts."""

import json
import lzma
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import numpy as np
from numpy.typing import NDArray

CONFIDENCE_LEVELS = 255
MOST_CENTRES = 100
"""Of one label in one broadcast. Under `epsilon` there is one for each release."""
PACKING: dict[str, Any] = {
    "format": lzma.FORMAT_RAW,
    "filters": [{"id": lzma.FILTER_LZMA2, "dict_size": 2**20, "lc": 2, "pb": 0}],
}

_MOST_UNPACKED_BYTES = 500_000_000


@dataclass(frozen=True)
class Broadcast:
    """A client's label indices, and its confidences in steps of 1/255."""

    labels: NDArray[np.unsignedinteger]
    confidence_levels: NDArray[np.uint8]
    on_probes: "Broadcast | None" = None
    """The claims on probes: a label for each centre, and confidences [centres, probes]."""

    @classmethod
    def encode(
        cls, labels: NDArray[np.integer], confidences: NDArray[np.floating], label_count: int
    ) -> "Broadcast":
        """Pack a client's claims into as few bytes as hold them."""
        levels = np.rint(confidences * CONFIDENCE_LEVELS).astype(np.uint8)
        return cls(labels.astype(label_type(label_count)), levels)

    @property
    def arrays(self) -> list[NDArray[Any]]:
        """The arrays that travel."""
        return [
            self.labels,
            self.confidence_levels,
            *(self.on_probes.arrays if self.on_probes else []),
        ]

    @property
    def confidences(self) -> NDArray[np.float64]:
        """The confidences, in [0, 1]."""
        return self.confidence_levels / np.float64(CONFIDENCE_LEVELS)

    def repeats(self, other: "Broadcast") -> bool:
        """Tell whether the two make the same claims."""
        pairs = zip(self.arrays, other.arrays, strict=False)
        return len(self.arrays) == len(other.arrays) and all(np.array_equal(*two) for two in pairs)


@dataclass(frozen=True)
class Exchange:
    """What the server and every client have to agree on."""

    rounds: int
    public_size: int
    label_count: int
    fingerprint: str
    """A digest of the public texts and the labels, both in order."""
    probe_count: int = 0
    probe_fingerprint: str = ""

    def rows(self, number: int) -> range:
        """Return the public rows that a round covers."""
        return rows_of_round(number, self.rounds, self.public_size)

    def labels(self, number: int) -> range:
        """Return the labels whose centres a round covers. So each round is decoded by itself."""
        return rows_of_round(number, self.rounds, self.label_count)

    def part(self, whole: Broadcast, number: int) -> Broadcast:
        """Return those of a client's claims that it sends in a round."""
        rows, probes = self.rows(number), whole.on_probes
        if probes:
            is_due = np.isin(probes.labels, self.labels(number))
            probes = Broadcast(probes.labels[is_due], probes.confidence_levels[is_due])
        return Broadcast(whole.labels[rows], whole.confidence_levels[rows], probes)

    def read(self, arrays: Sequence[NDArray[Any]], number: int) -> Broadcast:
        """Take a round's received arrays, or raise a ValueError that says what is wrong."""
        centres = arrays[2].size if self.probe_count and len(arrays) == 4 else None
        expected, found = self.layout(number, centres), [(a.dtype, a.shape) for a in arrays]
        if found != expected:
            raise ValueError(f"expected the arrays {_describe(expected)}, got {_describe(found)}")
        if (highest := max(labels.max(initial=0) for labels in arrays[::2])) >= self.label_count:
            raise ValueError(f"label {highest} is out of range for {self.label_count} labels")
        if centres is None:
            return Broadcast(arrays[0], arrays[1])
        if not np.isin(arrays[2], due := self.labels(number)).all():
            raise ValueError(f"round {number} is for the centres of the labels in {due}")
        if np.bincount(arrays[2]).max(initial=0) > MOST_CENTRES:
            raise ValueError(f"a label has over {MOST_CENTRES} centres")
        return Broadcast(arrays[0], arrays[1], Broadcast(arrays[2], arrays[3]))

    def layout(
        self, number: int, centres: int | None
    ) -> list[tuple[np.dtype[Any], tuple[int, ...]]]:
        """Return the type and shape of each array in a round's broadcast of so many centres."""
        labels, levels = label_type(self.label_count), np.dtype(np.uint8)
        texts = (len(self.rows(number)),)
        on_probes = (
            [] if centres is None else [(labels, (centres,)), (levels, (centres, self.probe_count))]
        )
        return [(labels, texts), (levels, texts), *on_probes]


def rows_of_round(number: int, rounds: int, public_size: int) -> range:
    """Return the public rows that a round covers. Rounds count from 1."""
    return range((number - 1) * public_size // rounds, number * public_size // rounds)


def label_type(label_count: int) -> np.dtype[np.unsignedinteger]:
    """Return the smallest type that holds every label's index."""
    return np.dtype(np.uint8 if label_count <= 256 else np.uint16)


@dataclass(frozen=True)
class Delivery:
    """One round's broadcasts, by peer."""

    number: int
    broadcasts: Mapping[str, Broadcast]


def pack_deliveries(deliveries: Sequence[Delivery]) -> tuple[list[NDArray[Any]], str]:
    """Return one compressed array, and a manifest that says whose claims it holds.

    Every array costs a request of its own between real nodes. Confidences in public texts are
    sorted by label, since those of one label are alike.
    """
    content = b"".join(
        array.tobytes()
        for delivery in deliveries
        for one in delivery.broadcasts.values()
        for array in (
            one.labels,
            one.confidence_levels[one.labels.argsort(kind="stable")],
            *one.arrays[2:],
        )
    )
    manifest = [
        [delivery.number, {peer: _centres(one) for peer, one in delivery.broadcasts.items()}]
        for delivery in deliveries
    ]
    arrays = [np.frombuffer(lzma.compress(content, **PACKING), np.uint8)] if deliveries else []
    return arrays, json.dumps(manifest, separators=(",", ":"))


def unpack_deliveries(
    arrays: list[NDArray[Any]], manifest: str, exchange: Exchange
) -> list[Delivery]:
    """Undo `pack_deliveries`, or raise a ValueError that says what is wrong."""
    try:
        packed = b"".join(array.tobytes() for array in arrays)
        content = BytesIO(lzma.LZMADecompressor(**PACKING).decompress(packed, _MOST_UNPACKED_BYTES))
    except lzma.LZMAError as error:
        raise ValueError(f"the delivery is damaged: {error}") from error

    def next_broadcast(number: int, centres: int | None) -> Broadcast:
        parts = [
            np.frombuffer(content.read(kind.itemsize * math.prod(shape)), kind).reshape(shape)
            for kind, shape in exchange.layout(number, centres)
        ]
        parts[1] = parts[1][parts[0].argsort(kind="stable").argsort()]
        return exchange.read(parts, number)

    deliveries = []
    for number, peers in json.loads(manifest):
        if not 1 <= number <= exchange.rounds:
            raise ValueError(f"there is no round {number} among {exchange.rounds}")
        broadcasts = {peer: next_broadcast(number, centres) for peer, centres in peers.items()}
        deliveries.append(Delivery(number, broadcasts))
    if content.read(1):
        raise ValueError("the delivery is longer than its manifest says")
    return deliveries


def peers_in(manifest: str) -> set[str]:
    """Return whose claims a manifest announces."""
    return {peer for _, peers in json.loads(manifest) for peer in peers}


def _centres(broadcast: Broadcast) -> int | None:
    return len(broadcast.on_probes.labels) if broadcast.on_probes else None


def _describe(arrays: Sequence[tuple[np.dtype[np.generic], tuple[int, ...]]]) -> str:
    return ", ".join(f"{dtype}{list(shape)}" for dtype, shape in arrays[:5]) or "none"
