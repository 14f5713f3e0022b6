"""`fktke correct`."""

from typing import Annotated

import typer

from fktke_flwr.cli.options import Client


def correct(
    client: Client,
    text: Annotated[str, typer.Option("--text", metavar="TEXT", help="Give the misfiled text.")],
    label: Annotated[str, typer.Option("--label", metavar="LABEL", help="Give the right label.")],
) -> None:
    """Give a text its right label, whatever the peers say."""
    from fktke_flwr.predictor import load

    trace = load(client).correct(text, label)
    print(f"Stored the correction as trace {trace.id}.")
