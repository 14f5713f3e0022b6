"""FKT-KE's client: broadcast labels and confidences, and remember the peers'."""

from collections import Counter
from collections.abc import Mapping
from functools import cached_property, reduce

import torch
from flwr.client import NumPyClient
from flwr.common import NDArrays, Scalar
from torch import Tensor

from fktke_flwr import limits
from fktke_flwr.clients.preparation import prepare
from fktke_flwr.clients.scoring import score_locally
from fktke_flwr.clients.site import Site
from fktke_flwr.data.federation import exchange_fingerprint
from fktke_flwr.memory.anchors import Anchors
from fktke_flwr.memory.claims import Claims
from fktke_flwr.memory.contents import Memory, Rule
from fktke_flwr.memory.store import MemoryStore
from fktke_flwr.models.confidence import familiarity, softmax_confidence
from fktke_flwr.models.features import cached_features
from fktke_flwr.phrases import name_some
from strategies.broadcast import Broadcast, rows_of_round
from strategies.delivery import Delivery, unpack

# Flower has a field for the number of examples. That is private too.
_UNTOLD = 0


class FktkeClient(NumPyClient):
    """The default method: confidence is familiarity, and the memory has anchors."""

    def __init__(self, site: Site):
        self._site = site
        if site.earlier_folder:  # Before any training, and before anything is sent.
            earlier, _ = MemoryStore(site.earlier_folder).read()
            earlier.require_continuable(site.settings.strategy, site.labels, site.public)
        self._bundle = prepare(site)
        self._embed = self._bundle.encoder.cached_embeddings

    def fit(
        self, parameters: NDArrays, config: dict[str, Scalar]
    ) -> tuple[NDArrays, int, dict[str, Scalar]]:
        """Remember the earlier rounds' broadcasts, and make this round's."""
        site, number = self._site, int(config["round"])
        self._remember(parameters, config)
        rows = self._rows(number)
        broadcast = self._broadcast(rows)
        site.report(f"labelled {len(rows):,} public texts")
        fingerprint = exchange_fingerprint(site.public, site.labels)
        return broadcast.arrays, _UNTOLD, {"fingerprint": fingerprint}

    def evaluate(
        self, parameters: NDArrays, config: dict[str, Scalar]
    ) -> tuple[float, int, dict[str, Scalar]]:
        """Remember the final round's broadcasts. The scores stay at the site."""
        self._remember(parameters, config)
        score_locally(self._site)
        return 0.0, _UNTOLD, {}

    def _confidence(self, scores: Tensor, embeddings: Tensor) -> Tensor:
        own_embeddings = self._embed(self._site.examples.texts)
        return familiarity(scores, embeddings, own_embeddings, self._site.example_labels)

    def _anchors(self) -> Anchors:
        examples = self._site.examples
        rows = _evenly_by_class(examples.labels, limits.OWN_EXAMPLES_IN_MEMORY)
        kept = examples.take(rows)
        own = Anchors.of("example", kept.texts, kept.labels, self._embed(examples.texts)[rows])
        described = {label: text for label, text in self._site.labels.items() if text}
        texts = list(described.values())
        return own + Anchors.of("description", texts, list(described), self._embed(texts))

    def _rows(self, number: int) -> range:
        return rows_of_round(number, self._site.settings.rounds, len(self._site.public))

    @cached_property
    def _whole_broadcast(self) -> Broadcast:
        """The claims on all public texts at once, so that the number of rounds changes none."""
        public = self._site.public
        scores = self._bundle.head.scores(cached_features(self._bundle.backbone, public))
        confidences = self._confidence(scores, self._embed(public))
        return Broadcast.encode(scores.argmax(dim=1).numpy(), confidences.numpy(), scores.shape[1])

    def _broadcast(self, rows: range) -> Broadcast:
        return Broadcast(*(array[rows] for array in self._whole_broadcast.arrays))

    def _remember(self, arrays: NDArrays, config: Mapping[str, Scalar]) -> None:
        site, store = self._site, MemoryStore(self._site.folder)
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
        said = _claims(texts, [site.spec.name], Broadcast.stack([self._broadcast(rows)]))
        claims = _claims(texts, delivery.peers, delivery.broadcasts).merged(said)
        if ignored := sorted(memory.forgotten_peers & set(delivery.peers)):
            site.report(f"ignores the forgotten {name_some(ignored)}")
        row_of = {text: row for row, text in enumerate(site.public)}
        return memory.told(claims, self._embed(site.public)[[row_of[t] for t in claims.texts]])

    def _first_memory(self) -> Memory:
        site, settings = self._site, self._site.settings
        rule = Rule(
            settings.strategy,
            settings.lambda_similarity,
            settings.lambda_strength,
            settings.lambda_resonance,
            site.spec.query,
        )
        bundle = self._bundle
        memory = Memory.blank(site.spec.name, bundle.id, rule, bundle.labels, self._anchors())
        if site.earlier_folder is None:
            return memory
        return memory.inheriting(MemoryStore(site.earlier_folder).read()[0], self._embed)


class PaperClient(FktkeClient):
    """The paper as printed: confidence is the softmax, and the memory holds conflicts only."""

    def _confidence(self, scores: Tensor, embeddings: Tensor) -> Tensor:
        return softmax_confidence(scores)

    def _anchors(self) -> Anchors:
        return Anchors([], self._embed([]))


def _claims(texts: list[str], clients: list[str], stacked: Broadcast) -> Claims:
    labels = torch.tensor(stacked.labels.T.astype(int))
    return Claims(texts, clients, labels, torch.tensor(stacked.confidences.T).float())


def _evenly_by_class(labels: list[str], most: int) -> list[int]:
    """Choose up to `most` rows. The largest classes give way first."""
    seen: Counter[str] = Counter()
    ranks = []
    for label in labels:
        ranks.append(seen[label])
        seen[label] += 1
    return sorted(sorted(range(len(labels)), key=ranks.__getitem__)[:most])
