"""FKT-KE's Flower client, which carries a participant's messages."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Self

from flwr.client import NumPyClient
from flwr.common import NDArrays

from fktke_flwr.clients.broadcasting import fingerprints
from fktke_flwr.clients.context import ClientContext
from fktke_flwr.clients.participant import Participant
from fktke_flwr.clients.remembering import changed_memories
from fktke_flwr.clients.scoring import interim_scores, is_interim, score_of_earlier
from fktke_flwr.clients.standalone import Labels, standalone_context
from fktke_flwr.data.frames import Table
from fktke_flwr.errors import RefusalError, name_some
from strategies.base import Config
from strategies.messages import unpack_deliveries
from strategies.sparse_relay import Shortlist

# Flower's replies have a field for the number of examples, which is private too.
_HIDDEN_COUNT = 0


class FktkeClient(NumPyClient):
    """The client of `fktke`, of `fktke-paper`, and of every mix of their settings."""

    def __init__(self, context: ClientContext):
        self.context, self._participant = context, Participant(context)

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

        `examples` and `test` have the columns `text` and `label`. All clients need the same
        `labels` and `public` texts. The client has a site's defaults: no record ever costs more
        than ε = 4, and no score leaves it.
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
        self._participant.warm_up()

    def release(self) -> None:
        """Release the records that wait. From now on, every broadcast carries them too."""
        self._participant.broadcast(release=True)

    def fit(self, parameters: NDArrays, config: Config) -> tuple[NDArrays, int, Config]:
        """Remember the earlier rounds' broadcasts, and make this round's."""
        self._receive(parameters, config)
        broadcast = self._participant.broadcast(int(config["round"]))
        metrics = fingerprints(self.context) | {"sparse": self._wants_sparse_relay()}
        return broadcast.arrays, _HIDDEN_COUNT, metrics

    def evaluate(self, parameters: NDArrays, config: Config) -> tuple[float, int, Config]:
        """Remember the final round's broadcasts. A run's scores stay with the client."""
        if is_interim(context := self.context, config):
            self._receive(parameters, config)
            return 0.0, _HIDDEN_COUNT, interim_scores(context, context.folder)
        replaced = score_of_earlier(context)
        self._receive(parameters, config)
        if absent := json.loads(str(config.get("absent", "[]"))):
            context.progress(f"no broadcast came from {name_some(absent):.1000}")
        scores = self._participant.finish(replaced)
        if context.shares_scores and context.test and context.settings.epsilon is None:
            shared: Config = {key: one for key, one in scores.items() if one is not None}
            return 1 - float(shared["accuracy_after"]), len(context.test), shared
        return 0.0, _HIDDEN_COUNT, {}

    def _wants_sparse_relay(self) -> bool:
        """Tell whether the client asks for it, and leaves the judging of its peers to the relay."""
        spec = self.context.spec
        if spec.relay == "full" or self.context.settings.is_as_printed:
            return False
        changes = (one.changes for one in changed_memories(self.context))
        listed = any(one.blocked_peers | one.vouched_peers for one in changes)
        return spec.screening and not (spec.block or spec.vouch or listed)

    def _receive(self, arrays: NDArrays, config: Config) -> None:
        exchange = self.context.exchange
        if not config.get("sparse"):
            self._participant.receive(
                unpack_deliveries(arrays, str(config["deliveries"]), exchange)
            )
        elif self._wants_sparse_relay():
            sizes = exchange.public_size, exchange.label_count
            self._participant.receive_shortlist(Shortlist.decode(arrays[0], *sizes))
        else:
            raise RefusalError("the client screens its peers itself, and needs all their claims")
