"""FedAvg (McMahan et al., 2017). FedProx and MOON differ from it only at the client."""

from typing import cast

from flwr.common import NDArrays, parameters_to_ndarrays
from flwr.server import strategy
from flwr.server.client_proxy import ClientProxy

from strategies.base import CentralStrategy, Replies


class FedAvg(CentralStrategy):
    """Flower's FedAvg does the averaging. The roster samples, as Flower's sampling has no seed."""

    _flower = strategy.FedAvg(fit_metrics_aggregation_fn=lambda _: {})

    def combine(self, replies: Replies) -> NDArrays:
        # Flower wants each reply beside its node, and never looks at the node.
        results = [(cast(ClientProxy, None), reply) for reply in replies.values()]
        average, _ = self._flower.aggregate_fit(0, results, [])
        assert average, "a round has replies"
        return parameters_to_ndarrays(average)
