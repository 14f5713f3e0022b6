"""`fktke site`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fktke_flwr.assignments import read_settings
from fktke_flwr.cli.options import Assignments
from fktke_flwr.cli.output import Format, FormatOption, print_rows
from fktke_flwr.cli.progress import remark, serving, stopwatch

if TYPE_CHECKING:
    from fktke_flwr.deployment.file_exchange import FileExchange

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
    from fktke_flwr.deployment import keys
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
    if not invited.address:
        public_key = site.folder / PUBLIC_KEY_FILE
        print(f"The site will load {site.config.encoder}, and exchange files with its peers.")
        print(f"Send them {public_key}, whose fingerprint is {keys.fingerprint(public_key)}.")
        return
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


@app.command()
def broadcast(
    folder: _Folder,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Write the signed broadcast here.")],
) -> None:
    """Write the site's broadcast as one signed file, to send to its peers by any means."""
    _exchange(folder).broadcast(out)
    remark(f"Wrote {out}. `fktke site show` prints all that is in it.")


@app.command()
def show(
    folder: _Folder,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Name a broadcast.")],
    form: FormatOption = Format.CSV,
) -> None:
    """Print every claim in a broadcast of this site's, or of a trusted peer's."""
    exchange, columns = _exchange(folder), ("text", "label", "confidence")
    read = exchange.read(file)
    remark(f"{read.site} signed this at {read.time}, for the invitation {read.invitation}.")
    print_rows(
        columns, (dict(zip(columns, row, strict=True)) for row in exchange.claims(read)), form
    )


@app.command()
def trust(
    folder: _Folder,
    name: Annotated[str, typer.Argument(metavar="NAME", help="Give the peer's name.")],
    key: Annotated[Path, typer.Argument(metavar="PUBLIC_KEY_FILE", help="Name its site.pub.")],
) -> None:
    """Accept the files that a peer signs with this key."""
    from fktke_flwr.deployment.site_folder import SiteFolder

    fingerprint = SiteFolder.open(folder).trust(name, key)
    print(f"{name} is trusted. Compare the key's fingerprint with the peer's: {fingerprint}")


@app.command()
def receive(
    folder: _Folder,
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Name peers' broadcasts.")],
) -> None:
    """Build the site's classifier from its peers' files, which may come in any order."""
    peers = _exchange(folder).receive(files)
    print(f"Took in {', '.join(peers)}." if peers else "Nothing was new.")


def _exchange(folder: Path) -> "FileExchange":
    from fktke_flwr.deployment.file_exchange import FileExchange
    from fktke_flwr.deployment.site_folder import SiteFolder

    return FileExchange(SiteFolder.open(folder), stopwatch())
