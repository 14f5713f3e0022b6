"""FKT-KE's client: broadcast labels and confidences, and remember the peers'."""

from collections.abc import Mapping
from functools import cached_property, reduce

from flwr.client import NumPyClient
from flwr.common import NDArrays, Scalar

from fktke_flwr.clients.foresight import warn_of_poor_coverage
from fktke_flwr.clients.hearing import relay_standings, shortlisted_claims, whole_claims
from fktke_flwr.clients.ledger import release_inputs
from fktke_flwr.clients.preparation import prepare, rehearse
from fktke_flwr.clients.remembering import lessons_by_peer, own_anchors, remarks_on
from fktke_flwr.clients.scoring import score_locally
from fktke_flwr.clients.site import Site
from fktke_flwr.data.federation import exchange_fingerprint
from fktke_flwr.memory.anchors import Anchors
from fktke_flwr.memory.contents import Memory, Rule
from fktke_flwr.memory.store import MemoryStore
from fktke_flwr.models.confidence import sureness
from fktke_flwr.models.features import cached_features
from fktke_flwr.models.private import private_claims
from fktke_flwr.models.rehearsal import Rehearsal
from fktke_flwr.phrases import name_some
from strategies.broadcast import Broadcast, rows_of_round
from strategies.delivery import Delivery, unpack
from strategies.shortlist import Shortlist

# Flower has a field for the number of examples. That is private too.
_UNTOLD = 0


class FktkeClient(NumPyClient):
    """It serves `fktke`, `fktke-paper`, and the settings that lead from one to the other."""

    def __init__(self, site: Site):
        self._site, settings = site, site.settings
        self._fingerprint = exchange_fingerprint(site.public, site.labels)
        self._inputs = release_inputs(self._fingerprint, settings, site.examples)
        # Refusals come before any training, and before anything is sent.
        site.ledger.require_room(self._inputs, settings.epsilon, settings.delta)
        spec = site.spec
        judges_for_itself = not spec.screening or bool(spec.block or spec.vouch)
        if site.earlier_folder:
            earlier, _ = MemoryStore(site.earlier_folder).read()
            earlier.require_continuable(settings.strategy, site.labels, site.public)
            judges_for_itself |= bool(earlier.forgotten_peers or earlier.vouched_peers)
        # The relay would cut the claims by its own judgement of the peers.
        self._sparse = spec.relay == "sparse" and not (judges_for_itself or settings.is_as_printed)
        self._bundle = prepare(site)
        self._embed = self._bundle.encoder.cached_embeddings

    def fit(
        self, parameters: NDArrays, config: dict[str, Scalar]
    ) -> tuple[NDArrays, int, dict[str, Scalar]]:
        """Remember the earlier rounds' broadcasts, and make this round's."""
        site, number = self._site, int(config["round"])
        self._remember(parameters, config)
        if number == 1:
            warn_of_poor_coverage(site, self._rehearsal)
        rows = self._rows(number)
        broadcast = self._broadcast(rows)
        site.report(f"labelled {len(rows):,} public texts")
        if number == 1 and site.settings.epsilon is not None:
            site.report(site.ledger.statement())
        return broadcast.arrays, _UNTOLD, {"fingerprint": self._fingerprint, "sparse": self._sparse}

    def evaluate(
        self, parameters: NDArrays, config: dict[str, Scalar]
    ) -> tuple[float, int, dict[str, Scalar]]:
        """Remember the final round's broadcasts. The scores stay at the site."""
        site = self._site
        self._remember(parameters, config)
        memory, _ = MemoryStore(site.folder).read()
        for remark in remarks_on(memory):
            site.report(remark)
        beside = {
            "margin": memory.restraint.margin,
            "held_out_loss": memory.restraint.loss,
            "epsilon_spent": site.ledger.spent(),
        }
        score_locally(site, beside, lessons_by_peer(memory, site.examples))
        return 0.0, _UNTOLD, {}

    @cached_property
    def _rehearsal(self) -> Rehearsal:
        return rehearse(self._site, self._bundle.backbone, self._bundle.encoder)

    def _anchors(self) -> Anchors:
        site = self._site
        if site.settings.is_as_printed or not site.settings.anchors:
            return Anchors([], self._embed([]))
        own = own_anchors(site.examples, list(site.labels), self._rehearsal)
        described = {label: text for label, text in site.labels.items() if text}
        texts = list(described.values())
        return own + Anchors.of("description", texts, list(described), self._embed(texts))

    def _rows(self, number: int) -> range:
        return rows_of_round(number, self._site.settings.rounds, len(self._site.public))

    @cached_property
    def _whole_broadcast(self) -> Broadcast:
        """The claims on all public texts at once, so that the number of rounds changes none."""
        site, settings = self._site, self._site.settings
        if settings.epsilon is not None:
            return site.ledger.release(self._inputs, settings.epsilon, settings.delta, self._draw)
        site.ledger.note_unprotected(self._inputs)
        scores = self._bundle.head.scores(cached_features(self._bundle.backbone, site.public))
        public, own = self._embed(site.public), self._embed(site.examples.texts)
        confidences = sureness(settings.sent_confidence, scores, public, own, site.example_labels)
        return Broadcast.encode(scores.argmax(dim=1).numpy(), confidences.numpy(), scores.shape[1])

    def _draw(self, noise: float) -> Broadcast:
        """Make private claims. The task model has seen the examples, so it has no part in them."""
        site, count = self._site, len(self._site.labels)
        examples = self._bundle.encoder.independent_embeddings(site.examples.texts)
        said = private_claims(self._embed(site.public), examples, site.example_labels, count, noise)
        return Broadcast.encode(said[0].numpy(), said[1].numpy(), count)

    def _broadcast(self, rows: range) -> Broadcast:
        return Broadcast(*(array[rows] for array in self._whole_broadcast.arrays))

    def _remember(self, arrays: NDArrays, config: Mapping[str, Scalar]) -> None:
        site, store = self._site, MemoryStore(self._site.folder)
        if config.get("sparse"):
            shortlist = Shortlist.decode(arrays[0], len(site.public), len(site.labels))
            store.replace(lambda: self._take_shortlist(self._first_memory(), shortlist))
            return
        sizes = site.settings.rounds, len(site.public), len(site.labels)
        if not (deliveries := unpack(arrays, str(config["deliveries"]), *sizes)):
            return
        # The first round starts afresh, so a resumed run repeats the steps of an unbroken one.
        is_begun = deliveries[0].number > 1 and store.path.exists()

        def grown() -> Memory:
            memory = store.read()[0] if is_begun else self._first_memory()
            return reduce(self._take_in, deliveries, memory)

        store.replace(grown)

    def _take_in(self, memory: Memory, delivery: Delivery) -> Memory:
        site, rows = self._site, self._rows(delivery.number)
        texts = [site.public[row] for row in rows]
        said = whole_claims(texts, [site.spec.name], Broadcast.stack([self._broadcast(rows)]))
        claims = whole_claims(texts, delivery.peers, delivery.broadcasts).merged(said)
        if ignored := sorted(memory.forgotten_peers & set(delivery.peers)):
            site.report(f"ignores the blocked {name_some(ignored)}")
        row_of = {text: row for row, text in enumerate(site.public)}
        return memory.told(claims, self._embed(site.public)[[row_of[t] for t in claims.texts]])

    def _take_shortlist(self, memory: Memory, shortlist: Shortlist) -> Memory:
        site = self._site
        claims = shortlisted_claims(site.public, site.spec.name, self._whole_broadcast, shortlist)
        return memory.told(claims, self._embed(site.public), relay_standings(shortlist))

    def _first_memory(self) -> Memory:
        site, spec, settings = self._site, self._site.spec, self._site.settings
        rule = Rule(
            settings.strategy,
            settings.lambda_similarity,
            settings.lambda_strength,
            settings.lambda_resonance,
            spec.query,
            spec.screening,
            spec.harm_tolerance,
            pooling=settings.pooling,
        )
        bundle = self._bundle
        memory = Memory.blank(spec.name, bundle.id, rule, bundle.labels, self._anchors())
        if site.earlier_folder:
            memory = memory.inheriting(MemoryStore(site.earlier_folder).read()[0], self._embed)
        return memory.presuming(spec.block, spec.vouch)
