"""invitation.json: a federation's terms of today, and all that a site needs of its earlier ones."""

from collections.abc import Collection, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, PrivateAttr
from pydantic_core import from_json, to_json

from fktke_flwr import limits
from fktke_flwr.deployment.protocol import Address, Document, PublicSet, Sample, Terms, not_newer
from fktke_flwr.errors import FktkeError, RefusalError
from fktke_flwr.files import digest, read_small, write_atomically, write_json
from fktke_flwr.settings import SharedSettings, Strict

INVITATION_FILE = "invitation.json"

_VERSION = 3


class Edition(Strict):
    """What the files that were written under one invitation speak of."""

    checksum: str
    fingerprint: str
    labels: dict[str, str]
    is_private: bool
    public_size: int
    public_digest: str
    rows: list[int] | None = None
    """Where each of its public texts stands today, or -1. `None` if they have not changed."""

    def followed_by(self, texts: list[str], new_texts: list[str]) -> "Edition":
        """Return the edition after the public set has changed from `texts` to `new_texts`."""
        if texts == new_texts:
            return self
        row_of = {text: row for row, text in enumerate(new_texts)}
        rows = range(self.public_size) if self.rows is None else self.rows
        moved = [row_of.get(texts[row], -1) if row >= 0 else -1 for row in rows]
        return self.model_copy(update={"rows": moved})


class Invitation(Document):
    """The one file that a site gets from the coordinator. An invitation holds no secret."""

    version: Annotated[int, AfterValidator(partial(not_newer, newest=_VERSION))] = _VERSION
    address: Address | None
    """The address that sites dial, or `None` in a federation that exchanges files."""
    authority: str | None
    """The certificate that must have signed the coordinator's, or `None` without TLS."""
    authentication: bool
    terms: Terms
    public_set: PublicSet
    fixed_encoder: str | None = None
    """The encoder as `NAME@commit`, so that every site embeds with the same weights."""
    encoder_sample: Sample | None = None
    """A sample of what that encoder computes, against which a site holds its own copy."""
    earlier: list[Edition] = []
    """The federation's earlier invitations. By these it keeps its identity."""
    _stored: bytes = PrivateAttr()

    @cached_property
    def checksum(self) -> str:
        """A digest for the two sides to compare, over another channel than the file came by.

        It covers what the file says, in any layout, so no new field changes an old one's.
        """
        return digest(to_json(_as_far_as(from_json(self._stored), self.model_dump())).decode())

    @cached_property
    def editions(self) -> dict[str, Edition]:
        """The earlier invitations and this one, by their checksums."""
        texts = self.public_set.texts
        own = Edition(
            checksum=self.checksum,
            fingerprint=self.terms.fingerprint,
            labels=self.public_set.labels,
            is_private=self.terms.settings.epsilon is not None,
            public_size=len(texts),
            public_digest=digest(texts),
        )
        return {one.checksum: one for one in [*self.earlier, own]}

    @property
    def privacy(self) -> str:
        """A sentence that says which guarantee the sites get."""
        settings = self.terms.settings
        if settings.epsilon is None:
            centres = " Peers can reconstruct the centre of each of a site's classes."
            return (
                "The federation has no epsilon, so broadcasts have no formal privacy guarantee."
                + (centres if settings.has_probes else "")
            )
        return (
            f"Broadcasts are differentially private, with epsilon={settings.epsilon:g} and"
            f" delta={settings.delta:g}. No record ever costs more, and no run can loosen that."
        )

    def label_changes(self, since: Collection[str] | None = None) -> list[str]:
        """Say what has become of these labels, by default those of the invitation before."""
        now, former = self.public_set.labels, self.public_set.former_labels
        before = since or (self.earlier[-1].labels if self.earlier else now)
        followed = {label: former.get(label, label) for label in before}
        changes = {
            "New labels": [repr(one) for one in now if one not in followed.values()],
            "Renamed": [f"{old!r} -> {new!r}" for old, new in followed.items() if old != new],
            "Dropped": [repr(old) for old, new in followed.items() if new not in now],
        }
        return [f"{what}: {', '.join(labels)}." for what, labels in changes.items() if labels]

    def require_no_looser(self, asked: SharedSettings) -> None:
        """Refuse a run's settings if they would give a weaker guarantee than the invitation's."""
        agreed = self.terms.settings
        if agreed.epsilon is None:
            return
        if asked.epsilon is None or asked.epsilon > agreed.epsilon or asked.delta > agreed.delta:
            terms = (
                f"epsilon={asked.epsilon:g} and delta={asked.delta:g}"
                if asked.epsilon
                else "no epsilon"
            )
            raise RefusalError(
                f"the invitation has epsilon={agreed.epsilon:g} and delta={agreed.delta:g}, and"
                f" the run has {terms}; looser terms need a new invitation"
            )

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read an invitation, and refuse one whose public set is not the one that it names."""
        invitation = cls.from_json(stored := read_small(path, limits.INVITATION_BYTES), path)
        invitation._stored = stored
        if invitation.public_set.fingerprint != invitation.terms.fingerprint:
            raise FktkeError(
                f"{path} was changed: its labels or public texts are not those that it was written"
                " with, or not in their order, as after sorting its keys; ask the coordinator for"
                " the file again, and open it with no program that saves it"
            )
        return invitation

    def says_the_same_as(self, other: "Invitation") -> bool:
        """Tell whether two invitations have the same terms, whatever their formats and pasts."""
        unsaid: Any = {"version": True, "earlier": True, "terms": {"version"}}
        return self.model_dump(exclude=unsaid) == other.model_dump(exclude=unsaid)

    def after(self, previous: "Invitation") -> "Invitation":
        """Return the invitation as the next of the federation that has issued `previous`."""
        texts = previous.public_set.texts, self.public_set.texts
        earlier = [one.followed_by(*texts) for one in previous.editions.values()]
        return self.model_copy(update={"earlier": earlier})

    def copy_to(self, path: Path) -> None:
        """Copy the file that the invitation was read from."""
        write_atomically(path, self._stored)

    def write(self, path: Path) -> None:
        """Write the oldest format that holds the terms, so that equal terms keep their checksum."""
        content, version = self.model_dump(), 2
        settings = content["terms"]["settings"]
        if not self.terms.settings.probe_centres:
            del settings["probe_centres"]
            content["terms"]["version"] = version = 1
        for part, key, since in (
            (content, "fixed_encoder", 2),
            (content, "encoder_sample", 3),
            (content, "earlier", 3),
            (settings, "catch_all", 3),
            (settings, "encoder_prefix", 3),
            (content["public_set"], "former_labels", 3),
        ):
            if part[key]:
                version = since
            else:
                del part[key]
        write_json(path, content | {"version": version})


def _as_far_as(stored: object, content: object) -> object:
    """Return the `content` with only the keys that are `stored`."""
    if not (isinstance(stored, Mapping) and isinstance(content, Mapping)):
        return content
    return {key: _as_far_as(stored[key], one) for key, one in content.items() if key in stored}
