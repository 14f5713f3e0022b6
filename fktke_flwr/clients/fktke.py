"""FKT-KE's client: broadcast labels and confidences, and remember the peers'."""

from functools import cached_property, reduce

from flwr.client import NumPyClient
from flwr.common import NDArrays

from fktke_flwr.clients.context import ClientContext
from fktke_flwr.clients.memory_update import (
    full_relay_claims,
    relay_standings,
    remarks_on,
    sparse_relay_claims,
    starting_memory,
    traces_by_peer,
)
from fktke_flwr.clients.scoring import score_locally
from fktke_flwr.clients.training import encode_client, prepare, warn_of_poor_coverage
from fktke_flwr.data.federation import exchange_fingerprint
from fktke_flwr.errors import name_some
from fktke_flwr.memory.memory import Memory
from fktke_flwr.memory.pooling import refit
from fktke_flwr.memory.store import MemoryStore
from fktke_flwr.models.backbone import cached_features
from fktke_flwr.models.confidence import claim_confidence
from fktke_flwr.models.crossval import EncodedClient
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
        spec = context.spec
        judges_for_itself = not spec.screening or bool(spec.block or spec.vouch)
        if context.earlier_folder:
            earlier, _ = MemoryStore(context.earlier_folder).read()
            earlier.require_continuable(settings.strategy, context.labels, context.public)
            judges_for_itself |= bool(earlier.blocked_peers or earlier.vouched_peers)
        # The relay would cut the claims by its own judgement of the peers.
        self._sparse = spec.relay == "sparse" and not (judges_for_itself or settings.is_as_printed)
        self._model = prepare(context)
        self._embed = self._model.encoder.cached_embeddings

    def fit(self, parameters: NDArrays, config: Config) -> tuple[NDArrays, int, Config]:
        """Remember the earlier rounds' broadcasts, and make this round's."""
        context, number = self.context, int(config["round"])
        self._remember(parameters, config)
        if number == 1:
            warn_of_poor_coverage(context, self._encoded)
        rows = self._rows(number)
        broadcast = self._broadcast(rows)
        context.progress(f"labelled {len(rows):,} public texts")
        if number == 1 and context.settings.epsilon is not None:
            context.progress(context.ledger.statement())
        metrics: Config = {"fingerprint": self._fingerprint, "sparse": self._sparse}
        return broadcast.arrays, _HIDDEN_COUNT, metrics

    def evaluate(self, parameters: NDArrays, config: Config) -> tuple[float, int, Config]:
        """Remember the final round's broadcasts. The scores stay with the client."""
        context = self.context
        self._remember(parameters, config)
        memory, _ = MemoryStore(context.folder).read()
        for remark in remarks_on(memory):
            context.progress(remark)
        beside = {
            "margin": memory.harm_limit.margin,
            "held_out_loss": memory.harm_limit.loss,
            "epsilon_spent": context.ledger.spent(),
        }
        score_locally(context, beside, traces_by_peer(memory, context.examples))
        return 0.0, _HIDDEN_COUNT, {}

    @cached_property
    def _encoded(self) -> EncodedClient:
        return encode_client(self.context, self._model.backbone, self._model.encoder)

    def _rows(self, number: int) -> range:
        return rows_of_round(number, self.context.settings.rounds, len(self.context.public))

    @cached_property
    def _whole_broadcast(self) -> Broadcast:
        """The claims on all public texts at once, so that the number of rounds changes none."""
        context, settings = self.context, self.context.settings
        if (epsilon := settings.epsilon) is not None:
            return context.ledger.release(self._inputs, epsilon, settings.delta, self._draw)
        context.ledger.note_unprotected(self._inputs)
        scores = self._model.head.scores(cached_features(self._model.backbone, context.public))
        public, own = self._embed(context.public), self._embed(context.examples.texts)
        confidences = claim_confidence(
            settings.sent_confidence, scores, public, own, context.example_labels
        )
        return Broadcast.encode(scores.argmax(dim=1).numpy(), confidences.numpy(), scores.shape[1])

    def _draw(self, noise: float) -> Broadcast:
        """Make private claims. The task model has seen the examples, so it has no part in them."""
        context, count = self.context, len(self.context.labels)
        examples = self._model.encoder.independent_embeddings(context.examples.texts)
        public = self._embed(context.public)
        labels, confidences = private_claims(public, examples, context.example_labels, count, noise)
        return Broadcast.encode(labels.numpy(), confidences.numpy(), count)

    def _broadcast(self, rows: range) -> Broadcast:
        return Broadcast(*(array[rows] for array in self._whole_broadcast.arrays))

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
        stacked = Broadcast.stack([self._broadcast(rows)])
        own = full_relay_claims(texts, [context.spec.name], stacked)
        claims = full_relay_claims(texts, delivery.peers, delivery.broadcasts).merged(own)
        if ignored := sorted(memory.blocked_peers & set(delivery.peers)):
            context.progress(f"ignores the blocked peers {name_some(ignored)}")
        row_of = {text: row for row, text in enumerate(context.public)}
        embeddings = self._embed(context.public)[[row_of[text] for text in claims.texts]]
        return memory.with_claims(claims, embeddings)

    def _with_shortlist(self, shortlist: Shortlist) -> Memory:
        public, name = self.context.public, self.context.spec.name
        claims = sparse_relay_claims(public, name, self._whole_broadcast, shortlist)
        memory = self._starting_memory()
        return memory.with_claims(claims, self._embed(public), relay_standings(shortlist))
