"""Points of reference: no federation, no training, and no privacy."""

import re

import numpy as np
import torch
from flwr.common import NDArrays

from fktke_flwr.clients.prototypes import nearest_direction
from fktke_flwr.clients.rival import RivalClient
from fktke_flwr.data.examples import Examples
from fktke_flwr.models.networks import Network
from strategies.rounds import Message
from strategies.sharing import unpack


class LocalClient(RivalClient):
    """It keeps the model that it trained alone."""

    def _conclude(self, delivery: Message) -> Network:
        return self._learner.local_model()


class LabelNameClient(RivalClient):
    """A text gets the label whose description, or else name, is most like it."""

    def _conclude(self, delivery: Message) -> Network:
        names = [text or re.sub(r"[_-]", " ", name) for name, text in self._site.labels.items()]
        return nearest_direction(self._ground.reader.read(Examples(names)))


class PooledClient(RivalClient):
    """It hands over its examples, and trains on everybody's."""

    def _reply(self, message: Message) -> NDArrays:
        return [self._learner.inputs.numpy(), self._learner.labels.numpy().astype(np.uint16)]

    def _conclude(self, delivery: Message) -> Network:
        pool = unpack(delivery) | {self._site.spec.name: self._reply(delivery)}
        # In one order for all, so that the first client's model is in the cache for the rest.
        inputs, labels = map(np.concatenate, zip(*(pool[n] for n in sorted(pool)), strict=True))
        return self._learner.trained_alone(torch.tensor(inputs), torch.tensor(labels).long())
