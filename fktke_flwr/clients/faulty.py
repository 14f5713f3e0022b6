"""A simulated peer that lies or is broken. docs/trust.md describes each kind of fault."""

from dataclasses import dataclass, replace

import torch
from flwr.client import NumPyClient
from flwr.common import NDArrays
from torch import Tensor
from torch.nn.functional import normalize

from fktke_flwr.clients.broadcasting import fingerprints, on_probes, packed
from fktke_flwr.clients.context import ClientContext
from fktke_flwr.clients.training import encode_client, untrained_models
from fktke_flwr.files import seed_from
from fktke_flwr.method.claims import PrivateClaims, Said, guarded_claims, unguarded_claims
from fktke_flwr.method.summaries import Summary, guarded_summary
from fktke_flwr.models.encoded import EncodedClient
from fktke_flwr.privacy.accounting import Guarantee
from fktke_flwr.settings import Fault
from strategies.base import Config

_INFLATION = 0.2


class FaultyClient(NumPyClient):
    """The client's broadcasts are well formed, so only screening can tell them from honest ones."""

    def __init__(self, context: ClientContext):
        self.context = context

    def fit(self, parameters: NDArrays, config: Config) -> tuple[NDArrays, int, Config]:
        """Make this round's broadcast."""
        context, settings, fault = self.context, self.context.settings, self.context.spec.fault
        assert fault, "only a faulty peer gets this client"
        backbone, encoder = untrained_models(context)
        honest = encode_client(context, backbone, encoder)
        noise = settings.epsilon and Guarantee(settings.epsilon, settings.delta).noise
        liar = Liar(fault, honest, context.spec.name, settings.seed)
        on_texts, summary = liar.claims(noise, context.probe_centres)
        said = (
            liar.distorted(on_probes(context, encoder, summary)) if context.probe_centres else None
        )
        broadcast = context.exchange.part(packed(context, on_texts, said), int(config["round"]))
        return broadcast.arrays, 0, fingerprints(context)

    def evaluate(self, parameters: NDArrays, config: Config) -> tuple[float, int, Config]:
        """Ignore the delivery."""
        return 0.0, 0, {}


@dataclass(frozen=True)
class Liar:
    """A peer with one fault, and with a copy of an honest client's examples."""

    fault: Fault
    honest: EncodedClient
    name: str
    seed: int

    def claims(self, noise: float | None, most_centres: int) -> tuple[Said, Summary]:
        """Return its claims on the public texts, and the summary that it has yet to distort."""
        honest, (count, width) = self.honest, self.honest.public.embeddings.shape
        if noise:
            private = PrivateClaims(honest.public.embeddings, honest.label_count)
            release = private.release(honest, noise)
            said, summary = private.of(release), Summary.of_releases([release], width)
        else:
            said, summary = guarded_claims(honest), guarded_summary(honest, most_centres)
        if self.fault == "huge-classes":
            # Whatever it has, every label gets a centre of full length.
            lacked = (summary.labels.bincount(minlength=honest.label_count) == 0).nonzero()[:, 0]
            strays = honest.examples.embeddings[lacked % len(honest.labels)]
            summary = Summary(
                torch.cat([summary.labels, lacked]), normalize(torch.cat([summary.centres, strays]))
            )
        said = self.distorted(said)
        if self.fault == "trained-on-public" and count:
            said = unguarded_claims(replace(honest, examples=honest.public, labels=said[0]), "full")
        return said, summary

    def distorted(self, said: Said) -> Said:
        """Return claims on public texts or on probes, as this peer sends them."""
        plotter = "" if self.fault.startswith("colluding") else self.name
        generator = torch.Generator().manual_seed(seed_from("fault", plotter, self.seed))
        wrong, (labels, confidences) = _derangement(self.honest.label_count, generator), said
        victims = labels == self.honest.labels.mode().values
        match self.fault:
            case "random":
                drawn = torch.randint(self.honest.label_count, labels.shape, generator=generator)
                return drawn, torch.rand(confidences.shape, generator=generator)
            case "permuted" | "trained-on-public" | "colluding-quietly":
                return wrong[labels], confidences
            case "max-confidence":
                return labels, torch.ones_like(confidences)
            case "inflated":
                return labels, (confidences + _INFLATION).clamp(max=1)
            case "single-class":
                return wrong[labels].where(victims, labels), confidences.index_fill(
                    0, victims.nonzero()[:, 0], 1
                )
            case "wrong-centre":
                return wrong[labels].where(victims, labels), confidences
            case "huge-classes":
                return labels, confidences
            case "colluding":
                return wrong[labels], torch.ones_like(confidences)


def _derangement(count: int, generator: torch.Generator) -> Tensor:
    """Map every label to another one."""
    order = torch.randperm(count, generator=generator)
    return order.roll(1)[order.argsort()]
