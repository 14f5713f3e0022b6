"""FKT-KE's messages: a client's broadcast, and the relay's delivery of its peers' broadcasts."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

CONFIDENCE_LEVELS = 255


@dataclass(frozen=True)
class Exchange:
    """What the server and every client have to agree on."""

    rounds: int
    public_size: int
    label_count: int
    fingerprint: str
    """A digest of the public texts and the labels, both in order."""


@dataclass(frozen=True)
class Broadcast:
    """A client's label indices, and confidences in steps of 1/255. A stack has a row per client."""

    labels: NDArray[np.unsignedinteger]
    confidence_levels: NDArray[np.uint8]

    @classmethod
    def encode(
        cls, labels: NDArray[np.integer], confidences: NDArray[np.floating], label_count: int
    ) -> "Broadcast":
        """Pack a client's claims into as few bytes as hold them."""
        levels = np.rint(confidences * CONFIDENCE_LEVELS).astype(np.uint8)
        return cls(labels.astype(label_type(label_count)), levels)

    @classmethod
    def decode(
        cls, arrays: list[NDArray[Any]], shape: tuple[int, ...], label_count: int
    ) -> "Broadcast":
        """Unpack received arrays, or raise a ValueError that says what is wrong with them."""
        expected = [(label_type(label_count), shape), (np.dtype(np.uint8), shape)]
        found = [(array.dtype, array.shape) for array in arrays]
        if found != expected:
            raise ValueError(f"expected the arrays {_describe(expected)}, got {_describe(found)}")
        if (highest := arrays[0].max(initial=0)) >= label_count:
            raise ValueError(f"label {highest} is out of range for {label_count} labels")
        return cls(*arrays)

    @classmethod
    def stack(cls, broadcasts: "list[Broadcast]") -> "Broadcast":
        """Join several, since every array costs a request of its own between real nodes."""
        labels = np.stack([one.labels for one in broadcasts])
        return cls(labels, np.stack([one.confidence_levels for one in broadcasts]))

    def about(self, rows: range) -> "Broadcast":
        """Return the claims about some of the public texts."""
        return Broadcast(self.labels[rows], self.confidence_levels[rows])

    @property
    def arrays(self) -> list[NDArray[Any]]:
        """The arrays that travel."""
        return [self.labels, self.confidence_levels]

    @property
    def confidences(self) -> NDArray[np.float64]:
        """The confidences, in [0, 1]."""
        return self.confidence_levels / np.float64(CONFIDENCE_LEVELS)


def rows_of_round(number: int, rounds: int, public_size: int) -> range:
    """Return the public rows that a round covers. Rounds count from 1."""
    return range((number - 1) * public_size // rounds, number * public_size // rounds)


def label_type(label_count: int) -> np.dtype[np.unsignedinteger]:
    """Return the smallest type that holds every label's index."""
    return np.dtype(np.uint8 if label_count <= 256 else np.uint16)


@dataclass(frozen=True)
class Delivery:
    """One round's broadcasts, stacked in the order of `peers`."""

    number: int
    peers: list[str]
    broadcasts: Broadcast


def pack_deliveries(deliveries: Sequence[Delivery]) -> tuple[list[NDArray[Any]], str]:
    """Return the arrays that travel, and a manifest that says whose they are."""
    arrays = [array for delivery in deliveries for array in delivery.broadcasts.arrays]
    manifest = [[delivery.number, delivery.peers] for delivery in deliveries]
    return arrays, json.dumps(manifest, separators=(",", ":"))


def unpack_deliveries(
    arrays: list[NDArray[Any]], manifest: str, rounds: int, public_size: int, label_count: int
) -> list[Delivery]:
    """Undo `pack_deliveries`, or raise a ValueError that says what is wrong."""
    deliveries = []
    for at, (number, peers) in enumerate(json.loads(manifest)):
        if not 1 <= number <= rounds:
            raise ValueError(f"there is no round {number} among {rounds}")
        shape = (len(peers), len(rows_of_round(number, rounds, public_size)))
        stacked = Broadcast.decode(arrays[2 * at : 2 * at + 2], shape, label_count)
        deliveries.append(Delivery(number, [str(peer) for peer in peers], stacked))
    return deliveries


def _describe(arrays: Sequence[tuple[np.dtype[np.generic], tuple[int, ...]]]) -> str:
    return ", ".join(f"{dtype}{list(shape)}" for dtype, shape in arrays[:5]) or "none"
