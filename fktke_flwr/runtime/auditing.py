"""Audit a federation's clients, or a site, with nothing sent and nothing of theirs changed."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

import joblib
from torch import Tensor

from fktke_flwr.clients.foresight import warn_of_poor_coverage
from fktke_flwr.clients.ledger import noise_for
from fktke_flwr.clients.preparation import rehearse, untrained_models
from fktke_flwr.clients.site import Site
from fktke_flwr.errors import FktkeError
from fktke_flwr.evaluation.membership import FEWEST_EXAMPLES, Claimer, Leak, audit_membership
from fktke_flwr.models.private import private_claims
from fktke_flwr.models.rehearsal import Rehearsal
from fktke_flwr.phrases import name_some
from fktke_flwr.runtime.deployment.site_folder import CONFIG_FILE, SiteFolder
from fktke_flwr.runtime.deployment.site_store import site_at
from fktke_flwr.runtime.methods import find_method
from fktke_flwr.runtime.plan import draw_up_plan
from fktke_flwr.runtime.simulated_site import simulated_site
from fktke_flwr.settings import Settings, SharedSettings, parse


def audit(
    folder: Path, client: str | None, settings: Mapping[str, object], report: Callable[[str], None]
) -> dict[str, tuple[Leak, Leak]]:
    """Return each client's ordinary and worst-case leak, or only that of the one named."""
    is_site = (folder / CONFIG_FILE).exists()
    sites = list((_real_site if is_site else _simulated_sites)(folder, settings, report))
    if client is not None and client not in (names := [site.spec.name for site in sites]):
        raise FktkeError(f"{folder} has no client {client!r}; it has {name_some(names, most=50)}")
    if not find_method(strategy := sites[0].settings.strategy).is_fktke:
        raise FktkeError(f"an audit is of fktke's or fktke-paper's broadcast, not of {strategy}")
    leaks = {}
    for site in [site for site in sites if client in (None, site.spec.name)]:
        if len(site.examples) < FEWEST_EXAMPLES:
            site.report(f"warning: it is skipped, as an audit needs {FEWEST_EXAMPLES} examples")
        else:
            leaks[site.spec.name] = _audit_site(site)
    if not leaks:
        raise FktkeError(f"an audit needs {FEWEST_EXAMPLES} examples or more")
    return leaks


def claimer(settings: Settings) -> Claimer:
    """Return what makes a rehearsal's claims as a run with these settings would."""
    if settings.epsilon is not None:
        return partial(_private_claims, noise=noise_for(settings.epsilon, settings.delta))
    return partial(Rehearsal.claims, kind=settings.sent_confidence)


def _private_claims(client: Rehearsal, noise: float) -> tuple[Tensor, Tensor]:
    public, examples = client.public.embeddings, client.examples.embeddings
    return private_claims(public, examples, client.labels, client.label_count, noise)


def _audit_site(site: Site) -> tuple[Leak, Leak]:
    site.report(f"auditing {len(site.examples):,} examples")
    if (site.spec.brought or site.spec.finetune_epochs) and site.settings.epsilon is None:
        site.report("warning: a linear head stands in for its own model, which may leak more")
    rehearsal = rehearse(site, *untrained_models(site))
    warn_of_poor_coverage(site, rehearsal)
    return audit_membership(rehearsal, claimer(site.settings), site.settings.seed)


def _real_site(
    folder: Path, changes: Mapping[str, object], report: Callable[[str], None]
) -> Iterator[Site]:
    home = SiteFolder.open(folder)
    invitation = home.invitation()
    shared = parse(SharedSettings, {**invitation.terms.settings.model_dump(), **changes})
    home.check(invitation.public_set)
    site = site_at(home, shared, invitation.public_set, report)
    report(site.ledger.statement())
    yield site


def _simulated_sites(
    folder: Path, settings: Mapping[str, object], report: Callable[[str], None]
) -> Iterator[Site]:
    plan, _ = draw_up_plan(folder.resolve(), parse(Settings, settings), None, sending=False)
    for name in plan.clients:
        if name not in plan.faulty:
            yield simulated_site(plan, name, folder, joblib.cpu_count(), report)
