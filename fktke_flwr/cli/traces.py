"""`fktke traces`."""

from typing import Annotated

import typer

from fktke_flwr.cli.options import Client
from fktke_flwr.cli.output import Format, FormatOption, print_rows


def traces(
    client: Client,
    search: Annotated[
        str, typer.Option(metavar="WORDS", help="List only texts that hold all these words.")
    ] = "",
    label: Annotated[str | None, typer.Option(metavar="NAME", help="Filter by label.")] = None,
    peer: Annotated[str | None, typer.Option(metavar="NAME", help="Filter by peer.")] = None,
    form: FormatOption = Format.CSV,
) -> None:
    """List or search the traces in a client's memory."""
    from dataclasses import fields

    from fktke_flwr.memory.store import MemoryStore
    from fktke_flwr.memory.traces import Trace
    from fktke_flwr.models.own_names import OwnNames
    from fktke_flwr.predictors.naming import Naming

    fitted = MemoryStore(client).read_fitted()
    found = Naming(fitted.memory.labels, OwnNames.read(client)).traces(fitted, search, label, peer)
    print_rows([field.name for field in fields(Trace)], map(vars, found), form)
