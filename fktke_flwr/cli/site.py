"""`fktke site`."""

import json
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from fktke_flwr.assignments import read_settings
from fktke_flwr.cli.options import Assignments
from fktke_flwr.cli.output import Format, FormatOption, print_rows
from fktke_flwr.cli.progress import remark, serving, stopwatch
from fktke_flwr.errors import FktkeError

if TYPE_CHECKING:
    from fktke_flwr.deployment.file_exchange import FileExchange
    from fktke_flwr.deployment.site_folder import SiteFolder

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
    from fktke_flwr.deployment.invitation import Invitation
    from fktke_flwr.deployment.partners import PUBLIC_KEY_FILE
    from fktke_flwr.deployment.site_folder import SiteFolder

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
        fingerprint = keys.fingerprint(keys.read_public_key(public_key))
        print(f"Send the coordinator {public_key}, whose fingerprint is {fingerprint}.")
        return
    print(f"The site will dial {invited.address} and load {site.config.encoder}.")
    key = f" and {site.folder / PUBLIC_KEY_FILE}" if invited.authentication else ""
    print(f"Send the name {name}{key} to the coordinator.")


@app.command()
def accept(
    folder: _Folder,
    invitation: Annotated[
        Path, typer.Argument(metavar="INVITATION", help="Name the new invitation.json.")
    ],
    yes: Annotated[
        bool, typer.Option("--yes", help="Agree to looser terms without being asked.")
    ] = False,
) -> None:
    """Take a new invitation, and print what it changes. Looser terms need consent."""
    from fktke_flwr.deployment.agreement import Agreement
    from fktke_flwr.deployment.invitation import Invitation

    site, new = _open(folder), Invitation.read(invitation)
    held = site.invitation()
    agreed, invited = site.agreement(held), Agreement.of(new)
    if held.checksum not in new.editions:
        print("This invitation does not follow the site's: it is older, or of another federation.")
    for line in [
        *new.label_changes(held.public_set.labels),
        *agreed.differences(invited),
        new.privacy,
    ]:
        print(line)
    print(f"Its checksum is {new.checksum}. Compare it with the coordinator's.")
    for warning in site.check(new):
        remark(f"warning: {warning}")
    if agreed.looser_in(invited) and not yes:
        with suppress(typer.Abort):
            yes = typer.confirm("These terms are looser than the site's. Agree to them?")
        if not yes:
            raise FktkeError("the site keeps its terms; --yes agrees to the looser ones")
    site.accept(new)
    remark(f"{site.config.name} has the new invitation.")


@app.command()
def prepare(folder: _Folder) -> None:
    """Train now, so that a run need not wait, and bring the classifier up to date."""
    site = _open(folder)

    from fktke_flwr.deployment.site_classifier import SiteClassifier

    with SiteClassifier.opened(site, stopwatch()) as classifier:
        classifier.participant.check_coverage()
        classifier.refresh()
    remark(f"{site.config.name} is prepared.")


@app.command()
def start(folder: _Folder) -> None:
    """Run the site's SuperNode, until interrupted."""
    from fktke_flwr.deployment.site_service import serve_node

    site = _open(folder)
    with serving() as progress:
        serve_node(site, progress)


@app.command()
def broadcast(
    folder: _Folder,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the signed broadcast here.")
    ] = None,
    release: Annotated[
        bool,
        typer.Option(
            "--release", help="Add the records that wait. Runs carry them too from now on."
        ),
    ] = False,
) -> None:
    """Write the site's broadcast as one signed file, to send to its peers by any means."""
    if not (out or release):
        raise FktkeError("name a file with --out; only --release can do without one")
    _exchange(folder).broadcast(out, release=release)
    remark(f"Wrote {out}. `fktke site show` prints all that is in it." if out else "Released.")


@app.command()
def show(
    folder: _Folder,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Name a broadcast.")],
    form: FormatOption = Format.CSV,
) -> None:
    """Print every claim in a broadcast of this site's, or of a trusted peer's."""
    from fktke_flwr.deployment.peer_files import FileReader

    site, columns = _open(folder), ("text", "label", "confidence")
    reader = FileReader(site, site.invitation())
    read = reader.read(file)
    signed = read.file
    remark(f"{signed.site} signed this at {signed.time}, for the invitation {signed.invitation}.")
    print_rows(columns, (dict(zip(columns, row, strict=True)) for row in reader.claims(read)), form)


@app.command()
def trust(
    folder: _Folder,
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="Give the peer's name.")
    ] = None,
    key: Annotated[
        Path | None, typer.Argument(metavar="[PUBLIC_KEY_FILE]", help="Name its site.pub.")
    ] = None,
    roster: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Trust all partners on the coordinator's roster."),
    ] = None,
) -> None:
    """Accept the files of one peer, or of all partners on a roster."""
    site = _open(folder)
    if roster and not name:
        removed = site.partners.removed
        print("\n".join(site.partners.take_roster(roster, site.invitation())))
        if site.partners.removed != removed and (site.store / "current").exists():
            prepare(folder)
    elif name and key and not roster:
        fingerprint = site.partners.trust(name, key)
        print(f"{name} is trusted. Compare the key's fingerprint with the peer's: {fingerprint}")
    else:
        raise FktkeError("give a peer's name and its site.pub, or else --roster")


@app.command()
def receive(
    folder: _Folder,
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", help="Name peers' broadcasts, or folders of them."),
    ],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would change, and change nothing.")
    ] = False,
) -> None:
    """Build the site's classifier from its peers' files, which may come in any order."""
    peers, comparison = _exchange(folder).receive(files, dry_run=dry_run)
    print(
        f"{'Would take' if dry_run else 'Took'} in {', '.join(peers)}."
        if peers
        else "No file was new."
    )
    if comparison:
        print("\n".join(comparison.lines()))
        if comparison.accuracy.after < comparison.accuracy.before and not dry_run:
            print(f"`fktke site rollback {folder}` returns to the earlier files.")


@app.command()
def rollback(folder: _Folder) -> None:
    """Return to what the peers had said before the latest receipt or run. Corrections stay."""
    from fktke_flwr.deployment.site_classifier import SiteClassifier

    with SiteClassifier.opened(_open(folder), stopwatch()) as classifier:
        peers = classifier.rollback()
    what = f"the files of {', '.join(peers)}, until newer ones come" if peers else "the latest run"
    print(f"Rolled back {what}.")


@app.command()
def status(
    folder: _Folder,
    form: Annotated[
        Literal["text", "json"], typer.Option("--format", help="Choose the output's format.")
    ] = "text",
) -> None:
    """Show the site's terms, what it has spent, which records wait, and whom it hears."""
    from fktke_flwr.deployment.site_status import SiteStatus

    found = SiteStatus.of(_open(folder))
    print(json.dumps(asdict(found), indent=2) if form == "json" else "\n".join(found.lines()))


@app.command()
def restore(
    folder: _Folder,
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="Name the site's own latest broadcast.")
    ] = None,
) -> None:
    """After copying a backup back, make sure that no record is released twice."""
    from fktke_flwr.deployment import restoring

    print(restoring.restore(_open(folder), file, stopwatch()))


def _open(folder: Path) -> "SiteFolder":
    from fktke_flwr.deployment.site_folder import SiteFolder

    return SiteFolder.open(folder)


def _exchange(folder: Path) -> "FileExchange":
    from fktke_flwr.deployment.file_exchange import FileExchange

    return FileExchange(_open(folder), stopwatch())
