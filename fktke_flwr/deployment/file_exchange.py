"""An exchange with no server: the site takes part through signed files."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path

from filelock import FileLock
from pydantic import AwareDatetime, Field

from fktke_flwr.clients.broadcasting import fingerprints, from_named_probes, unpacked
from fktke_flwr.clients.participant import Participant
from fktke_flwr.clients.scoring import score_of_earlier
from fktke_flwr.data.client_tables import ClientTables
from fktke_flwr.deployment.broadcast_file import BroadcastFile
from fktke_flwr.deployment.protocol import Document, Invitation, SiteName
from fktke_flwr.deployment.site_client import log_sent
from fktke_flwr.deployment.site_folder import KEY_FILE, SiteFolder
from fktke_flwr.deployment.site_store import within_invitation, working_context
from fktke_flwr.errors import FktkeError, Progress
from fktke_flwr.files import digest, write_json
from fktke_flwr.memory.migration import by_centre
from fktke_flwr.memory.store import CURRENT, MemoryStore
from fktke_flwr.progress import reporting
from fktke_flwr.runs.run_folder import progress_log
from fktke_flwr.settings import Strict
from strategies.messages import Broadcast, Delivery, Exchange

_RECEIPTS_FILE = "received.json"
_CLOCK_ERROR = timedelta(days=1)


class _Receipt(Strict):
    time: AwareDatetime
    taken_in_by: str = ""
    """A digest of the site's settings and examples, once the file is in its classifier."""


class _Receipts(Document):
    """The time of each peer's latest file. It is noted first, so no kill lets an older one in."""

    peers: dict[SiteName, _Receipt] = Field(default_factory=dict)


@dataclass(frozen=True)
class FileExchange:
    """One site's part in an exchange of files, on the terms of its invitation, in one round."""

    site: SiteFolder
    progress: Progress

    def broadcast(self, out: Path) -> None:
        """Write the site's broadcast, once its ledger and its log have it."""
        if not out.parent.is_dir():
            raise FktkeError(f"cannot write {out}: its folder is missing")
        if out.exists() and not BroadcastFile.is_replaceable(out, self.site.config.name):
            raise FktkeError(f"{out} exists, and is no broadcast of this site; name a new file")
        with self._participant() as participant:
            arrays, values = participant.broadcast().arrays, fingerprints(participant.context)
        log_sent(self.site, "by files", "1", arrays, values)
        fields = {
            "site": self.site.config.name,
            "invitation": self._invitation.checksum,
            "time": datetime.now(UTC),
            "probes": values.get("probes", ""),
        }
        file = BroadcastFile.model_validate(fields | BroadcastFile.pack(arrays))
        file.write(out, self.site.folder / KEY_FILE)

    def read(self, path: Path) -> BroadcastFile:
        """Read a file of this site's or of a trusted peer's."""
        file = BroadcastFile.read(path, self._invitation.checksum, self._exchange, self.site.key_of)
        if file.time > datetime.now(UTC) + _CLOCK_ERROR:  # It would shut out all later files.
            raise FktkeError(f"{path} is dated {file.time:%F}; one of the two clocks is wrong")
        if file.probes and file.probes != digest(self._probes_of(file)):
            raise FktkeError(
                f"{path} is about other probes than this site's, so the encoders differ"
            )
        return file

    def claims(self, file: BroadcastFile) -> Iterator[tuple[str, str, float]]:
        """Yield the text, the label and the confidence of every claim. A probe has one a centre."""
        said, public = file.broadcast(self._exchange), self._invitation.public_set
        labels = list(public.labels)
        yield from zip(
            public.texts, [labels[at] for at in said.labels], said.confidences.tolist(), strict=True
        )
        if said.on_probes:
            rows = unpacked(said.on_probes)
            centres, confidences = by_centre(*rows) if file.has_named_probes else rows
            for text, column in zip(self._probes_of(file), confidences.T.tolist(), strict=True):
                claims = zip(centres.tolist(), column, strict=True)
                yield from (
                    (text, labels[at], round(255 * one) / 255)
                    for at, one in claims
                    if one or not file.has_named_probes
                )

    def receive(self, paths: Sequence[Path]) -> list[str]:
        """Take in the files that are new, or none if any is refused. Return their sites."""
        files, refusals = {}, []
        for path in paths:
            try:
                files[path] = self.read(path)
            except FktkeError as error:
                refusals.append(str(error))
        if refusals:
            raise FktkeError("\n".join([*refusals, "nothing was taken in"]))
        with FileLock(self.site.store / ".receive.lock"):
            if new := self._newest(files):
                with self._participant() as participant:
                    self._note(new.values(), taken_in_by="")
                    replaced = score_of_earlier(participant.context)
                    said = {peer: self._said(new[peer], participant) for peer in sorted(new)}
                    participant.receive([Delivery(1, said)])
                    participant.finish(replaced)
                self.progress(
                    f"the classifier in {self.site.store / CURRENT} has the peers' claims"
                )
                self._note(new.values(), self._state)
        return sorted(new)

    def _newest(self, files: Mapping[Path, BroadcastFile]) -> dict[str, BroadcastFile]:
        receipts, new = self._receipts().peers, dict[str, BroadcastFile]()
        heard, blocked = self._heard_and_blocked()
        for path, file in sorted(files.items(), key=lambda item: item[1].time, reverse=True):
            held = new.get(file.site) or receipts.get(file.site)
            is_in = file.site in new or (
                file.site in heard
                and isinstance(held, _Receipt)
                and held.taken_in_by == self._state
            )
            if file.site == self.site.config.name:
                why = "is the site's own broadcast"
            elif file.site in blocked:
                why = f"is from {file.site}, who is blocked"
            elif held and file.time < held.time:
                why = f"is older than another file of {file.site}"
            elif held and file.time == held.time and is_in:
                why = f"repeats a file of {file.site}"
            else:
                new[file.site] = file
                continue
            self.progress(f"{path} {why}, and changes nothing")
        return new

    def _heard_and_blocked(self) -> tuple[set[str], set[str]]:
        store, listed = MemoryStore(self.site.store / CURRENT), set(self.site.spec.block)
        if not store.path.exists():
            return set(), listed
        memory = store.read()
        return set(memory.peers), listed | memory.changes.blocked_peers

    def _said(self, file: BroadcastFile, participant: Participant) -> Broadcast:
        said = file.broadcast(self._exchange)
        if file.has_named_probes:
            return from_named_probes(participant.context, participant.model.encoder, said)
        return said

    def _probes_of(self, file: BroadcastFile) -> list[str]:
        return self.site.named_probes(self._invitation) if file.has_named_probes else self._probes

    def _receipts(self) -> _Receipts:
        path = self.site.store / _RECEIPTS_FILE
        return _Receipts.from_json(path.read_bytes(), path) if path.exists() else _Receipts()

    def _note(self, files: Collection[BroadcastFile], taken_in_by: str) -> None:
        new = {one.site: _Receipt(time=one.time, taken_in_by=taken_in_by) for one in files}
        receipts = _Receipts(peers=self._receipts().peers | new)
        write_json(self.site.store / _RECEIPTS_FILE, receipts.model_dump(mode="json"))

    @contextmanager
    def _participant(self) -> Iterator[Participant]:
        site, invitation = self.site, self._invitation
        for warning in site.check(invitation):
            self.progress(f"warning: {warning}")
        settings = invitation.terms.settings.model_copy(update={"rounds": 1})
        site.require_agreed(settings, invitation)
        progress = progress_log(site.store, self.progress)
        with (
            working_context(site, settings, invitation.public_set, progress) as context,
            reporting(progress),
        ):
            yield Participant(within_invitation(context, invitation))

    @cached_property
    def _state(self) -> str:
        spec, public = self.site.spec, self._invitation.public_set.texts
        own = ClientTables.read(spec, public if spec.predictions else []).examples
        return digest(self.site.config.model_dump_json(), own.texts, own.labels)

    @cached_property
    def _invitation(self) -> Invitation:
        return self.site.invitation()

    @cached_property
    def _probes(self) -> list[str]:
        return self.site.probes(self._invitation)

    @cached_property
    def _exchange(self) -> Exchange:
        public, probes = self._invitation.public_set, self._probes
        sizes = len(public.texts), len(public.labels)
        return Exchange(1, *sizes, public.fingerprint, len(probes), digest(probes))
