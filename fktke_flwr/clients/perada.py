"""PerAda (Xie et al., 2024): adapters and heads on a frozen encoder."""

import torch
from flwr.common import NDArray, NDArrays

from fktke_flwr.clients.fedavg import FedAvgClient, proximal
from fktke_flwr.clients.learner import supervised
from fktke_flwr.models.ground import CommonGround
from fktke_flwr.models.networks import Architecture, Network
from fktke_flwr.models.training import Loss, Recipe
from strategies.rounds import Message

_DISTILLATION_BATCH = 256
_DISTILLATION_RATE = 1e-3


class GlobalPerAdaClient(FedAvgClient):
    """It trains the shared adapter, and ends with that."""

    _tells_its_size = False

    def _architecture(self) -> Architecture:
        return self._ground.head_architecture.with_extractor()

    def _loss(self, network: Network) -> Loss:
        return supervised(network, self._learner.frozen_features, self._learner.labels)

    def _conclude(self, delivery: Message) -> Network:
        return self._ground.on_frozen_encoder(self._received(delivery))


class PerAdaClient(GlobalPerAdaClient):
    """It also trains a personal adapter, which is held near the shared one and never travels."""

    def _reply(self, message: Message) -> NDArrays:
        self._keep(self._personal(message))
        return super()._reply(message)

    def _conclude(self, delivery: Message) -> Network:
        return self._ground.on_frozen_encoder(self._personal(delivery))

    def _personal(self, message: Message) -> Network:
        shared = self._received(message)
        personal = self._kept(shared)
        loss = proximal(self._loss(personal), personal, shared, self._settings.mu)
        recipe = self._learner.recipe(("personal", self._round))
        recipe.train(personal, loss, len(self._learner.labels))
        return personal


def distil_on_public_set(ground: CommonGround, student: NDArray, teachers: NDArrays) -> NDArray:
    """Do the server's part: one epoch towards the softmax of the teachers' mean logits."""
    features = ground.frozen_features(ground.public)
    network = ground.first_network(ground.head_architecture.with_extractor()).with_vector(student)
    logits = torch.stack([network.with_vector(one).logits(features) for one in teachers])
    loss = supervised(network, features, logits.mean(dim=0).softmax(dim=1))
    recipe = Recipe("adam", _DISTILLATION_RATE, _DISTILLATION_BATCH, 1, ground.settings.seed)
    recipe.train(network, loss, len(features))
    return network.vector()
