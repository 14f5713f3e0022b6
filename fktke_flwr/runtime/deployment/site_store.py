"""A site's classifier from run to run.

Each trained model has a folder, and the link `current` names the one in use. It moves only when a
new model has a memory, so a run that fails leaves the site's classifier as it was.
"""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import joblib
from filelock import FileLock

from fktke_flwr.clients.foresight import warn_of_poor_coverage
from fktke_flwr.clients.ledger import Ledger
from fktke_flwr.clients.preparation import planned_id, prepare, rehearse
from fktke_flwr.clients.site import Site
from fktke_flwr.data.examples import Examples
from fktke_flwr.memory.store import MemoryStore
from fktke_flwr.models.hardware import Hardware
from fktke_flwr.runtime.deployment.protocol import PublicSet
from fktke_flwr.runtime.deployment.site_folder import SiteFolder
from fktke_flwr.settings import SharedSettings

_CURRENT = "current"


def prepare_site(home: SiteFolder, progress: Callable[[str], None]) -> None:
    """Train for the invitation's settings now, so that a run need not wait for it."""
    invitation = home.invitation()
    for warning in home.check(invitation.public_set):
        progress(f"warning: {warning}")
    with working_site(home, invitation.terms.settings, invitation.public_set, progress) as site:
        bundle = prepare(site)
        warn_of_poor_coverage(site, rehearse(site, bundle.backbone, bundle.encoder))


def site_at(
    home: SiteFolder, shared: SharedSettings, public_set: PublicSet, report: Callable[[str], None]
) -> Site:
    """Return the site, with no folder chosen yet for its model."""
    store, config = home.store, home.config
    return Site(
        spec=home.spec,
        settings=home.settings(shared),
        labels=public_set.labels,
        read_public=lambda: Examples(public_set.texts),
        test_table=home.test_table,
        folder=store,
        earlier_folder=(store / _CURRENT).resolve() if (store / _CURRENT).exists() else None,
        ledger=Ledger(store, ceiling=config.max_epsilon),
        hardware=Hardware.for_training(config.precision, joblib.cpu_count(), config.device),
        report=report,
    )


@contextmanager
def working_site(
    home: SiteFolder, shared: SharedSettings, public_set: PublicSet, report: Callable[[str], None]
) -> Iterator[Site]:
    """Yield the site in its model's folder, which becomes current once it has a memory."""
    store = home.store
    with FileLock(store / ".store.lock"):
        site = site_at(home, shared, public_set, report)
        site = replace(site, folder=store / planned_id(site))
        if site.folder == site.earlier_folder:
            yield site
            return
        memory = MemoryStore(site.folder)
        memory.path.unlink(missing_ok=True)  # Left by a process that was killed before the move.
        # A correction of the old memory has to wait, or the new one would lack it.
        with MemoryStore(site.earlier_folder or store).lock():
            yield site
            if memory.path.exists():
                _make_current(site.folder)


def _make_current(folder: Path) -> None:
    link = folder.with_name(f".{_CURRENT}.draft")
    link.unlink(missing_ok=True)
    link.symlink_to(folder.name)
    link.replace(folder.with_name(_CURRENT))
    # The new memory has inherited all. An old one would keep what is forgotten later.
    for other in folder.parent.glob("[0-9a-f]" * len(folder.name)):
        if other != folder:
            shutil.rmtree(other)
