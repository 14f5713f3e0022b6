"""`fktke vouch`."""

from typing import Annotated

import typer

from fktke_flwr.cli.options import Client


def vouch(
    client: Client,
    peer: Annotated[str, typer.Option(metavar="NAME", help="The peer to trust.")],
    withdraw: Annotated[bool, typer.Option("--withdraw", help="Screen the peer again.")] = False,
) -> None:
    """Hear a peer whatever screening finds, in later runs too."""
    from fktke_flwr.memory.store import MemoryStore

    MemoryStore(client).vouch(peer, trusted=not withdraw)
    print(f"No longer vouching for {peer}." if withdraw else f"Vouched for {peer}.")
