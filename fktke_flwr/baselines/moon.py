"""MOON's client (Li et al., 2021)."""

from torch import Tensor
from torch.nn.functional import cosine_similarity, cross_entropy, softplus

from fktke_flwr.baselines.fedavg import FedAvgClient
from fktke_flwr.models.baselines.networks import Architecture, Network
from fktke_flwr.models.baselines.training import Loss

_TEMPERATURE = 0.5


class MoonClient(FedAvgClient):
    """The client pulls its features towards the global model's, and away from its previous ones."""

    def _architecture(self) -> Architecture:
        return super()._architecture().with_extractor()

    def _trained(self, network: Network) -> Network:
        self.keep_network(super()._trained(network))
        return network

    def _loss(self, network: Network) -> Loss:
        inputs, labels = self.learner.inputs, self.learner.labels
        received, previous = network.features(inputs), self.kept_network(network).features(inputs)
        mu: float = self.options.mu

        def loss(rows: Tensor) -> Tensor:
            features = network.extract(inputs[rows])
            misfit = cross_entropy(network.classify(features), labels[rows])
            return misfit + mu * contrast(features, received[rows], previous[rows])

        return loss


def contrast(features: Tensor, received: Tensor, previous: Tensor) -> Tensor:
    """Return MOON's contrastive loss, which with one negative is a softplus."""
    lead = cosine_similarity(features, received) - cosine_similarity(features, previous)
    return softplus(-lead / _TEMPERATURE).mean()
