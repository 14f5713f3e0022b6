"""FedProx's server (Li et al., 2020)."""

from dataclasses import dataclass

from flwr.server import strategy

from strategies.base import Message
from strategies.fedavg import FedAvg


@dataclass
class FedProx(FedAvg):
    """Flower's FedProx aggregates, and the clients are told how near to stay to the result."""

    mu: float

    def __post_init__(self) -> None:
        super().__post_init__()
        self._flower = strategy.FedProx(
            proximal_mu=self.mu, fit_metrics_aggregation_fn=lambda _: {}
        )

    def instruction(self, name: str, number: int) -> Message:
        return self.result, {"proximal_mu": self.mu}
