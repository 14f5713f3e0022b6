"""An exchange with no server: the site takes part through signed files."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from fktke_flwr.clients.broadcasting import fingerprints
from fktke_flwr.clients.gains import Comparison
from fktke_flwr.deployment.broadcast_file import BroadcastFile, Verified
from fktke_flwr.deployment.inbox import Inbox
from fktke_flwr.deployment.peer_files import FileReader
from fktke_flwr.deployment.sent_log import log_sent
from fktke_flwr.deployment.signed_files import next_number
from fktke_flwr.deployment.site_classifier import SiteClassifier
from fktke_flwr.deployment.site_folder import KEY_FILE, SiteFolder
from fktke_flwr.errors import FktkeError, Progress
from fktke_flwr.memory.store import CURRENT, MemoryStore


class Receipt(NamedTuple):
    """Whose files were new, and what they change on the site's own data, if that can be told."""

    peers: list[str]
    comparison: Comparison | None


@dataclass(frozen=True)
class FileExchange:
    """One site's part in an exchange of files, on the terms of its invitation, in one round."""

    site: SiteFolder
    progress: Progress

    def broadcast(self, out: Path | None, *, release: bool = False) -> None:
        """Write the site's broadcast, once its ledger and its log have it."""
        site, invitation = self.site, self.site.invitation()
        if out and not out.parent.is_dir():
            raise FktkeError(f"cannot write {out}: its folder is missing")
        if out and out.exists() and not BroadcastFile.is_replaceable(out, site.config.name):
            raise FktkeError(f"{out} exists, and is no broadcast of this site; name a new file")
        with SiteClassifier.opened(site, self.progress, by_files=True) as classifier:
            context = classifier.context
            arrays = classifier.participant.broadcast(release=release).arrays
            if out:
                log_sent(site.store, "by files", "1", arrays, values := fingerprints(context))
                inbox = classifier.inbox
                fields = {
                    "site": site.config.name,
                    "invitation": invitation.checksum,
                    "time": datetime.now(UTC),
                    "number": inbox.changed(last_sent=next_number(inbox.last_sent))
                    .saved()
                    .last_sent,
                    "releases": len(context.ledger.releases),
                    "encoder_sample": FileReader(site, invitation).encoder_sample,
                    "probes": values.get("probes", ""),
                }
                file = BroadcastFile.model_validate(fields | BroadcastFile.pack(arrays))
                file.write(out, site.folder / KEY_FILE)
            classifier.refresh()

    def receive(self, paths: Sequence[Path], *, dry_run: bool = False) -> Receipt:
        """Take in the files that are new, or none if one that is named is refused."""
        files = self._read_all(paths)
        with SiteClassifier.opened(self.site, self.progress, by_files=True) as classifier:
            if not (new := self._newest(files, classifier.inbox)):
                if not dry_run:
                    classifier.refresh()
                return Receipt([], None)
            before = classifier.fitted()
            after = classifier.fitted(new) if dry_run else classifier.take(new)
            return Receipt([one.file.site for one in new], classifier.compare(before, after))

    def _read_all(self, paths: Sequence[Path]) -> dict[Path, Verified]:
        """Others write to a shared folder too, so a bad file there keeps no good one out."""
        reader, files, refusals = FileReader(self.site, self.site.invitation()), {}, []
        for given in paths:
            if not (found := BroadcastFile.found_in(given) if given.is_dir() else [given]):
                self.progress(f"{given} holds no broadcast")
            for path in found:
                try:
                    files[path] = reader.read(path)
                except FktkeError as error:
                    if path == given:
                        refusals.append(str(error))
                    else:
                        self.progress(f"warning: left out: {error}")
        if refusals:
            raise FktkeError("\n".join([*refusals, "nothing was taken in"]))
        return files

    def _newest(self, files: dict[Path, Verified], inbox: Inbox) -> list[Verified]:
        store, new = MemoryStore(self.site.store / CURRENT), dict[str, Verified]()
        forgotten = (
            store.read().changes.with_settings((), ()).blocked_peers if store.path.exists() else ()
        )
        for path, one in sorted(files.items(), key=lambda item: item[1].file.order, reverse=True):
            peer = one.file.site
            if peer == self.site.config.name:
                why = "is the site's own broadcast"
            elif peer in forgotten:
                why = f"is from {peer}, who is blocked"
            elif not (why := inbox.objection(one, new.get(peer))):
                new[peer] = one
                if peer in self.site.config.block:
                    self.progress(
                        f"{path} is from {peer}, who is blocked; it is kept, and not heard"
                    )
                continue
            self.progress(f"{path} {why}, and changes nothing")
        return [new[peer] for peer in sorted(new)]
