"""FedAvg (McMahan et al., 2017), and the methods that change only its local training."""

import torch
from flwr.common import NDArrays
from torch import Tensor
from torch.nn.functional import cosine_similarity, cross_entropy, softplus

from fktke_flwr.clients.learner import supervised
from fktke_flwr.clients.rival import RivalClient
from fktke_flwr.models.networks import Architecture, Network
from fktke_flwr.models.training import Loss
from strategies.rounds import Message

_FINE_TUNING_EPOCHS = 5
_MOON_TEMPERATURE = 0.5


class FedAvgClient(RivalClient):
    """Each round it trains the global model on its own examples, and sends it back."""

    _tells_its_size = True

    def _reply(self, message: Message) -> NDArrays:
        return [self._trained(self._received(message)).vector()]

    def _conclude(self, delivery: Message) -> Network:
        return self._received(delivery)

    def _architecture(self) -> Architecture:
        return self._ground.architecture

    def _received(self, message: Message) -> Network:
        """Return the global model. The first follows from the seed, and need not travel."""
        first, (arrays, _) = self._ground.first_network(self._architecture()), message
        return first.with_vector(arrays[0]) if arrays else first

    def _trained(self, network: Network) -> Network:
        recipe = self._learner.recipe(self._round)
        recipe.train(network, self._loss(network), len(self._learner.labels))
        return network

    def _loss(self, network: Network) -> Loss:
        """Return the loss of a network that has just been received."""
        return supervised(network, self._learner.inputs, self._learner.labels)


class FedAvgOnceClient(FedAvgClient):
    """It sends its fully trained local model."""

    def _trained(self, network: Network) -> Network:
        return self._learner.local_model()


class FedAvgFineTuneClient(FedAvgClient):
    """After the last round it trains the global model on its own examples once more."""

    def _conclude(self, delivery: Message) -> Network:
        network = self._received(delivery)
        recipe = self._learner.recipe("fine-tuning", _FINE_TUNING_EPOCHS)
        recipe.train(network, self._loss(network), len(self._learner.labels))
        return network


class FedProxClient(FedAvgClient):
    """FedProx (Li et al., 2020): its weights are held near those that it received."""

    def _loss(self, network: Network) -> Loss:
        return proximal(
            super()._loss(network), network, network, float(self._config["proximal_mu"])
        )


class MoonClient(FedAvgClient):
    """MOON (Li et al., 2021): its features move towards the global ones, and from its last."""

    def _architecture(self) -> Architecture:
        return super()._architecture().with_extractor()

    def _trained(self, network: Network) -> Network:
        self._keep(super()._trained(network))
        return network

    def _loss(self, network: Network) -> Loss:
        inputs, labels = self._learner.inputs, self._learner.labels
        received, previous = network.features(inputs), self._kept(network).features(inputs)

        def loss(rows: Tensor) -> Tensor:
            features = network.extract(inputs[rows])
            misfit = cross_entropy(network.classify(features), labels[rows])
            return misfit + self._settings.mu * contrast(features, received[rows], previous[rows])

        return loss


def proximal(loss: Loss, network: Network, anchor: Network, mu: float) -> Loss:
    """Add mu / 2 times the squared distance from the weights that `anchor` has now."""
    held = [weight.detach().clone() for weight in anchor.parameters()]

    def total(rows: Tensor) -> Tensor:
        pairs = zip(network.parameters(), held, strict=True)
        distance = torch.stack([(now - then).square().sum() for now, then in pairs]).sum()
        return loss(rows) + mu / 2 * distance.cpu()

    return total


def contrast(features: Tensor, received: Tensor, previous: Tensor) -> Tensor:
    """Return MOON's contrastive loss, which with one negative is a softplus."""
    lead = cosine_similarity(features, received) - cosine_similarity(features, previous)
    return softplus(-lead / _MOON_TEMPERATURE).mean()
