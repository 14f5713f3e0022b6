"""`fktke audit`."""

from pathlib import Path
from typing import Annotated

import typer

from fktke_flwr.cli.options import Assignments, Strategy, read_settings
from fktke_flwr.cli.output import print_table
from fktke_flwr.cli.progress import stopwatch


def audit(
    folder: Annotated[
        Path, typer.Argument(metavar="FED|SITE", help="A federation's folder, or a site's.")
    ],
    client: Annotated[str | None, typer.Option(metavar="NAME", help="Only this client.")] = None,
    strategy: Strategy = None,
    assignments: Assignments = None,
) -> None:
    """Show how well a peer could tell which texts a client has.

    It attacks trial broadcasts. Nothing is sent, and no privacy budget is spent.
    """
    settings = read_settings(assignments, strategy=strategy)

    from fktke_flwr.evaluation.membership import leak_table
    from fktke_flwr.runtime import auditing

    print_table(leak_table(auditing.audit(folder, client, settings, stopwatch())))
