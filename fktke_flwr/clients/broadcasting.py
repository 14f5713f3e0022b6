"""What a client says in a run: its claims on all public texts and probes, whatever the rounds."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from fktke_flwr.clients.context import ClientContext
from fktke_flwr.clients.private_claims import KeptReleases
from fktke_flwr.clients.releasing import inputs_of_release, kept_entries, make_release
from fktke_flwr.clients.training import encode_client, prepare
from fktke_flwr.editing.client_model import ClientModel
from fktke_flwr.errors import counted
from fktke_flwr.method.claims import Said, guarded_claims, unguarded_claims
from fktke_flwr.method.probes import confidences_of
from fktke_flwr.method.summaries import Summary, guarded_summary
from fktke_flwr.models.backbone import cached_features
from fktke_flwr.models.encoded import EncodedClient
from fktke_flwr.models.encoder import Encoder
from fktke_flwr.privacy.accounting import guarantee_of
from strategies.base import Config
from strategies.messages import Broadcast


@dataclass(frozen=True)
class Broadcaster:
    """The maker of one client's claims, which books them in the ledger before they leave."""

    context: ClientContext

    @cached_property
    def model(self) -> ClientModel:
        """The client's frozen parts, which are trained on first use."""
        return prepare(self.context)

    @cached_property
    def encoded(self) -> EncodedClient:
        """The client's examples and the public texts, as its models see them."""
        return encode_client(self.context, self.model.backbone, self.model.encoder)

    def require_room(self) -> None:
        """Refuse a broadcast that would pass the ceiling. A site's releases never do."""
        context, asked = self.context, guarantee_of(self.context.settings)
        is_paid_for = asked and (context.ledger.agreed or kept_entries(context))
        if context.has_a_say and not is_paid_for:
            context.ledger.require_room(asked)

    def book(self, *, release: bool = False) -> None:
        """Note what is about to be sent. Only a first release is made without being asked for."""
        context = self.context
        ledger = self.context.ledger
        asked = guarantee_of(self.context.settings)
        self.require_room()
        if not context.has_a_say:
            return
        if asked is None:
            ledger.note_unprotected(inputs_of_release(context))
            return
        encoder = self.model.encoder
        with ledger.lock():
            if release or not kept_entries(context):
                make_release(context, encoder, asked)
            ledger.note_sent(asked)
        if count := KeptReleases(context, encoder, kept_entries(context), asked).unreadable:
            context.progress(
                f"warning: {counted(count, 'older release')} cannot be sent, being of another"
                " encoder or of labels that are no longer known"
            )

    def claims(self, *, with_probes: bool = True) -> Broadcast:
        """Return what the peers hear. Under `epsilon` that is nothing before the first release."""
        context, encoder = self.context, self.model.encoder
        with_probes &= context.probe_centres > 0
        if asked := guarantee_of(context.settings):
            kept = KeptReleases(context, encoder, kept_entries(context), asked)
            on_texts, summary = kept.on_public_texts(), kept.summary() if with_probes else None
        else:
            on_texts = self._on_public_texts()
            summary = guarded_summary(self.encoded, context.probe_centres) if with_probes else None
        return packed(context, on_texts, summary and on_probes(context, encoder, summary))

    def _on_public_texts(self) -> Said:
        context, settings, model = self.context, self.context.settings, self.model
        if not (context.public and (settings.is_as_printed or context.spec.brought)):
            return guarded_claims(self.encoded, settings.confidence)
        scores = model.head.to("cpu").scores(cached_features(model.backbone, context.public))
        claims = unguarded_claims if settings.is_as_printed else guarded_claims
        return claims(self.encoded, settings.sent_confidence, scores)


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


def fingerprints(context: ClientContext) -> Config:
    """Return what lets the relay check that the client spoke of the run's texts and labels."""
    exchange = context.exchange
    probes = {"probes": exchange.probe_fingerprint} if context.probe_centres else {}
    return {"fingerprint": exchange.fingerprint, **probes}
