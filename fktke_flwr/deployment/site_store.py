"""A site's classifier from run to run.

Each trained model has a folder, and the link `current` names the one in use. The link moves only
when a new model has a memory, so a run that fails leaves the site's classifier as it was.
"""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import joblib
from filelock import FileLock

from fktke_flwr.clients.context import ClientContext
from fktke_flwr.clients.training import encode_client, planned_id, prepare, warn_of_poor_coverage
from fktke_flwr.data.examples import Examples
from fktke_flwr.deployment.protocol import PublicSet
from fktke_flwr.deployment.site_folder import SiteFolder
from fktke_flwr.errors import Progress
from fktke_flwr.memory.store import MemoryStore
from fktke_flwr.models.hardware import Hardware
from fktke_flwr.privacy.ledger import Ledger
from fktke_flwr.settings import SharedSettings, parse

_CURRENT = "current"


def prepare_site(site: SiteFolder, progress: Progress) -> None:
    """Train for the invitation's settings now, so that a run need not wait for it."""
    invitation = site.invitation()
    for warning in site.check(invitation.public_set):
        progress(f"warning: {warning}")
    shared = invitation.terms.settings
    with working_context(site, shared, invitation.public_set, progress) as context:
        model = prepare(context)
        warn_of_poor_coverage(context, encode_client(context, model.backbone, model.encoder))


def audited_context(
    site: SiteFolder, changes: Mapping[str, object], progress: Progress
) -> ClientContext:
    """Return the site's context for an audit of the invitation's terms, with `changes` to them."""
    invitation = site.invitation()
    shared = parse(SharedSettings, {**invitation.terms.settings.model_dump(), **changes})
    site.check(invitation.public_set)
    context = site_context(site, shared, invitation.public_set, progress)
    progress(context.ledger.statement())
    return context


def site_context(
    site: SiteFolder, shared: SharedSettings, public_set: PublicSet, progress: Progress
) -> ClientContext:
    """Return the site's context, with no folder chosen yet for its model."""
    store, config = site.store, site.config
    return ClientContext(
        spec=site.spec,
        settings=site.settings(shared),
        labels=public_set.labels,
        read_public=lambda: Examples(public_set.texts),
        test_table=site.test_table,
        folder=store,
        earlier_folder=(store / _CURRENT).resolve() if (store / _CURRENT).exists() else None,
        ledger=Ledger(store, ceiling=config.max_epsilon),
        hardware=Hardware.for_training(config.precision, joblib.cpu_count(), config.device),
        progress=progress,
    )


@contextmanager
def working_context(
    site: SiteFolder, shared: SharedSettings, public_set: PublicSet, progress: Progress
) -> Iterator[ClientContext]:
    """Yield the site's context in its model's folder, which a memory then makes current."""
    store = site.store
    with FileLock(store / ".store.lock"):
        context = site_context(site, shared, public_set, progress)
        context = replace(context, folder=store / planned_id(context))
        if context.folder == context.earlier_folder:
            yield context
            return
        memory = MemoryStore(context.folder)
        memory.path.unlink(missing_ok=True)  # Left by a process that was killed before the move.
        # A correction of the old memory has to wait, or the new one would lack it.
        with MemoryStore(context.earlier_folder or store).lock():
            yield context
            if memory.path.exists():
                _make_current(context.folder)


def _make_current(folder: Path) -> None:
    link = folder.with_name(f".{_CURRENT}.draft")
    link.unlink(missing_ok=True)
    link.symlink_to(folder.name)
    link.replace(folder.with_name(_CURRENT))
    # The new memory has inherited all. An old one would keep what is forgotten later.
    for other in folder.parent.glob("[0-9a-f]" * len(folder.name)):
        if other != folder:
            shutil.rmtree(other)
