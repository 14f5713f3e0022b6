"""What a client can find out before it sends anything: what it would leak, and cannot teach."""

from functools import partial
from typing import TYPE_CHECKING

from torch import Tensor

from fktke_flwr.clients.ledger import noise_for
from fktke_flwr.clients.site import Site
from fktke_flwr.data.queries import own_classes
from fktke_flwr.models.confidence import softmax_confidence
from fktke_flwr.models.coverage import is_covered
from fktke_flwr.models.private import private_claims
from fktke_flwr.models.rehearsal import Rehearsal
from fktke_flwr.phrases import name_some
from fktke_flwr.settings import SharedSettings

if TYPE_CHECKING:  # The audit's SciPy would slow every client's start.
    from fktke_flwr.evaluation.membership import Claimer


def warn_of_poor_coverage(site: Site, rehearsal: Rehearsal) -> None:
    """Name the client's classes that its peers cannot learn, since no public text shows them."""
    own, labels = own_classes(site.examples.labels), list(site.labels)
    public, examples = rehearsal.public.embeddings, rehearsal.examples.embeddings
    uncovered = [
        label
        for label in sorted(own)
        if not is_covered(public, examples[rehearsal.labels == labels.index(label)])
    ]
    if uncovered:
        site.report(
            f"warning: the public set has hardly any text like {len(uncovered)} of its {len(own)}"
            f" classes, so it cannot teach {name_some(uncovered, most=len(uncovered))}"
        )


def claimer(settings: SharedSettings) -> "Claimer":
    """Return what makes a rehearsal's claims as a run with these settings would."""
    if settings.epsilon is not None:
        return partial(_private_claims, noise=noise_for(settings.epsilon, settings.delta))
    return _softmax_claims if settings.strategy == "fktke-paper" else Rehearsal.claims


def _private_claims(client: Rehearsal, noise: float) -> tuple[Tensor, Tensor]:
    public, examples = client.public.embeddings, client.examples.embeddings
    return private_claims(public, examples, client.labels, client.label_count, noise)


def _softmax_claims(client: Rehearsal) -> tuple[Tensor, Tensor]:
    scores = client.scores(client.public)
    return scores.argmax(dim=1), softmax_confidence(scores)
