"""`fktke vouch`."""

from typing import Annotated

import typer

from fktke_flwr.cli.options import Client
from fktke_flwr.cli.progress import remark


def vouch(
    client: Client,
    peer: Annotated[str, typer.Option(metavar="NAME", help="Trust this peer.")],
    withdraw: Annotated[bool, typer.Option("--withdraw", help="Screen the peer again.")] = False,
) -> None:
    """Hear a peer whatever screening finds, in later runs too."""
    from fktke_flwr.memory import operations
    from fktke_flwr.memory.store import MemoryStore

    store = MemoryStore(client)
    operations.vouch(store, peer, trusted=not withdraw)
    print(f"No longer vouching for {peer}." if withdraw else f"Vouched for {peer}.")
    found = store.read().heard.relay_standings.get(peer)
    if found and found["reason"] and not withdraw:
        remark("The relay held back claims of this peer. A run with --continue-from gets them.")
