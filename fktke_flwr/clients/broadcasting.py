"""What a client says in a run: its claims on all public texts and probes, whatever the rounds."""

import hmac
from functools import cached_property

import torch
from torch import Tensor

from fktke_flwr.clients.context import ClientContext
from fktke_flwr.editing.client_model import ClientModel
from fktke_flwr.errors import RefusalError
from fktke_flwr.models.backbone import cached_features
from fktke_flwr.models.centres import claims_on_probes
from fktke_flwr.models.confidence import softmax_confidence
from fktke_flwr.models.crossval import EncodedClient
from fktke_flwr.privacy.guards import guarded_centres, guarded_claims, with_withheld_classes
from fktke_flwr.privacy.ledger import release_inputs
from fktke_flwr.privacy.private_claims import ReleaseReader
from fktke_flwr.privacy.release import MECHANISM
from strategies.base import Config
from strategies.messages import Broadcast

Said = tuple[Tensor, Tensor]
"""A label for each text, and the confidences."""


class Broadcaster:
    """The maker of one client's claims, which books them in the ledger before they leave."""

    def __init__(self, context: ClientContext, model: ClientModel, encoded: EncodedClient):
        self._context, self._model, self._encoded = context, model, encoded
        self._inputs = inputs_of_release(context)

    def booked(self) -> Broadcast:
        """Return the claims that are about to be sent, once the ledger has them."""
        ledger, settings = self._context.ledger, self._context.settings
        if settings.epsilon is not None:
            return ledger.release(self._inputs, settings.epsilon, settings.delta, self._draw)
        ledger.note_unprotected(self._inputs)
        return self.sent

    @cached_property
    def sent(self) -> Broadcast:
        """The claims that the peers hear."""
        context = self._context
        if context.settings.epsilon is not None:
            # A client that was left out has made no release, and pays for none to take a delivery.
            nothing = torch.zeros(len(context.public))
            return context.ledger.released(self._inputs) or packed(context, (nothing, nothing))
        if not context.probe_centres:
            return packed(context, self._on_public_texts)
        centres = guarded_centres(self._encoded, context.probe_centres)
        return packed(context, self._on_public_texts, claims_on_probes(centres, self._probes))

    @cached_property
    def kept(self) -> Broadcast:
        """What the client's own memory hears from it, which may be more than the guards let out."""
        sent, settings = self.sent, self._context.settings
        if settings.epsilon is not None or settings.is_as_printed:
            return sent
        claims = torch.tensor(sent.labels.astype(int)), torch.tensor(sent.confidences)
        own = packed(self._context, with_withheld_classes(self._encoded, *claims))
        return Broadcast(own.labels, own.confidence_levels, sent.on_probes)

    @property
    def _on_public_texts(self) -> Said:
        context, settings, model = self._context, self._context.settings, self._model
        if not (context.public and (settings.is_as_printed or context.spec.brought)):
            return guarded_claims(self._encoded, settings.confidence)
        scores = model.head.to("cpu").scores(cached_features(model.backbone, context.public))
        if settings.is_as_printed:
            return scores.argmax(dim=1), softmax_confidence(scores)
        return guarded_claims(self._encoded, settings.confidence, scores)

    @cached_property
    def _probes(self) -> Tensor:
        return self._model.encoder.cached_embeddings(self._context.probes)

    def _draw(self, noise: float) -> Broadcast:
        """Make private claims. The task model has seen the examples, so it has no part in them."""
        if self._context.spec.predictions:
            raise RefusalError("epsilon cannot cover the client's predictions")
        context, encoder, secret = self._context, self._model.encoder, self._context.ledger.secret
        if secret:  # No two releases may share their noise, or their difference would have none.
            purpose = f"noise of {self._inputs} under {encoder.backbone.identity}"
            purpose += f" as {encoder.backbone.reading} by mechanism {MECHANISM}"
            purpose += f" around {(100 * encoder.offset).round().int().tolist()}"
            secret = hmac.digest(secret, purpose.encode(), "sha256")
        known, public = set(self._encoded.public.keys), self._encoded.public.embeddings
        is_private = torch.tensor([key not in known for key in self._encoded.examples.keys])
        examples = encoder.independent_embeddings(context.examples.texts)[is_private]
        reader = ReleaseReader(public, len(context.labels), noise)
        release = reader.space.release(examples, context.example_labels[is_private], noise, secret)
        if not context.probe_centres:
            return packed(context, reader.claims(release))
        on_probes = claims_on_probes(reader.centres(release), self._probes)
        return packed(context, reader.claims(release), on_probes)


def inputs_of_release(context: ClientContext) -> str:
    """Return the digest under which the ledger books the client's broadcast."""
    fingerprint, with_probes = context.exchange.fingerprint, context.probe_centres > 0
    return release_inputs(fingerprint, context.settings, context.examples, with_probes=with_probes)


def packed(
    context: ClientContext, on_public_texts: Said, on_probes: Said | None = None
) -> Broadcast:
    """Return claims as they travel."""
    labels, confidences = on_public_texts
    encoded = Broadcast.encode(labels.numpy(), confidences.numpy(), len(context.labels))
    return Broadcast(
        encoded.labels, encoded.confidence_levels, on_probes and packed(context, on_probes)
    )


def fingerprints(context: ClientContext) -> Config:
    """Return what lets the relay check that the client spoke of the run's texts and labels."""
    exchange = context.exchange
    probes = {"probes": exchange.probe_fingerprint} if context.probe_centres else {}
    return {"fingerprint": exchange.fingerprint, **probes}
