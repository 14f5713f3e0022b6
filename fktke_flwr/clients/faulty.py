"""A simulated peer that lies or is broken. docs/trust.md describes each kind of fault."""

from dataclasses import replace

import torch
from flwr.client import NumPyClient
from flwr.common import NDArrays
from torch import Tensor

from fktke_flwr.clients.broadcasting import Said, fingerprints, packed
from fktke_flwr.clients.context import ClientContext
from fktke_flwr.clients.training import encode_client, untrained_models
from fktke_flwr.files import seed_from
from fktke_flwr.models.centres import claims_on_probes
from fktke_flwr.models.crossval import EncodedClient
from fktke_flwr.privacy.guards import guarded_centres, guarded_claims
from fktke_flwr.settings import Fault
from strategies.base import Config

_INFLATION = 0.2


class FaultyClient(NumPyClient):
    """The client's broadcasts are well formed, so only screening can tell them from honest ones."""

    def __init__(self, context: ClientContext):
        self.context = context

    def fit(self, parameters: NDArrays, config: Config) -> tuple[NDArrays, int, Config]:
        """Make this round's broadcast."""
        context, spec = self.context, self.context.spec
        assert spec.fault, "only a faulty peer gets this client"
        backbone, encoder = untrained_models(context)
        honest = encode_client(context, backbone, encoder)
        faulty, on_probes = (spec.fault, honest, spec.name, context.settings.seed), None
        if context.probe_centres:
            probes = encoder.cached_embeddings(context.probes)
            on_probes = faulty_probe_claims(*faulty, probes, context.probe_centres)
        broadcast = packed(context, faulty_claims(*faulty), on_probes)
        return (
            context.exchange.part(broadcast, int(config["round"])).arrays,
            0,
            fingerprints(context),
        )

    def evaluate(self, parameters: NDArrays, config: Config) -> tuple[float, int, Config]:
        """Ignore the delivery."""
        return 0.0, 0, {}


def faulty_claims(fault: Fault, honest: EncodedClient, name: str, seed: int) -> Said:
    """Return a label and a confidence for each public text, from a peer with these examples."""
    labels, confidences = _distorted(fault, honest, name, seed, guarded_claims(honest))
    if fault == "trained-on-public" and len(labels):
        return replace(honest, examples=honest.public, labels=labels).unguarded_claims()
    return labels, confidences


def faulty_probe_claims(
    fault: Fault, honest: EncodedClient, name: str, seed: int, probes: Tensor, most_centres: int
) -> Said:
    """Return the same peer's claims on probes."""
    labels, confidences = claims_on_probes(guarded_centres(honest, most_centres), probes)
    labels, distorted = _distorted(fault, honest, name, seed, (labels, confidences))
    return labels, distorted * (confidences > 0)


def _distorted(fault: Fault, honest: EncodedClient, name: str, seed: int, said: Said) -> Said:
    plotter = "" if fault.startswith("colluding") else name
    generator = torch.Generator().manual_seed(seed_from("fault", plotter, seed))
    wrong, (labels, confidences) = _derangement(honest.label_count, generator), said
    match fault:
        case "random":
            drawn = torch.randint(honest.label_count, labels.shape, generator=generator)
            return drawn, torch.rand(confidences.shape, generator=generator)
        case "permuted" | "trained-on-public" | "colluding-quietly":
            return wrong[labels], confidences
        case "max-confidence":
            return labels, torch.ones_like(confidences)
        case "inflated":
            return labels, (confidences + _INFLATION).clamp(max=1)
        case "single-class":
            victims = labels == honest.labels.mode().values
            return wrong[labels].where(victims, labels), confidences.masked_fill(victims, 1)
        case "wrong-centre":
            return wrong[labels].where(labels == honest.labels.mode().values, labels), confidences
        case "colluding":
            return wrong[labels], torch.ones_like(confidences)


def _derangement(count: int, generator: torch.Generator) -> Tensor:
    """Map every label to another one."""
    order = torch.randperm(count, generator=generator)
    return order.roll(1)[order.argsort()]
