"""`fktke coordinator`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fktke_flwr.assignments import read_settings
from fktke_flwr.cli.options import Assignments, RunFolder, TextColumn
from fktke_flwr.cli.progress import remark, running, serving

if TYPE_CHECKING:
    from fktke_flwr.deployment.coordinator import Coordinator

app = typer.Typer(no_args_is_help=True, help="Host a federation of real sites.")

_Folder = Annotated[Path, typer.Argument(metavar="COORD", help="Name the coordinator's folder.")]
_Name = Annotated[str, typer.Argument(metavar="NAME", help="Give the site's name.")]


@app.command()
def init(
    folder: _Folder,
    labels: Annotated[Path, typer.Option(metavar="FILE", help="This file has one label a line.")],
    address: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT", help="Sites will dial this. Without it they exchange files."
        ),
    ] = None,
    public: Annotated[
        str | None, typer.Option(metavar="TABLE", help="All sites label these texts too.")
    ] = None,
    text_column: TextColumn = "text",
    assignments: Assignments = None,
    control_port: Annotated[
        int, typer.Option(metavar="PORT", help="Run Flower's SuperLink on this loopback port.")
    ] = 9092,
    no_epsilon: Annotated[
        bool, typer.Option("--no-epsilon", help="Give broadcasts no differential privacy.")
    ] = False,
    no_authentication: Annotated[
        bool, typer.Option("--no-authentication", help="Let anyone connect under any name.")
    ] = False,
    no_tls: Annotated[
        bool, typer.Option("--no-tls", help="Encrypt nothing. This needs --no-authentication.")
    ] = False,
) -> None:
    """Create a federation: its certificate authority, labels, settings and any public set."""
    from fktke_flwr.deployment.coordinator import Coordinator
    from fktke_flwr.settings import (
        DEPLOYED_EPSILON,
        DeployedSettings,
        Settings,
        default_models,
        parse,
    )

    given = read_settings(assignments, epsilon="off" if no_epsilon else None)
    language = parse(Settings, {"language": given.pop("language", "english")}).language
    defaults = {"epsilon": DEPLOYED_EPSILON, **default_models(language, "encoder")}
    settings = parse(DeployedSettings, defaults | given)
    values = {
        "address": address,
        "control_port": control_port,
        "tls": not no_tls,
        "authentication": not no_authentication,
        "settings": settings,
        **_pinned(settings.encoder),
    }
    _invite(Coordinator.create(folder, values, public, text_column, labels))


@app.command()
def invite(
    folder: _Folder,
    rename: Annotated[
        list[str] | None,
        typer.Option(metavar="OLD=NEW", help="Rename a label. A NEW that exists merges the two."),
    ] = None,
) -> None:
    """Write the invitation anew, after a change of address, settings, public set or labels."""
    _invite(_open(folder), rename or ())


@app.command()
def roster(
    folder: _Folder,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Write the signed roster here.")],
) -> None:
    """Write the keys of all registered sites into one signed file, for `site trust --roster`."""
    from fktke_flwr.deployment import keys

    written = _open(folder).write_roster(out)
    print(f"Send {out} to each site. It lists {', '.join(written.partners)}.")
    print(f"The coordinator's fingerprint is {keys.fingerprint(written.signer)}.")


@app.command()
def start(folder: _Folder) -> None:
    """Run Flower's SuperLink behind nginx, until interrupted."""
    from fktke_flwr.deployment.coordinator_service import serve_link

    coordinator = _open(folder)
    if not coordinator.config.authentication:
        remark("warning: without authentication, anyone who reaches the port can join")
    with serving() as progress:
        serve_link(coordinator, progress)


@app.command()
def register(
    folder: _Folder,
    name: _Name,
    key: Annotated[
        Path | None, typer.Argument(metavar="KEY", help="Name the site.pub that the site sent.")
    ] = None,
) -> None:
    """Admit a site by its public key."""
    from fktke_flwr.deployment import control, keys

    control.register(_open(folder), name, key)
    remark(f"Registered {name}.")
    if key:
        fingerprint = keys.fingerprint(keys.read_public_key(key))
        remark(f"Compare the key's fingerprint with the site's: {fingerprint}")


@app.command()
def revoke(folder: _Folder, name: _Name) -> None:
    """Shut a site out. The site's key cannot be used again."""
    from fktke_flwr.deployment import control

    control.revoke(_open(folder), name)
    remark(f"Revoked {name}. The other sites hear it until they take a new roster, or forget it.")


@app.command()
def status(folder: _Folder) -> None:
    """List the sites, and whether each is connected."""
    from fktke_flwr.deployment import control

    print("\n".join(control.describe_sites(_open(folder))) or "No site is registered.")


@app.command()
def run(
    folder: _Folder,
    out: RunFolder,
    assignments: Assignments = None,
    send_public_set: Annotated[
        bool,
        typer.Option(
            "--send-public-set",
            help="Send the public set to sites whose invitation has another one.",
        ),
    ] = False,
) -> None:
    """Run the federation across the sites.

    The same command finishes a run for the sites that were left out of it.
    """
    import rich

    from fktke_flwr.deployment import control
    from fktke_flwr.evaluation.results import results_table
    from fktke_flwr.simulation import launcher

    changes = read_settings(assignments)
    with running() as progress:
        results = control.run_deployed(
            _open(folder), out, changes, send_public_set=send_public_set, progress=progress
        )
    rich.print(results_table(results))
    if any(scores["accuracy_after"] is None for scores in results["clients"].values()):
        remark("Only shared scores are shown. Each site has its own in store/current/scores.json.")
    if left_out := ", ".join(results["left_out"]):
        remark(
            f"Left out: {left_out}. Once those sites are back, the same command catches them up."
        )
    print(f"Report: {launcher.report(out)}")


def _pinned(encoder: str) -> dict[str, object]:
    """Return the settings by which every site can tell that it has this very encoder."""
    from fktke_flwr.errors import FktkeError
    from fktke_flwr.models.checkpoints import find_checkpoint
    from fktke_flwr.models.checks.samples import sample_of

    try:
        checkpoint = find_checkpoint(encoder)
        return {
            "fixed_encoder": checkpoint.revision and f"{checkpoint.source}@{checkpoint.revision}",
            "encoder_samples": {encoder: sample_of(checkpoint)},
        }
    except FktkeError as error:
        remark(f"warning: the invitation fixes no commit of the encoder: {error}")
        return {}


def _open(folder: Path) -> "Coordinator":
    from fktke_flwr.deployment.coordinator import Coordinator

    return Coordinator.open(folder)


def _invite(coordinator: "Coordinator", renames: Sequence[str] = ()) -> None:
    from fktke_flwr.deployment.invitation import INVITATION_FILE

    invitation = coordinator.invite(renames)
    for change in invitation.label_changes():
        print(change)
    print(invitation.privacy)
    checksum = invitation.checksum
    print(f"Send {coordinator.folder / INVITATION_FILE} to each site.\nIts checksum is {checksum}.")
