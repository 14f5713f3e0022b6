"""A client's part in an exchange, whatever carries its messages: Flower or files."""

from collections.abc import Sequence
from functools import cached_property, reduce

from torch import Tensor

from fktke_flwr.clients.broadcasting import Broadcaster
from fktke_flwr.clients.context import ClientContext
from fktke_flwr.clients.coverage import warn_of_poor_coverage
from fktke_flwr.clients.hearing import with_broadcasts, with_shortlist
from fktke_flwr.clients.remembering import remarks_on, starting_memory, traces_by_peer
from fktke_flwr.clients.scoring import keep_own_names, score_locally
from fktke_flwr.editing.client_model import ClientModel
from fktke_flwr.errors import counted, name_some
from fktke_flwr.evaluation.metrics import Scores
from fktke_flwr.memory.heard import Heard
from fktke_flwr.memory.memory import Memory
from fktke_flwr.memory.store import MemoryStore
from fktke_flwr.method.calibration import HarmLimit
from strategies.messages import Broadcast, Delivery
from strategies.sparse_relay import Shortlist


class Participant:
    """It keeps nothing between two messages but the client's folder."""

    def __init__(self, context: ClientContext):
        self.context, self._store = context, MemoryStore(context.folder)
        self._broadcaster = Broadcaster(context)
        if context.earlier_folder:  # Refusals come before any training.
            earlier = MemoryStore(context.earlier_folder).read()
            earlier.require_continuable(context.settings.strategy, context.public)

    @property
    def model(self) -> ClientModel:
        """The client's frozen parts, which are trained on first use."""
        return self._broadcaster.model

    def warm_up(self) -> None:
        """Do the work that comes before any message, and that other runs may share."""
        self._embed(self.context.probes)
        _ = self._broadcaster.encoded

    def check_coverage(self) -> None:
        """Warn the operator of the classes that the client cannot teach."""
        warn_of_poor_coverage(self.context, self._broadcaster.encoded)

    def broadcast(self, number: int = 1, *, release: bool = False) -> Broadcast:
        """Return a round's claims, once the ledger has them. `release` adds the waiting records."""
        context, is_first = self.context, number == 1 or not self._store.path.exists()
        self._broadcaster.require_room()
        if is_first:
            self.check_coverage()
        self._broadcaster.book(release=release)
        broadcast = context.exchange.part(self._broadcaster.claims(), number)
        sizes = {
            "public text": len(broadcast.labels),
            "probe": len(context.probes) * bool(broadcast.on_probes),
        }
        labelled = [counted(size, noun) for noun, size in sizes.items() if size]
        context.progress(f"labelled {' and '.join(labelled) or 'nothing'}")
        if is_first and context.settings.epsilon is not None:
            context.progress(context.ledger.statement())
        return broadcast

    def receive(self, deliveries: Sequence[Delivery]) -> None:
        """Add some rounds of the peers' broadcasts to the memory."""
        if not deliveries:
            return
        _ = self.model  # Training makes the folder, and must not hold the memory's lock.
        with self._store.lock():
            # The first round starts afresh, so a resumed run repeats an unbroken one's steps.
            is_begun = deliveries[0].number > 1 and self._store.path.exists()
            so_far = self._store.read() if is_begun else self._starting_memory()
            self._store.write(reduce(self._with_delivery, deliveries, so_far))

    def receive_shortlist(self, shortlist: Shortlist) -> None:
        """Make the memory of what a sparse relay has kept of all rounds."""
        context, public = self.context, self._embed(self.context.public)
        with self._store.lock():
            memory = self._starting_memory()
            heard = with_shortlist(memory.heard, context, shortlist, self._own_claims, public)
            self._store.write(memory.hearing(heard))

    def memory_of(self, heard: Heard) -> Memory:
        """Return the memory that has heard this of the peers, and nothing else."""
        return self._with_delivery(self._starting_memory().hearing(heard), Delivery(1, {}))

    def finish(self, replaced_accuracy: float | None) -> Scores:
        """Give the classifier its own names, score it, and tell the operator how it stands."""
        context, fitted = self.context, self._store.read_fitted()
        for remark in remarks_on(fitted):
            context.progress(remark)
        limit = fitted.learnt.harm_limit if fitted.learnt else HarmLimit()
        beside = {
            "margin": limit.margin,
            "held_out_loss": limit.loss,
            "epsilon_spent": context.ledger.spent(),
        }
        keep_own_names(context)
        scores = score_locally(
            context, beside, traces_by_peer(fitted, context.examples), fitted.standings
        )
        if replaced_accuracy is not None:
            context.progress(
                f"the classifier that this one replaces has an accuracy of {replaced_accuracy:.1%}"
            )
        return scores

    @cached_property
    def _own_claims(self) -> Broadcast:
        """What the memory hears from the client itself. Its examples stand for its centres."""
        return self._broadcaster.claims(with_probes=not self.context.settings.anchors)

    def _embed(self, texts: Sequence[str]) -> Tensor:
        return self.model.encoder.cached_embeddings(texts)

    def _starting_memory(self) -> Memory:
        return starting_memory(self.context, self.model, self._broadcaster.encoded)

    def _with_delivery(self, memory: Memory, delivery: Delivery) -> Memory:
        context, number = self.context, delivery.number
        if ignored := sorted(memory.changes.blocked_peers.intersection(delivery.broadcasts)):
            context.progress(f"ignores the blocked peers {name_some(ignored)}")
        own = {context.spec.name: context.exchange.part(self._own_claims, number)}
        whole = Delivery(number, {**delivery.broadcasts, **own})
        return memory.hearing(with_broadcasts(memory.heard, context, whole, self._embed))
