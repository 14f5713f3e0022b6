"""What the relay sends a client: its peers' broadcasts of the rounds that it has not yet had."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from flwr.common import NDArrays

from strategies.broadcast import Broadcast, rows_of_round


@dataclass(frozen=True)
class Delivery:
    """One round's broadcasts, stacked in the order of `peers`."""

    number: int
    peers: list[str]
    broadcasts: Broadcast


def pack(deliveries: Sequence[Delivery]) -> tuple[NDArrays, str]:
    """Return the arrays that travel, and a manifest that says whose they are."""
    arrays = [array for delivery in deliveries for array in delivery.broadcasts.arrays]
    manifest = [[delivery.number, delivery.peers] for delivery in deliveries]
    return arrays, json.dumps(manifest, separators=(",", ":"))


def unpack(
    arrays: NDArrays, manifest: str, rounds: int, public_size: int, label_count: int
) -> list[Delivery]:
    """Undo `pack`, or raise a ValueError that says what is wrong."""
    deliveries = []
    for at, (number, peers) in enumerate(json.loads(manifest)):
        if not 1 <= number <= rounds:
            raise ValueError(f"there is no round {number} among {rounds}")
        shape = (len(peers), len(rows_of_round(number, rounds, public_size)))
        stacked = Broadcast.decode(arrays[2 * at : 2 * at + 2], shape, label_count)
        deliveries.append(Delivery(number, [str(peer) for peer in peers], stacked))
    return deliveries
