"""`fktke delete`."""

from typing import Annotated

import typer

from fktke_flwr.cli.options import Client


def delete(
    client: Client,
    trace: Annotated[str, typer.Option(metavar="ID", help="Give an id from `fktke traces`.")],
) -> None:
    """Delete one trace from a client's memory."""
    from fktke_flwr.memory import operations
    from fktke_flwr.memory.store import MemoryStore

    operations.delete_trace(MemoryStore(client), trace)
    print(f"Deleted trace {trace}.")
