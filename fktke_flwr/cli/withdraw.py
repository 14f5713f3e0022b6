"""`fktke withdraw`."""

from pathlib import Path
from typing import Annotated

import typer

from fktke_flwr.cli.options import TextColumn
from fktke_flwr.errors import FktkeError, counted


def withdraw(
    folder: Annotated[
        Path,
        typer.Argument(metavar="FOLDER", help="This is a client, a run, a comparison or a site."),
    ],
    text: Annotated[
        list[str] | None, typer.Option("--text", metavar="TEXT", help="Erase this public text.")
    ] = None,
    table: Annotated[
        str | None, typer.Option("--from", metavar="TABLE", help="Erase every text of this table.")
    ] = None,
    all_but: Annotated[
        str | None,
        typer.Option(
            metavar="TABLE",
            help="Erase every text that this table, or this invitation.json, lacks.",
        ),
    ] = None,
    text_column: TextColumn = "text",
) -> None:
    """Erase public texts, with their embeddings and claims, from every memory in a folder.

    No later run brings them back into these memories. Take them out of the public set too.
    """
    from fktke_flwr.data.examples import read_examples
    from fktke_flwr.deployment.invitation import Invitation
    from fktke_flwr.deployment.site_folder import CONFIG_FILE, SiteFolder
    from fktke_flwr.runs import withdrawal

    if bool(text or table) == bool(all_but):
        raise FktkeError("name the texts to erase with --text or --from, or else use --all-but")
    texts = list(text or [])
    if all_but and all_but.endswith(".json") and b'"public_set"' in Path(all_but).read_bytes():
        texts = Invitation.read(Path(all_but)).public_set.texts
    elif source := table or all_but:
        texts += read_examples(source, text_column, None).texts
    site = SiteFolder.open(folder) if (folder / CONFIG_FILE).exists() else None
    erased, memories = withdrawal.withdraw(
        site.store if site else folder, texts, all_but=bool(all_but)
    )
    if site and erased:
        site.received_public_set.unlink(missing_ok=True)  # A run that needs it sends it again.
    if not (erased or all_but):
        raise FktkeError(f"no memory in {folder} holds such a text; `fktke traces` lists theirs")
    print(f"Erased {counted(erased, 'text')}. Memories changed: {memories}.")
