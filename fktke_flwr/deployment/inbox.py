"""What has come to a site: every peer's files, and which of them count."""

import hashlib
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from pydantic import AwareDatetime, PrivateAttr

from fktke_flwr.deployment.broadcast_file import Verified
from fktke_flwr.deployment.protocol import (
    VERSION_WITH_PROBES,
    Document,
    SiteName,
    Terms,
    VersionWithProbes,
)
from fktke_flwr.files import private_folder, write_atomically, write_json
from fktke_flwr.memory.store import RECEIVED
from fktke_flwr.settings import Strict

_FILE = "received.json"


class Kept(Strict):
    """A peer's file. `forget` deletes the file, and this note still keeps older ones out."""

    peer: SiteName
    name: str
    order: tuple[int, float]
    time: AwareDatetime
    step: int
    """The receipt that brought it, counted from 1."""
    is_rolled_back: bool = False


class Run(Strict):
    """The latest run over a connection that changed the classifier."""

    id: str
    invitation: str
    terms: Terms


class _Latest(Strict):
    time: AwareDatetime
    taken_in_by: str = ""


class Inbox(Document):
    """received.json. A file is noted before the classifier has it, so a kill loses nothing."""

    version: VersionWithProbes = VERSION_WITH_PROBES
    files: list[Kept] = []
    peers: dict[SiteName, _Latest] = {}
    """When each peer was last heard whose word is only in the memory: in a run, or in version 1."""
    step: int = 0
    """The latest receipt that has not been rolled back."""
    run: Run | None = None
    last_sent: int = 0
    """The number of the site's own latest file."""
    built_from: str = ""
    """A digest of all that the classifier in use follows from."""
    _store: Path = PrivateAttr()

    @classmethod
    def of(cls, store: Path) -> Self:
        """Read a site's inbox."""
        path = store / _FILE
        inbox = cls.from_json(path.read_bytes(), path) if path.exists() else cls()
        inbox._store = store
        return inbox

    @property
    def newest(self) -> dict[str, Kept]:
        """Each peer's newest file that was neither rolled back nor forgotten."""
        counting = [one for one in self.files if not one.is_rolled_back and self.path(one).exists()]
        return {one.peer: one for one in sorted(counting, key=lambda one: (one.peer, one.order))}

    def heard_at(self, peer: str) -> datetime | None:
        """Return when the peer said what the site holds of it."""
        latest = self.newest.get(peer) or self.peers.get(peer)
        return latest.time if latest else None

    def path(self, kept: Kept) -> Path:
        """Return where a file is kept."""
        return self._store / RECEIVED / kept.peer / kept.name

    def objection(self, new: Verified, beside: Verified | None) -> str:
        """Say why a file would change nothing, if it would not. One may be taken `beside` it."""
        peer, order, latest = new.file.site, new.file.order, self.peers.get(new.file.site)
        known = [one for one in self.files if one.peer == peer]
        is_before_the_memory = latest and new.file.version == 1 and new.file.time < latest.time
        orders = [one.order for one in known] + ([beside.file.order] if beside else [])
        if is_before_the_memory or order < max(orders, default=order):
            return f"is older than another file of {peer}"
        if any(one.order == order and one.is_rolled_back for one in known):
            return "was rolled back"
        is_held = any(one.order == order and self.path(one).exists() for one in known)
        return f"repeats a file of {peer}" if beside or is_held else ""

    def keeping(self, files: Sequence[Verified]) -> Self:
        """Keep files as one more receipt."""
        kept = {(one.peer, one.order): one for one in self.files}
        for whole, file, _, _ in files:
            name = f"{hashlib.sha256(whole).hexdigest()[:16]}.fktke"
            new = Kept(
                peer=file.site, name=name, order=file.order, time=file.time, step=self.step + 1
            )
            write_atomically(private_folder(self.path(new).parent) / name, whole)
            kept[file.site, file.order] = new
        return self.changed(files=list(kept.values()), step=self.step + 1)

    def after_run(self, run: Run, peers: Collection[str]) -> Self:
        """Note a run's delivery, which takes the place of those peers' files."""
        for one in self.files:
            with suppress(FileNotFoundError):
                if one.peer in peers:
                    self.path(one).unlink()
        heard = dict.fromkeys(peers, _Latest(time=datetime.now(UTC)))
        return self.changed(run=run, peers=self.peers | heard, step=self.step + self.is_new(run))

    def is_new(self, run: Run) -> bool:
        """Tell whether this is the first delivery of a run."""
        return not self.run or self.run.id != run.id

    def rolled_back(self) -> Self:
        """Take back the latest receipt."""
        undone = {"is_rolled_back": True}
        files = [
            one.model_copy(update=undone) if one.step == self.step else one for one in self.files
        ]
        return self.changed(files=files, step=self.step - 1)

    def changed(self, **changes: object) -> Self:
        """Return the inbox with these changes."""
        return self.model_copy(update={**changes, "version": VERSION_WITH_PROBES})

    def saved(self) -> Self:
        """Write the inbox, and return it."""
        write_json(self._store / _FILE, self.model_dump(mode="json"))
        return self
