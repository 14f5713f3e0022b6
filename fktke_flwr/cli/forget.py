"""`fktke forget`."""

from typing import Annotated

import typer

from fktke_flwr.cli.options import Client
from fktke_flwr.errors import name_some


def forget(
    client: Client,
    peer: Annotated[str, typer.Option(metavar="NAME", help="Forget this peer.")],
    no_block: Annotated[
        bool, typer.Option("--no-block", help="Hear the peer again in later runs.")
    ] = False,
) -> None:
    """Take back all that a peer contributed.

    Runs that continue from this memory ignore the peer too.
    """
    from fktke_flwr.memory import operations
    from fktke_flwr.memory.store import MemoryStore

    untaught = operations.forget(MemoryStore(client), peer, block=not no_block)
    later = "hears that peer again" if no_block else "ignores that peer"
    print(f"Forgot {peer}. A run that continues from this memory {later}.")
    if untaught:
        print(f"Nobody else teaches {name_some(untaught, len(untaught))}.")
