"""`fktke site`."""

from pathlib import Path
from typing import Annotated

import typer

from fktke_flwr.cli.options import Assignments, read_settings
from fktke_flwr.cli.progress import remark, serving, stopwatch

app = typer.Typer(no_args_is_help=True, help="Take part in a coordinator's federation.")

_Folder = Annotated[Path, typer.Argument(metavar="SITE", help="The site's folder.")]


@app.command()
def init(
    folder: _Folder,
    invitation: Annotated[
        Path, typer.Option(metavar="FILE", help="Name the coordinator's invitation.json.")
    ],
    name: Annotated[str, typer.Option("--name", metavar="NAME", help="Peers will see this name.")],
    data: Annotated[
        str | None, typer.Option(metavar="TABLE", help="Train on these labelled texts.")
    ] = None,
    test: Annotated[str | None, typer.Option(metavar="TABLE", help="Score on this table.")] = None,
    settings: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Start from a client's TOML file, with its own labels."),
    ] = None,
    assignments: Assignments = None,
) -> None:
    """Check the site's files, and make the site's configuration and key."""
    from fktke_flwr.deployment.protocol import Invitation
    from fktke_flwr.deployment.site_folder import PUBLIC_KEY_FILE, SiteFolder

    invited = Invitation.read(invitation)
    values = read_settings(assignments, name=name, data=data, test=test)
    in_file = SiteFolder.values_in(settings) if settings else {}
    site, warnings = SiteFolder.create(folder, invited, in_file | values)
    for warning in warnings:
        remark(f"warning: {warning}")
    if not invited.authentication:
        lacks = "authentication" if invited.authority else "TLS and no authentication"
        remark(f"warning: this federation has no {lacks}")
    print(f"The invitation's checksum is {invited.checksum}. Compare it with the coordinator's.")
    print(invited.privacy)
    print(f"The site will dial {invited.address} and load {site.config.encoder}.")
    key = f" and {site.folder / PUBLIC_KEY_FILE}" if invited.authentication else ""
    print(f"Send the name {name}{key} to the coordinator.")


@app.command()
def prepare(folder: _Folder) -> None:
    """Train the task model and the editor now, so that a run need not wait for them."""
    from fktke_flwr.deployment.site_folder import SiteFolder

    site = SiteFolder.open(folder)

    from fktke_flwr.deployment.site_store import prepare_site

    prepare_site(site, stopwatch())
    remark(f"{site.config.name} is prepared.")


@app.command()
def start(folder: _Folder) -> None:
    """Run the site's SuperNode, until interrupted."""
    from fktke_flwr.deployment.site_folder import SiteFolder
    from fktke_flwr.deployment.site_service import serve_node

    site = SiteFolder.open(folder)
    with serving() as progress:
        serve_node(site, progress)
