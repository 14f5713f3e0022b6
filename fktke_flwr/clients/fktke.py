"""FKT-KE's client: broadcast labels and confidences, and remember the peers'."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property, reduce
from pathlib import Path
from typing import Self

from flwr.client import NumPyClient
from flwr.common import NDArrays
from torch import Tensor

from fktke_flwr.clients.broadcasting import Broadcaster, fingerprints, inputs_of_release
from fktke_flwr.clients.context import ClientContext
from fktke_flwr.clients.memory_update import (
    changed_memories,
    full_relay_claims,
    measurements,
    relay_standings,
    remarks_on,
    sparse_relay_claims,
    starting_memory,
    traces_by_peer,
)
from fktke_flwr.clients.scoring import (
    interim_scores,
    is_interim,
    keep_own_names,
    score_locally,
    score_of_earlier,
)
from fktke_flwr.clients.standalone import Labels, standalone_context
from fktke_flwr.clients.training import encode_client, prepare, warn_of_poor_coverage
from fktke_flwr.data.frames import Table
from fktke_flwr.editing.client_model import ClientModel
from fktke_flwr.errors import RefusalError, counted, name_some
from fktke_flwr.memory.fitting import refit
from fktke_flwr.memory.judging import screened
from fktke_flwr.memory.memory import Memory
from fktke_flwr.memory.probe_claims import ProbeClaims
from fktke_flwr.memory.store import MemoryStore
from fktke_flwr.models.crossval import EncodedClient
from strategies.base import Config
from strategies.messages import Delivery, unpack_deliveries
from strategies.sparse_relay import Shortlist

# Flower's replies have a field for the number of examples, which is private too.
_HIDDEN_COUNT = 0


class FktkeClient(NumPyClient):
    """The client of `fktke`, of `fktke-paper`, and of every mix of their settings."""

    def __init__(self, context: ClientContext):
        self.context, settings = context, context.settings
        # Refusals come before any training, and before anything is sent.
        context.ledger.require_room(inputs_of_release(context), settings.epsilon, settings.delta)
        if context.earlier_folder:
            earlier = MemoryStore(context.earlier_folder).read().memory
            earlier.require_continuable(settings.strategy, context.public)

    @classmethod
    def from_examples(
        cls,
        examples: Table,
        labels: Labels,
        folder: str | Path,
        *,
        public: Table | Iterable[str] | None = None,
        test: Table | None = None,
        settings: Mapping[str, object] | None = None,
    ) -> Self:
        """Return the client for any Flower app. It has its folder's name, and is stored there.

        `examples` and `test` have the columns `text` and `label`. The scores on `test` go to the
        server, unless `epsilon` is set. All clients need the same `labels` and `public` texts.
        """
        given = settings or {}
        return cls(
            standalone_context(examples, labels, Path(folder).resolve(), public, test, given)
        )

    def get_properties(self, config: Config) -> Config:
        """Give the client's name, and the terms that a relay with none of its own takes over."""
        return {
            "client": self.context.spec.name,
            "exchange": json.dumps(asdict(self.context.exchange)),
        }

    def warm_up(self) -> None:
        """Do the work that comes before any message, and that other runs may share."""
        self._embed(self.context.probes)
        _ = self._encoded

    def fit(self, parameters: NDArrays, config: Config) -> tuple[NDArrays, int, Config]:
        """Remember the earlier rounds' broadcasts, and make this round's."""
        context, number = self.context, int(config["round"])
        is_first = number == 1 or not MemoryStore(context.folder).path.exists()
        self._remember(parameters, config)
        if is_first:
            warn_of_poor_coverage(context, self._encoded)
        broadcast = context.exchange.part(self._broadcaster.booked(), number)
        sizes = {"public text": broadcast, "probe": broadcast.on_probes}
        labelled = [
            counted(len(one.labels), noun) for noun, one in sizes.items() if one and len(one.labels)
        ]
        context.progress(f"labelled {' and '.join(labelled) or 'nothing'}")
        if is_first and context.settings.epsilon is not None:
            context.progress(context.ledger.statement())
        metrics = fingerprints(context) | {"sparse": self._wants_sparse_relay()}
        return broadcast.arrays, _HIDDEN_COUNT, metrics

    def evaluate(self, parameters: NDArrays, config: Config) -> tuple[float, int, Config]:
        """Remember the final round's broadcasts. A run's scores stay with the client."""
        if is_interim(self.context, config):
            self._remember(parameters, config)
            return 0.0, _HIDDEN_COUNT, interim_scores(self.context, self.context.folder)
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
        keep_own_names(context)
        scores = score_locally(context, beside, traces_by_peer(memory, context.examples))
        if replaced is not None:
            context.progress(
                f"the classifier that this one replaces has an accuracy of {replaced:.1%}"
            )
        if context.given_test and context.test and context.settings.epsilon is None:
            shared: Config = {key: one for key, one in scores.items() if one is not None}
            return 1 - float(shared["accuracy_after"]), len(context.test), shared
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
    def _model(self) -> ClientModel:
        return prepare(self.context)

    def _embed(self, texts: Sequence[str]) -> Tensor:
        return self._model.encoder.cached_embeddings(texts)

    @cached_property
    def _encoded(self) -> EncodedClient:
        return encode_client(self.context, self._model.backbone, self._model.encoder)

    @cached_property
    def _broadcaster(self) -> Broadcaster:
        return Broadcaster(self.context, self._model, self._encoded)

    def _remember(self, arrays: NDArrays, config: Config) -> None:
        """Add what the relay sent to the memory, screen the peers, refit it and store it."""
        context, store = self.context, MemoryStore(self.context.folder)
        _ = self._model  # Training makes the folder, and must not hold the memory's lock.
        sizes = len(context.public), len(context.labels)
        with store.lock():
            if config.get("sparse"):
                if not self._wants_sparse_relay():
                    raise RefusalError(
                        "the client screens its peers itself, and needs all their claims"
                    )
                memory = self._with_shortlist(Shortlist.decode(arrays[0], *sizes))
            elif deliveries := unpack_deliveries(
                arrays, str(config["deliveries"]), context.exchange
            ):
                # The first round starts afresh, so a resumed run repeats an unbroken one's steps.
                is_begun = deliveries[0].number > 1 and store.path.exists()
                so_far = store.read().memory if is_begun else self._starting_memory()
                memory = reduce(self._with_delivery, deliveries, so_far)
            else:
                return
            store.write(refit(screened(memory)))

    def _starting_memory(self) -> Memory:
        return starting_memory(self.context, self._model, self._encoded)

    def _with_delivery(self, memory: Memory, delivery: Delivery) -> Memory:
        context, exchange, number = self.context, self.context.exchange, delivery.number
        if ignored := sorted(memory.blocked_peers.intersection(delivery.broadcasts)):
            context.progress(f"ignores the blocked peers {name_some(ignored)}")
        own = exchange.part(self._broadcaster.kept, number)
        heard, rows = {**delivery.broadcasts, context.spec.name: own}, exchange.rows(number)
        claims = full_relay_claims([context.public[row] for row in rows], heard)
        memory = memory.with_claims(claims, self._embed(context.public)[rows])
        if not (said := measurements(heard, exchange.probe_rows(number), exchange.probe_count)):
            return memory
        probes, is_noisy = context.probes, context.settings.epsilon is not None
        return memory.with_probe_claims(ProbeClaims.of(probes, self._embed(probes), is_noisy, said))

    def _with_shortlist(self, shortlist: Shortlist) -> Memory:
        public, name = self.context.public, self.context.spec.name
        sent, kept = self._broadcaster.sent, self._broadcaster.kept
        claims = sparse_relay_claims(public, name, sent, kept, shortlist)
        memory = self._starting_memory()
        return memory.with_claims(claims, self._embed(public), relay_standings(shortlist))
