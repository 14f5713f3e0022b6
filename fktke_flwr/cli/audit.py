"""`fktke audit`."""

from pathlib import Path
from typing import Annotated

import typer

from fktke_flwr.assignments import read_settings
from fktke_flwr.cli.options import Assignments, Strategy
from fktke_flwr.cli.output import print_table
from fktke_flwr.cli.progress import stopwatch


def audit(
    folder: Annotated[
        Path, typer.Argument(metavar="FED|SITE", help="Name a federation's or a site's folder.")
    ],
    client: Annotated[
        str | None, typer.Option(metavar="NAME", help="Audit only this client.")
    ] = None,
    strategy: Strategy = None,
    assignments: Assignments = None,
) -> None:
    """Show how well a peer could tell which texts a client has.

    The audit attacks trial broadcasts. Nothing is sent, and no privacy budget is spent.
    """
    settings = read_settings(assignments, strategy=strategy)

    from fktke_flwr.deployment.site_folder import CONFIG_FILE, SiteFolder
    from fktke_flwr.deployment.site_store import audited_context
    from fktke_flwr.simulation.audit import audit, federation_contexts, findings_table

    if (folder / CONFIG_FILE).exists():
        contexts = [audited_context(SiteFolder.open(folder), settings, stopwatch())]
    else:
        contexts = federation_contexts(folder, settings, stopwatch())
    print_table(findings_table(audit(contexts, client)))
