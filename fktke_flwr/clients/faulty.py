"""A simulated peer that lies or is broken. docs/trust.md describes each kind of fault."""

from dataclasses import replace

import torch
from flwr.client import NumPyClient
from flwr.common import NDArrays
from torch import Tensor

from fktke_flwr.clients.context import ClientContext
from fktke_flwr.clients.training import encode_client, untrained_models
from fktke_flwr.data.federation import exchange_fingerprint
from fktke_flwr.files import seed_from
from fktke_flwr.models.crossval import EncodedClient
from fktke_flwr.privacy.guards import guarded_claims
from fktke_flwr.settings import Fault
from strategies.base import Config
from strategies.messages import Broadcast, rows_of_round

_INFLATION = 0.2


class FaultyClient(NumPyClient):
    """The client's broadcasts are well formed, so only screening can tell them from honest ones."""

    def __init__(self, context: ClientContext):
        self.context = context

    def fit(self, parameters: NDArrays, config: Config) -> tuple[NDArrays, int, Config]:
        """Make this round's broadcast."""
        context, spec = self.context, self.context.spec
        assert spec.fault, "only a faulty peer gets this client"
        honest = encode_client(context, *untrained_models(context))
        labels, confidence = faulty_claims(spec.fault, honest, spec.name, context.settings.seed)
        rows = rows_of_round(int(config["round"]), context.settings.rounds, len(context.public))
        claims = labels[rows].numpy(), confidence[rows].numpy()
        broadcast = Broadcast.encode(*claims, len(context.labels))
        fingerprint = exchange_fingerprint(context.public, context.labels)
        return broadcast.arrays, 0, {"fingerprint": fingerprint}

    def evaluate(self, parameters: NDArrays, config: Config) -> tuple[float, int, Config]:
        """Ignore the delivery."""
        return 0.0, 0, {}


def faulty_claims(
    fault: Fault, honest: EncodedClient, name: str, seed: int
) -> tuple[Tensor, Tensor]:
    """Return a label and a confidence for each public text, from a peer with these examples."""
    plotter = "" if fault == "colluding" else name
    generator = torch.Generator().manual_seed(seed_from("fault", plotter, seed))
    wrong = _derangement(honest.label_count, generator)
    labels, confidences = guarded_claims(honest)
    match fault:
        case "random":
            drawn = torch.randint(honest.label_count, labels.shape, generator=generator)
            return drawn, torch.rand(labels.shape, generator=generator)
        case "permuted":
            return wrong[labels], confidences
        case "max-confidence":
            return labels, torch.ones_like(confidences)
        case "inflated":
            return labels, (confidences + _INFLATION).clamp(max=1)
        case "trained-on-public":
            return replace(honest, examples=honest.public, labels=wrong[labels]).unguarded_claims()
        case "single-class":
            victims = labels == honest.labels.mode().values
            return wrong[labels].where(victims, labels), confidences.masked_fill(victims, 1)
        case "colluding":
            return wrong[labels], torch.ones_like(confidences)


def _derangement(count: int, generator: torch.Generator) -> Tensor:
    """Map every label to another one."""
    order = torch.randperm(count, generator=generator)
    return order.roll(1)[order.argsort()]
