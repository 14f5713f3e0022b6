"""`fktke forget`."""

from typing import Annotated

import typer

from fktke_flwr.cli.options import Client


def forget(
    client: Client,
    peer: Annotated[str, typer.Option(metavar="NAME", help="The peer to forget.")],
) -> None:
    """Take back all that a peer contributed.

    Runs that continue from this memory ignore the peer too.
    """
    from fktke_flwr.memory.store import MemoryStore

    MemoryStore(client).forget(peer)
    print(f"Forgot {peer}.")
