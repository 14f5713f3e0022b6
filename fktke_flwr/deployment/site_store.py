"""A site's classifier from run to run.

Each trained model has a folder, and the link `current` names the one in use. The link moves only
when a new model has a memory, so a run that fails leaves the site's classifier as it was.
"""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import joblib
from filelock import FileLock

from fktke_flwr.clients.context import ClientContext
from fktke_flwr.clients.releasing import adopt_older_releases, space_of
from fktke_flwr.clients.training import planned_id
from fktke_flwr.data.examples import Examples
from fktke_flwr.deployment.invitation import Invitation
from fktke_flwr.deployment.protocol import PublicSet
from fktke_flwr.deployment.sent_log import fingerprint_sent_after
from fktke_flwr.deployment.site_folder import SiteFolder
from fktke_flwr.errors import Progress, RefusalError
from fktke_flwr.memory.store import CURRENT, MemoryStore
from fktke_flwr.models.hardware import Hardware
from fktke_flwr.privacy.accounting import guarantee_of
from fktke_flwr.privacy.ledger import Ledger, Space
from fktke_flwr.settings import SharedSettings, parse

_DRAFT_LINK = f".{CURRENT}.draft"


def audited_context(
    site: SiteFolder, changes: Mapping[str, object], progress: Progress
) -> ClientContext:
    """Return the site's context for an audit of the invitation's terms, with `changes` to them."""
    invitation = site.invitation()
    shared = parse(SharedSettings, {**invitation.terms.settings.model_dump(), **changes})
    site.check(invitation)
    context = _site_context(site, shared, invitation.public_set, progress)
    progress(context.ledger.statement())
    return context


def within_invitation(context: ClientContext, invitation: Invitation) -> ClientContext:
    """Return the context in which the site sends no more than the invitation's centres and ε."""
    agreed = invitation.terms.settings
    ceiling = min(context.spec.probe_centres, agreed.probe_centres)
    context = replace(context, spec=replace(context.spec, probe_centres=ceiling))
    # Two ways to split a class may differ by one text.
    if agreed.epsilon is None and 0 < context.probe_centres < ceiling:
        raise RefusalError(
            f"the site sends {ceiling} centres of a class or none; fewer need a new invitation"
        )
    return context


def _site_context(
    site: SiteFolder, shared: SharedSettings, public_set: PublicSet, progress: Progress
) -> ClientContext:
    """Return the site's context, with no folder chosen yet for its model."""
    store = site.store
    config = site.config
    tables = site.tables(public_set)
    invitation = site.invitation()
    agreed = guarantee_of(invitation.terms.settings) or guarantee_of(shared)
    return ClientContext(
        spec=tables.spec,
        settings=site.settings(shared),
        labels=public_set.labels,
        read_public=lambda: Examples(public_set.texts),
        test_table=None,
        folder=store,
        earlier_folder=(store / CURRENT).resolve() if (store / CURRENT).exists() else None,
        ledger=Ledger(store, ceiling=config.max_epsilon, agreed=agreed, secret=site.secret),
        hardware=Hardware.for_training(config.precision, joblib.cpu_count(), config.device),
        progress=progress,
        given_tables=tables,
        has_lasting_lists=False,
    )


@contextmanager
def locked_context(
    site: SiteFolder, shared: SharedSettings, public_set: PublicSet, progress: Progress
) -> Iterator[ClientContext]:
    """Yield the site's context, while no other command works on its store."""
    with FileLock(site.store / ".store.lock"):
        _restore_link(site.store)
        context = _site_context(site, shared, public_set, progress)
        spaces = {
            one.fingerprint: Space(labels=list(one.labels.items()), public_set=one.public_digest)
            for one in site.invitation().editions.values()
        }
        spaces[public_set.fingerprint] = space_of(context)
        adopt_older_releases(context, spaces, partial(fingerprint_sent_after, site.store))
        yield context


@contextmanager
def working_context(
    site: SiteFolder, shared: SharedSettings, public_set: PublicSet, progress: Progress
) -> Iterator[ClientContext]:
    """Yield the site's context in its model's folder, which a memory then makes current."""
    with locked_context(site, shared, public_set, progress) as context:
        context = replace(context, folder=site.store / planned_id(context))
        if context.folder == context.earlier_folder:
            yield context
            return
        memory = MemoryStore(context.folder)
        memory.path.unlink(missing_ok=True)  # Left by a process that was killed before the move.
        # A correction of the old memory has to wait, or the new one would lack it.
        with MemoryStore(context.earlier_folder or site.store).lock():
            yield context
            if memory.path.exists():
                _make_current(context.folder)


def _make_current(folder: Path) -> None:
    _draft_link(folder).replace(folder.with_name(CURRENT))
    # The new memory has inherited all. An old one would keep what is forgotten later.
    for other in folder.parent.glob("[0-9a-f]" * len(folder.name)):
        if other != folder:
            shutil.rmtree(other)


def _draft_link(folder: Path) -> Path:
    link = folder.with_name(_DRAFT_LINK)
    link.unlink(missing_ok=True)
    link.symlink_to(folder.name)
    return link


def _restore_link(store: Path) -> None:
    """Make `current` a link again, after a copy such as `cp -rL` has made it a folder."""
    current, draft = store / CURRENT, store / _DRAFT_LINK
    if current.is_dir() and not current.is_symlink():
        # That folder is the one that has been in use, and may have been corrected since.
        with MemoryStore(current).lock():
            folder = store / MemoryStore(current).read().model_id
            shutil.rmtree(folder, ignore_errors=True)
            _draft_link(folder)
            current.rename(folder)
            draft.replace(current)
    elif draft.exists() and not current.exists():  # A process was killed between those two moves.
        draft.replace(current)
