"""A site's classifier, which follows from the site's state and never from the order of commands.

That state is its table, its settings, its operator's changes, and the newest word of each peer.
"""

import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from fktke_flwr.clients.context import ClientContext
from fktke_flwr.clients.gains import Comparison, compared
from fktke_flwr.clients.participant import Participant
from fktke_flwr.clients.remembering import heard_in
from fktke_flwr.deployment.broadcast_file import Verified
from fktke_flwr.deployment.inbox import Inbox, Run
from fktke_flwr.deployment.invitation import Invitation
from fktke_flwr.deployment.peer_files import FileReader
from fktke_flwr.deployment.protocol import PublicSet
from fktke_flwr.deployment.site_folder import SiteFolder
from fktke_flwr.deployment.site_store import within_invitation, working_context
from fktke_flwr.errors import FktkeError, Progress
from fktke_flwr.files import digest, private_folder
from fktke_flwr.memory.fitting import FittedMemory, fit
from fktke_flwr.memory.heard import Heard
from fktke_flwr.memory.memory import Memory
from fktke_flwr.memory.store import BEFORE, MemoryStore
from fktke_flwr.progress import reporting
from fktke_flwr.runs.run_folder import progress_log
from fktke_flwr.settings import SharedSettings


@dataclass(frozen=True)
class SiteClassifier:
    """The classifier of a site whose store is locked."""

    site: SiteFolder
    invitation: Invitation
    participant: Participant

    @classmethod
    @contextmanager
    def opened(
        cls, site: SiteFolder, progress: Progress, *, by_files: bool = False
    ) -> Iterator["SiteClassifier"]:
        """Check the site, and yield its classifier. Files always go by the invitation's terms."""
        invitation, log = site.invitation(), progress_log(site.store, progress)
        for warning in site.check(invitation):
            progress(f"warning: {warning}")
        terms = invitation.terms.settings, invitation.public_set
        settings, public_set = terms if by_files else latest_terms(site, invitation)
        site.require_agreed(settings, invitation)
        settings = settings.model_copy(update={"rounds": 1})
        with working_context(site, settings, public_set, log) as context, reporting(log):
            yield cls(site, invitation, Participant(within_invitation(context, invitation)))

    @property
    def context(self) -> ClientContext:
        """All that the site has to work with."""
        return self.participant.context

    @property
    def inbox(self) -> Inbox:
        """What has come to the site."""
        return Inbox.of(self.site.store)

    def refresh(self) -> None:
        """Build the classifier anew, if its state has changed."""
        if (
            self.inbox.built_from != state_of(self.site, self.context, self.inbox)
            or not self._held()
        ):
            with self._changing():
                self._install(self.inbox, self._held())

    def fitted(self, files: Sequence[Verified] = ()) -> FittedMemory:
        """Return what the classifier would be with these files too. Nothing is changed."""
        return fit(self._memory(self.inbox, self._held(), files))

    def compare(self, old: FittedMemory, new: FittedMemory) -> Comparison | None:
        """Tell how two classifiers do on the site's own data."""
        return compared(self.context, self.participant.model, old, new)

    def take(self, files: Sequence[Verified]) -> FittedMemory:
        """Put files in place of all that their sites had said."""
        with self._changing():
            self._keep_for_rollback(held := self._held())
            return self._install(self.inbox.keeping(files).saved(), held)

    def rollback(self) -> list[str]:
        """Take back the latest receipt or run, and return the peers whose files it had brought."""
        with self._changing():
            inbox, before = self.inbox, MemoryStore(self.site.store / BEFORE)
            peers = sorted(
                one.peer for one in inbox.files if one.step == inbox.step and not one.is_rolled_back
            )
            if before.path.exists():
                held = before.read()
            elif peers and (now := self._held()):
                held = now.hearing(now.heard.without(peers))
            else:
                raise FktkeError("there is nothing more to roll back")
            self._install(inbox.rolled_back(), held)
            shutil.rmtree(before.path.parent, ignore_errors=True)
        return peers

    @contextmanager
    def in_a_run(self, run: Run, peers: Collection[str]) -> Iterator[None]:
        """Let a run's message deliver what these peers said, so that it can be rolled back."""
        store, held = MemoryStore(self.context.folder), self._held()
        stamp = store.path.exists() and store.stamp()
        yield
        if store.path.exists() and store.stamp() != stamp:
            with store.lock():
                now = store.read()
                if self.inbox.is_new(run):
                    self._keep_for_rollback(held or now.without_peers())
                inbox = self.inbox.after_run(run, {*peers, *now.heard.relay_standings})
                inbox.changed(built_from=state_of(self.site, self.context, inbox)).saved()

    @contextmanager
    def _changing(self) -> Iterator[None]:
        _ = self.participant.model  # Training must not hold the memory's lock.
        with MemoryStore(self.context.folder).lock():
            yield

    def _held(self) -> Memory | None:
        stores = map(MemoryStore, filter(None, [self.context.folder, self.context.earlier_folder]))
        return next((one.read() for one in stores if one.path.exists()), None)

    def _keep_for_rollback(self, held: Memory | None) -> None:
        """What a run or an older release has brought is only in the memory, and in no file."""
        if held:
            MemoryStore(private_folder(self.site.store / BEFORE)).write_only_heard(held)

    def _install(self, inbox: Inbox, held: Memory | None) -> FittedMemory:
        fitted = MemoryStore(self.context.folder).write(self._memory(inbox, held))
        self.participant.finish(None)
        inbox.changed(built_from=state_of(self.site, self.context, inbox)).saved()
        return fitted

    def _memory(self, inbox: Inbox, held: Memory | None, new: Sequence[Verified] = ()) -> Memory:
        context, model = self.context, self.participant.model
        reader, files = FileReader(self.site, self.invitation), {}
        for peer, kept in inbox.newest.items():
            try:
                files[peer] = reader.read(inbox.path(kept), was_trusted=True)
            except FktkeError as error:
                context.progress(f"warning: {error}")
        files |= {one.file.site: one for one in new}
        heard = Heard(model.encoder.cached_embeddings([]))
        if held and {*held.peers} - {*files}:
            heard = heard_in(context, model, held)
        in_order = [files[peer] for peer in sorted(files)]
        return self.participant.memory_of(reader.laid_over(heard, in_order, context, model.encoder))


def latest_terms(site: SiteFolder, invitation: Invitation) -> tuple[SharedSettings, PublicSet]:
    """Return the terms of the latest run under this invitation, or else the invitation's."""
    run, public_sets = Inbox.of(site.store).run, [invitation.public_set]
    if run and run.invitation == invitation.checksum:
        with suppress(OSError):
            sent = site.received_public_set
            public_sets.append(PublicSet.from_json(sent.read_bytes(), sent))
        for one in public_sets:
            if one.fingerprint == run.terms.fingerprint:
                return run.terms.settings, one
    return invitation.terms.settings, invitation.public_set


def state_of(site: SiteFolder, context: ClientContext, inbox: Inbox) -> str:
    """Return a digest of the state, but for the operator's changes, which take effect at once."""
    own = context.tables.private + context.tables.predicted
    return digest(
        (site.config.model_dump_json(), context.spec.block, context.spec.former_labels),
        (context.settings.model_dump_json(exclude={"rounds"}), context.exchange.fingerprint),
        (own.texts, own.labels, context.test.texts, context.test.labels, context.unlabelled),
        ([one.name for one in inbox.newest.values()], len(context.ledger.releases)),
    )
