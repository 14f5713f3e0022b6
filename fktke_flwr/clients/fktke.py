"""FKT-KE's client: broadcast labels and confidences, and remember the peers'."""

import hmac
import json
from functools import cached_property, reduce

import torch
from flwr.client import NumPyClient
from flwr.common import NDArrays
from torch import Tensor

from fktke_flwr.clients.context import ClientContext
from fktke_flwr.clients.memory_update import (
    changed_memories,
    full_relay_claims,
    relay_standings,
    remarks_on,
    sparse_relay_claims,
    starting_memory,
    traces_by_peer,
)
from fktke_flwr.clients.scoring import score_locally, score_of_earlier
from fktke_flwr.clients.training import encode_client, prepare, warn_of_poor_coverage
from fktke_flwr.data.federation import exchange_fingerprint
from fktke_flwr.errors import name_some
from fktke_flwr.memory.memory import Memory
from fktke_flwr.memory.pooling import refit
from fktke_flwr.memory.store import MemoryStore
from fktke_flwr.models.backbone import cached_features
from fktke_flwr.models.confidence import softmax_confidence
from fktke_flwr.models.crossval import EncodedClient
from fktke_flwr.privacy.guards import guarded_claims, with_withheld_classes
from fktke_flwr.privacy.ledger import release_inputs
from fktke_flwr.privacy.release import private_claims
from strategies.base import Config
from strategies.messages import Broadcast, Delivery, rows_of_round, unpack_deliveries
from strategies.sparse_relay import Shortlist

# Flower's replies have a field for the number of examples, which is private too.
_HIDDEN_COUNT = 0


class FktkeClient(NumPyClient):
    """The client of `fktke`, of `fktke-paper`, and of every mix of their settings."""

    def __init__(self, context: ClientContext):
        self.context, settings = context, context.settings
        self._fingerprint = exchange_fingerprint(context.public, context.labels)
        self._inputs = release_inputs(self._fingerprint, settings, context.examples)
        # Refusals come before any training, and before anything is sent.
        context.ledger.require_room(self._inputs, settings.epsilon, settings.delta)
        if context.earlier_folder:
            earlier = MemoryStore(context.earlier_folder).read().memory
            earlier.require_continuable(settings.strategy, context.public)
        self._model = prepare(context)
        self._embed = self._model.encoder.cached_embeddings

    def fit(self, parameters: NDArrays, config: Config) -> tuple[NDArrays, int, Config]:
        """Remember the earlier rounds' broadcasts, and make this round's."""
        context, number = self.context, int(config["round"])
        is_first = number == 1 or not MemoryStore(context.folder).path.exists()
        self._remember(parameters, config)
        if is_first:
            warn_of_poor_coverage(context, self._encoded)
        rows = self._rows(number)
        broadcast = self._booked_broadcast().about(rows)
        context.progress(f"labelled {len(rows):,} public texts")
        if is_first and context.settings.epsilon is not None:
            context.progress(context.ledger.statement())
        metrics: Config = {"fingerprint": self._fingerprint, "sparse": self._wants_sparse_relay()}
        return broadcast.arrays, _HIDDEN_COUNT, metrics

    def evaluate(self, parameters: NDArrays, config: Config) -> tuple[float, int, Config]:
        """Remember the final round's broadcasts. The scores stay with the client."""
        context, replaced = self.context, score_of_earlier(self.context)
        self._remember(parameters, config)
        if absent := json.loads(str(config.get("absent", "[]"))):
            context.progress(f"no broadcast came from {name_some(absent):.1000}")
        memory, _ = MemoryStore(context.folder).read()
        for remark in remarks_on(memory):
            context.progress(remark)
        beside = {
            "margin": memory.harm_limit.margin,
            "held_out_loss": memory.harm_limit.loss,
            "epsilon_spent": context.ledger.spent(),
        }
        score_locally(context, beside, traces_by_peer(memory, context.examples))
        if replaced is not None:
            context.progress(
                f"the classifier that this one replaces has an accuracy of {replaced:.1%}"
            )
        return 0.0, _HIDDEN_COUNT, {}

    def _wants_sparse_relay(self) -> bool:
        """Tell whether the client asks for it, and leaves the judging of its peers to the relay."""
        spec = self.context.spec
        if spec.relay == "full" or self.context.settings.is_as_printed:
            return False
        listed = any(
            one.blocked_peers | one.vouched_peers for one in changed_memories(self.context)
        )
        return spec.screening and not (spec.block or spec.vouch or listed)

    @cached_property
    def _encoded(self) -> EncodedClient:
        return encode_client(self.context, self._model.backbone, self._model.encoder)

    def _rows(self, number: int) -> range:
        return rows_of_round(number, self.context.settings.rounds, len(self.context.public))

    def _booked_broadcast(self) -> Broadcast:
        """Return the claims that are about to be sent, once the ledger has them."""
        ledger, settings = self.context.ledger, self.context.settings
        if settings.epsilon is not None:
            return ledger.release(self._inputs, settings.epsilon, settings.delta, self._draw)
        ledger.note_unprotected(self._inputs)
        return self._sent_claims

    @cached_property
    def _sent_claims(self) -> Broadcast:
        """The claims on all public texts at once, so that the number of rounds changes none."""
        context, settings, model = self.context, self.context.settings, self._model
        if settings.epsilon is not None:
            # A client that was left out has made no release, and pays for none to take a delivery.
            nothing = torch.zeros(len(context.public))
            return context.ledger.released(self._inputs) or self._packed(nothing, nothing)
        if not (settings.is_as_printed or context.spec.brought):
            return self._packed(*guarded_claims(self._encoded, settings.confidence))
        scores = model.head.scores(cached_features(model.backbone, context.public))
        if settings.is_as_printed:
            return self._packed(scores.argmax(dim=1), softmax_confidence(scores))
        return self._packed(*guarded_claims(self._encoded, settings.confidence, scores))

    @cached_property
    def _own_claims(self) -> Broadcast:
        """What the client's own memory hears from it, which may be more than the guards let out."""
        sent, settings = self._sent_claims, self.context.settings
        if settings.epsilon is not None or settings.is_as_printed:
            return sent
        claims = torch.tensor(sent.labels.astype(int)), torch.tensor(sent.confidences)
        return self._packed(*with_withheld_classes(self._encoded, *claims))

    def _draw(self, noise: float) -> Broadcast:
        """Make private claims. The task model has seen the examples, so it has no part in them."""
        context, encoder, secret = self.context, self._model.encoder, self.context.ledger.secret
        if secret:  # No two releases may share their noise, or their difference would have none.
            purpose = f"noise of {self._inputs} under {encoder.backbone.identity}"
            secret = hmac.digest(secret, purpose.encode(), "sha256")
        public = set(self._encoded.public.keys)
        is_private = torch.tensor([key not in public for key in self._encoded.examples.keys])
        examples = encoder.independent_embeddings(context.examples.texts)[is_private]
        labels, count = context.example_labels[is_private], len(context.labels)
        return self._packed(
            *private_claims(self._embed(context.public), examples, labels, count, noise, secret)
        )

    def _packed(self, labels: Tensor, confidences: Tensor) -> Broadcast:
        return Broadcast.encode(labels.numpy(), confidences.numpy(), len(self.context.labels))

    def _remember(self, arrays: NDArrays, config: Config) -> None:
        """Add what the relay sent to the memory, screen the peers, refit it and store it."""
        context, store = self.context, MemoryStore(self.context.folder)
        sizes = len(context.public), len(context.labels)
        with store.lock():
            if config.get("sparse"):
                memory = self._with_shortlist(Shortlist.decode(arrays[0], *sizes))
            elif deliveries := unpack_deliveries(
                arrays, str(config["deliveries"]), context.settings.rounds, *sizes
            ):
                # The first round starts afresh, so a resumed run repeats an unbroken one's steps.
                is_begun = deliveries[0].number > 1 and store.path.exists()
                so_far = store.read().memory if is_begun else self._starting_memory()
                memory = reduce(self._with_delivery, deliveries, so_far)
            else:
                return
            store.write(refit(memory.screened()))

    def _starting_memory(self) -> Memory:
        return starting_memory(self.context, self._model, self._encoded)

    def _with_delivery(self, memory: Memory, delivery: Delivery) -> Memory:
        context, rows = self.context, self._rows(delivery.number)
        texts = [context.public[row] for row in rows]
        stacked = Broadcast.stack([self._own_claims.about(rows)])
        own = full_relay_claims(texts, [context.spec.name], stacked)
        claims = full_relay_claims(texts, delivery.peers, delivery.broadcasts).merged(own)
        if ignored := sorted(memory.blocked_peers & set(delivery.peers)):
            context.progress(f"ignores the blocked peers {name_some(ignored)}")
        row_of = {text: row for row, text in enumerate(context.public)}
        embeddings = self._embed(context.public)[[row_of[text] for text in claims.texts]]
        return memory.with_claims(claims, embeddings)

    def _with_shortlist(self, shortlist: Shortlist) -> Memory:
        public, name = self.context.public, self.context.spec.name
        claims = sparse_relay_claims(public, name, self._sent_claims, self._own_claims, shortlist)
        memory = self._starting_memory()
        return memory.with_claims(claims, self._embed(public), relay_standings(shortlist))
