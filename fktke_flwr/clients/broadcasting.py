"""What a client says in a run: its claims on all public texts and probes, whatever the rounds."""

import hmac
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fktke_flwr.clients.context import ClientContext
from fktke_flwr.data.labels import spoken_names
from fktke_flwr.editing.client_model import ClientModel
from fktke_flwr.errors import RefusalError
from fktke_flwr.files import digest
from fktke_flwr.memory import migration
from fktke_flwr.method.claims import PrivateClaims, Said, guarded_claims, unguarded_claims
from fktke_flwr.method.probes import confidences_of
from fktke_flwr.method.release import MECHANISM
from fktke_flwr.method.summaries import Summary, guarded_summary
from fktke_flwr.models.backbone import cached_features
from fktke_flwr.models.encoded import EncodedClient
from fktke_flwr.models.encoder import Encoder
from fktke_flwr.models.vocabulary import whole_words
from fktke_flwr.privacy.ledger import Drawn, Sums, release_inputs
from strategies.base import Config
from strategies.messages import Broadcast


@dataclass(frozen=True)
class Broadcaster:
    """The maker of one client's claims, which books them in the ledger before they leave."""

    context: ClientContext
    model: ClientModel
    encoded: EncodedClient

    def book(self) -> None:
        """Note in the ledger what is about to be sent. Under `epsilon`, that draws the release."""
        ledger, settings, inputs = (
            self.context.ledger,
            self.context.settings,
            inputs_of_release(self.context),
        )
        if settings.epsilon is None:
            ledger.note_unprotected(inputs)
        else:
            ledger.release(inputs, settings.epsilon, settings.delta, self._draw)

    def claims(self, *, with_probes: bool = True) -> Broadcast:
        """Return what the peers hear."""
        context, encoder, inputs = self.context, self.model.encoder, inputs_of_release(self.context)
        if context.settings.epsilon is None:
            said = None
            if with_probes and context.probe_centres:
                said = on_probes(
                    context, encoder, guarded_summary(self.encoded, context.probe_centres)
                )
            return packed(context, self._on_public_texts(), said)
        if not context.ledger.has_released(inputs):
            # A client that was left out has made no release, and pays for none to take a delivery.
            nothing = torch.zeros(len(context.public))
            return packed(context, (nothing, nothing))
        broadcast, sums = context.ledger.released(inputs, len(context.labels))
        if not with_probes:
            return replace(broadcast, on_probes=None)
        return broadcast if sums else from_named_probes(context, encoder, broadcast)

    def _on_public_texts(self) -> Said:
        context, settings, model = self.context, self.context.settings, self.model
        if not (context.public and (settings.is_as_printed or context.spec.brought)):
            return guarded_claims(self.encoded, settings.confidence)
        scores = model.head.to("cpu").scores(cached_features(model.backbone, context.public))
        claims = unguarded_claims if settings.is_as_printed else guarded_claims
        return claims(self.encoded, settings.sent_confidence, scores)

    def _draw(self, noise: float) -> Drawn:
        """Make private claims. The task model has seen the examples, so it has no part in them."""
        if self.context.spec.predictions:
            raise RefusalError("epsilon cannot cover the client's predictions")
        context, encoder, secret = self.context, self.model.encoder, self.context.ledger.secret
        if secret:  # No two releases may share their noise, or their difference would have none.
            purpose = f"noise of {inputs_of_release(context)} under {encoder.backbone.identity}"
            purpose += f" as {encoder.backbone.reading} by mechanism {MECHANISM}"
            purpose += f" around {(100 * encoder.offset).round().int().tolist()}"
            secret = hmac.digest(secret, purpose.encode(), "sha256")
        known, public = set(self.encoded.public.keys), self.encoded.public.embeddings
        is_private = torch.tensor([key not in known for key in self.encoded.examples.keys])
        examples = encoder.independent_embeddings(context.examples.texts)[is_private]
        claims = PrivateClaims(public, len(context.labels))
        release = claims.space.release(examples, context.example_labels[is_private], noise, secret)
        summary = Summary.of_releases([release], len(encoder.offset))
        said = on_probes(context, encoder, summary) if context.probe_centres else None
        sums = Sums(
            values=release.sums.numpy().astype("<f4").tobytes(),
            labels=tuple(context.labels),
            encoder=encoder.backbone.identity,
            offset=tuple(encoder.offset.tolist()),
            public_set=digest(context.public),
        )
        return Drawn(packed(context, claims.of(release), said), sums)


def inputs_of_release(context: ClientContext) -> str:
    """Return the digest under which the ledger books the client's broadcast."""
    fingerprint, with_probes = context.exchange.fingerprint, context.probe_centres > 0
    return release_inputs(fingerprint, context.settings, context.examples, with_probes=with_probes)


def on_probes(context: ClientContext, encoder: Encoder, summary: Summary) -> Said:
    """Return a summary as claims on the probes."""
    return summary.labels, confidences_of(
        summary.centres, encoder.cached_embeddings(context.probes)
    )


def packed(
    context: ClientContext, on_public_texts: Said, on_probes: Said | None = None
) -> Broadcast:
    """Return claims as they travel."""
    labels, confidences = on_public_texts
    encoded = Broadcast.encode(labels.numpy(), confidences.numpy(), len(context.labels))
    return replace(encoded, on_probes=on_probes and packed(context, on_probes))


def unpacked(broadcast: Broadcast) -> tuple[Tensor, Tensor]:
    """Undo `packed`."""
    return torch.tensor(broadcast.labels.astype(int)), torch.tensor(broadcast.confidences).float()


def from_named_probes(context: ClientContext, encoder: Encoder, old: Broadcast) -> Broadcast:
    """Migrate a broadcast of release 0.2.0. No private text has a part, so it may be sent on."""
    if not old.on_probes:
        return old
    texts = migration.named_probes(whole_words(encoder.backbone.checkpoint), context.labels)
    probes, names = map(encoder.cached_embeddings, (texts, spoken_names(context.labels)))
    rows, is_noisy = (
        migration.by_centre(*unpacked(old.on_probes)),
        context.settings.epsilon is not None,
    )
    summary = migration.decoded(
        *rows, probes, migration.prior_of_names(names, probes), is_noisy=is_noisy
    )
    return replace(old, on_probes=packed(context, on_probes(context, encoder, summary)))


def fingerprints(context: ClientContext) -> Config:
    """Return what lets the relay check that the client spoke of the run's texts and labels."""
    exchange = context.exchange
    probes = {"probes": exchange.probe_fingerprint} if context.probe_centres else {}
    return {"fingerprint": exchange.fingerprint, **probes}
