"""PerAda (Xie et al., 2024): adapters and heads on a frozen encoder."""

import torch
from flwr.common import NDArray, NDArrays

from fktke_flwr.baselines.fedavg import FedAvgClient
from fktke_flwr.baselines.fedprox import proximal
from fktke_flwr.baselines.learner import supervised
from fktke_flwr.models.baselines.networks import Architecture, Network
from fktke_flwr.models.baselines.shared_setup import SharedSetup
from fktke_flwr.models.baselines.training import Loss, Trainer
from strategies.base import Message

_DISTILLATION_BATCH = 256
_DISTILLATION_RATE = 1e-3


class GlobalPerAdaClient(FedAvgClient):
    """The client trains the shared adapter, and ends with that adapter."""

    sends_its_size = False

    def _architecture(self) -> Architecture:
        return self.setup.head_architecture.with_extractor()

    def _loss(self, network: Network) -> Loss:
        return supervised(network, self.learner.frozen_features, self.learner.labels)

    def finalize(self, delivery: Message) -> Network:
        return self.setup.on_frozen_encoder(self._received(delivery))


class PerAdaClient(GlobalPerAdaClient):
    """The client also trains a personal adapter, which stays near the shared one and is private."""

    def local_update(self, message: Message) -> NDArrays:
        self.keep_network(self._personal(message))
        return super().local_update(message)

    def finalize(self, delivery: Message) -> Network:
        return self.setup.on_frozen_encoder(self._personal(delivery))

    def _personal(self, message: Message) -> Network:
        shared = self._received(message)
        personal = self.kept_network(shared)
        loss = proximal(self._loss(personal), personal, shared, self.options.mu)
        trainer = self.learner.trainer(("personal", self.round))
        trainer.train(personal, loss, len(self.learner.labels))
        return personal


def distil_on_public_set(setup: SharedSetup, student: NDArray, teachers: NDArrays) -> NDArray:
    """Do the server's part: one epoch towards the softmax of the teachers' mean logits."""
    features = setup.frozen_features(setup.public)
    network = setup.first_network(setup.head_architecture.with_extractor()).with_vector(student)
    logits = torch.stack([network.with_vector(one).logits(features) for one in teachers])
    loss = supervised(network, features, logits.mean(dim=0).softmax(dim=1))
    trainer = Trainer("adam", _DISTILLATION_RATE, _DISTILLATION_BATCH, 1, setup.seed)
    trainer.train(network, loss, len(features))
    return network.vector()
