"""Whose files a site takes: the partners on the coordinator's roster, and any trusted by hand."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from fktke_flwr import limits
from fktke_flwr.deployment import keys
from fktke_flwr.deployment.invitation import Invitation
from fktke_flwr.deployment.protocol import SiteName, check_site_name
from fktke_flwr.deployment.signed_files import SignedFile
from fktke_flwr.errors import FktkeError, name_some
from fktke_flwr.files import private_folder, write_atomically

PUBLIC_KEY_FILE = "site.pub"
ROSTER_FILE = "roster.fktke-roster"

_BY_HAND = "peers"


class RosterFile(SignedFile):
    """The partners' public keys, under the signature of the federation's authority."""

    kind: ClassVar[str] = "roster"

    signer: str
    number: int
    """It rises from each roster to the next."""
    partners: dict[SiteName, str]
    removed: list[SiteName]
    """Those who were on an earlier roster, and are not on this one."""

    @classmethod
    def read(cls, path: Path) -> tuple["RosterFile", bytes]:
        """Return a roster that its signer has signed, and the file's bytes."""
        read = cls.unverified(path, limits.SETTINGS_BYTES)
        if not read.is_signed_by(read.content.signer):
            raise FktkeError(f"{path} was changed after it was signed; ask for it again")
        return read.content, read.whole

    @staticmethod
    def as_written(content: bytes) -> bytes:
        """Undo what an editor or a mail does to the ends of lines."""
        return b"".join(line.rstrip() + b"\n" for line in content.splitlines() if line.strip())

    def changes_since(self, earlier: "RosterFile | None") -> list[str]:
        """Say who has joined, who has left, and who has another key."""
        before, now = earlier.partners if earlier else {}, self.partners
        changes = {
            "Added": [name for name in now if name not in before],
            "Removed": [name for name in before if name not in now],
            "New key": [name for name in now if before.get(name, now[name]) != now[name]],
        }
        return [f"{what}: {', '.join(names)}." for what, names in changes.items() if names]


@dataclass(frozen=True)
class Partners:
    """The keys in a site's folder."""

    folder: Path
    own_name: str

    @cached_property
    def roster(self) -> RosterFile | None:
        """The latest roster that the site has taken."""
        path = self.folder / ROSTER_FILE
        return RosterFile.read(path)[0] if path.exists() else None

    @property
    def removed(self) -> list[str]:
        """The partners that a roster has removed. The site no longer hears them."""
        return (
            [name for name in self.roster.removed if name not in self._keys] if self.roster else []
        )

    def key_of(self, name: str) -> str:
        """Return the public key of the site itself, or of a peer that it trusts."""
        if name in self.removed:
            raise FktkeError("whom the roster has removed, and whose key is not trusted")
        if name not in self._keys:
            raise FktkeError("whose key is not trusted; see `fktke site trust`")
        return self._keys[name]

    def trust(self, name: str, public_key: Path) -> str:
        """Accept a peer's files from now on, and return its key's fingerprint."""
        key = keys.read_public_key(public_key)
        if check_site_name(name) == self.own_name:
            raise FktkeError(f"{name} is this site's own name")
        self._require_no_clash(public_key, {name: key}, self._keys)
        write_atomically(private_folder(self.folder / _BY_HAND) / f"{name}.pub", key.encode())
        return keys.fingerprint(key)

    def take_roster(self, path: Path, invitation: Invitation) -> list[str]:
        """Put a roster in place of the last, and say what it changes."""
        (roster, whole), held = RosterFile.read(path), self.roster
        authority = invitation.authority and keys.key_in_certificate(invitation.authority)
        if roster.signer != (held.signer if held else authority or roster.signer):
            raise FktkeError(f"{path} is not signed by this federation's coordinator")
        if held and roster.number < held.number:
            raise FktkeError(f"{path} is older than the roster that the site has, which stays")
        by_hand = {name: key for name, key in self._by_hand.items() if name not in roster.removed}
        self._require_no_clash(path, roster.partners, by_hand)
        for name in {*self._by_hand} & {*roster.removed} - {
            self.own_name,
            *(held.removed if held else ()),
        }:
            (self.folder / _BY_HAND / f"{name}.pub").unlink()
        write_atomically(self.folder / ROSTER_FILE, whole)
        said = roster.changes_since(held) or ["The roster changes nothing."]
        if self.own_name not in roster.partners:
            said.append(f"{self.own_name} is not on it, so its partners will refuse its files.")
        compare = (
            f"Compare the fingerprint with the coordinator's: {keys.fingerprint(roster.signer)}"
        )
        return said if held else [*said, compare]

    def _require_no_clash(self, source: Path, new: dict[str, str], held: dict[str, str]) -> None:
        if other := [name for name, key in new.items() if held.get(name, key) != key]:
            own = f"; {self.own_name} is this site" if self.own_name in other else ""
            raise FktkeError(
                f"{source}: another key is trusted for {name_some(other)}{own}. To replace a"
                f" peer's, delete its file in {self.folder / _BY_HAND}, or ask for a new roster"
            )
        owner_of = {key: name for name, key in held.items()}
        for name, key in new.items():
            if (owner := owner_of.setdefault(key, name)) != name:
                raise FktkeError(f"{source} is the key of {owner}, and a key speaks for one site")

    @cached_property
    def _by_hand(self) -> dict[str, str]:
        files = {path.stem: path for path in self.folder.glob(f"{_BY_HAND}/*.pub")}
        if (own := self.folder / PUBLIC_KEY_FILE).exists():
            files[self.own_name] = own
        return {name: keys.read_public_key(path) for name, path in files.items()}

    @property
    def _keys(self) -> dict[str, str]:
        return (self.roster.partners if self.roster else {}) | self._by_hand
