"""FedAvg's client (McMahan et al., 2017), and its variants with one round and with fine-tuning."""

from flwr.common import NDArrays

from fktke_flwr.baselines.base import BaselineClient
from fktke_flwr.baselines.learner import supervised
from fktke_flwr.models.baselines.networks import Architecture, Network
from fktke_flwr.models.baselines.training import Loss
from strategies.base import Message

_FINE_TUNING_EPOCHS = 5


class FedAvgClient(BaselineClient):
    """In each round the client trains the global model on its own examples, and sends it back."""

    sends_its_size = True

    def local_update(self, message: Message) -> NDArrays:
        return [self._trained(self._received(message)).vector()]

    def finalize(self, delivery: Message) -> Network:
        return self._received(delivery)

    def _architecture(self) -> Architecture:
        return self.setup.architecture

    def _received(self, message: Message) -> Network:
        """Return the global model. The first follows from the seed, and need not travel."""
        first, (arrays, _) = self.setup.first_network(self._architecture()), message
        return first.with_vector(arrays[0]) if arrays else first

    def _trained(self, network: Network) -> Network:
        trainer = self.learner.trainer(self.round)
        trainer.train(network, self._loss(network), len(self.learner.labels))
        return network

    def _loss(self, network: Network) -> Loss:
        """Return the loss of a network that has just been received."""
        return supervised(network, self.learner.inputs, self.learner.labels)


class FedAvgOnceClient(FedAvgClient):
    """The client sends its fully trained local model."""

    def _trained(self, network: Network) -> Network:
        return self.learner.local_model()


class FedAvgFineTuneClient(FedAvgClient):
    """After the last round, the client trains the global model on its own examples once more."""

    def finalize(self, delivery: Message) -> Network:
        network = self._received(delivery)
        trainer = self.learner.trainer("fine-tuning", _FINE_TUNING_EPOCHS)
        trainer.train(network, self._loss(network), len(self.learner.labels))
        return network
