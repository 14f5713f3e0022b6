"""FedProx's server (Li et al., 2020)."""

from dataclasses import dataclass

from flwr.common import FitIns, Parameters
from flwr.server import ClientManager, strategy
from flwr.server.client_proxy import ClientProxy

from strategies.base import Config, Message
from strategies.fedavg import FedAvg


@dataclass
class FedProx(FedAvg):
    """Flower's own FedProx tells the clients how near to stay to the global model."""

    mu: float

    def __post_init__(self) -> None:
        super().__post_init__()
        self._flower = strategy.FedProx(
            proximal_mu=self.mu,
            fraction_fit=0,
            min_fit_clients=1,
            min_evaluate_clients=1,
            min_available_clients=1,
            fit_metrics_aggregation_fn=lambda _: {},
        )
        self._config: Config = {}

    def configure_fit(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, FitIns]]:
        """Have Flower word one instruction, and address it to the roster's clients."""
        [(_, instruction)] = self._flower.configure_fit(server_round, parameters, client_manager)
        self._config = instruction.config
        return super().configure_fit(server_round, parameters, client_manager)

    def instruction(self, name: str, number: int) -> Message:
        return self.result, self._config
