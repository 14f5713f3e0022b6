"""FedProx's client (Li et al., 2020)."""

import torch
from torch import Tensor

from fktke_flwr.baselines.fedavg import FedAvgClient
from fktke_flwr.models.baselines.networks import Network
from fktke_flwr.models.baselines.training import Loss


class FedProxClient(FedAvgClient):
    """The client's loss holds its weights near those that it received."""

    def _loss(self, network: Network) -> Loss:
        return proximal(super()._loss(network), network, network, float(self.config["proximal_mu"]))


def proximal(loss: Loss, network: Network, anchor: Network, mu: float) -> Loss:
    """Add mu / 2 times the squared distance from the weights that `anchor` has now."""
    held = [weight.detach().clone() for weight in anchor.parameters()]

    def total(rows: Tensor) -> Tensor:
        pairs = zip(network.parameters(), held, strict=True)
        distance = torch.stack([(now - then).square().sum() for now, then in pairs]).sum()
        return loss(rows) + mu / 2 * distance.cpu()

    return total
