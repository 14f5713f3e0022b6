"""Audit a federation's clients, or a site, with nothing sent and nothing of theirs changed."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import joblib
from torch import Tensor

from fktke_flwr.clients.context import ClientContext
from fktke_flwr.clients.training import encode_client, untrained_models, warn_of_poor_coverage
from fktke_flwr.errors import FktkeError, Progress, name_some
from fktke_flwr.models.crossval import EncodedClient
from fktke_flwr.privacy.attacks import FEWEST_EXAMPLES, Claimer, Leak, audit_membership
from fktke_flwr.privacy.ledger import noise_for
from fktke_flwr.privacy.release import private_claims
from fktke_flwr.runs.plan import make_plan
from fktke_flwr.runs.registry import find_method
from fktke_flwr.settings import Settings
from fktke_flwr.simulation.client import simulated_context


def audit(contexts: Sequence[ClientContext], client: str | None) -> dict[str, tuple[Leak, Leak]]:
    """Return each client's ordinary and worst-case leak, or only that of the one named."""
    if client is not None and client not in (names := [one.spec.name for one in contexts]):
        raise FktkeError(
            f"the folder has no client {client!r}; its clients are {name_some(names, most=50)}"
        )
    if not find_method(strategy := contexts[0].settings.strategy).is_fktke:
        raise FktkeError(f"only fktke and fktke-paper can be audited, not {strategy}")
    leaks = {}
    for context in [one for one in contexts if client in (None, one.spec.name)]:
        if len(context.examples) < FEWEST_EXAMPLES:
            context.progress(
                f"warning: the client is skipped, as an audit needs {FEWEST_EXAMPLES} examples"
            )
        else:
            leaks[context.spec.name] = _audit_client(context)
    if not leaks:
        raise FktkeError(f"an audit needs {FEWEST_EXAMPLES} examples or more")
    return leaks


def federation_contexts(
    folder: Path, settings: Mapping[str, object], progress: Progress
) -> list[ClientContext]:
    """Return the contexts of a federation folder's honest clients, for an audit."""
    plan, _ = make_plan(folder.resolve(), settings, sending=False)
    honest = [name for name in plan.clients if name not in plan.faulty]
    return [simulated_context(plan, name, folder, joblib.cpu_count(), progress) for name in honest]


def _claimer(settings: Settings) -> Claimer:
    """Return what makes a client's claims as a run with these settings would."""
    if settings.epsilon is not None:
        return partial(_private_claims, noise=noise_for(settings.epsilon, settings.delta))
    return partial(EncodedClient.claims, kind=settings.sent_confidence)


def _private_claims(client: EncodedClient, noise: float) -> tuple[Tensor, Tensor]:
    public, examples = client.public.embeddings, client.examples.embeddings
    return private_claims(public, examples, client.labels, client.label_count, noise)


def _audit_client(context: ClientContext) -> tuple[Leak, Leak]:
    context.progress(f"auditing {len(context.examples):,} examples")
    if (context.spec.brought or context.spec.finetune_epochs) and context.settings.epsilon is None:
        context.progress("warning: a linear head stands in for the real model, which may leak more")
    encoded = encode_client(context, *untrained_models(context))
    warn_of_poor_coverage(context, encoded)
    return audit_membership(encoded, _claimer(context.settings), context.settings.seed)
