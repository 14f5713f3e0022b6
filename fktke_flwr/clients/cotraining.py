"""The round of the methods that share predictions on the public set, and learn the consensus."""

from abc import abstractmethod
from functools import cached_property

import numpy as np
import torch
from flwr.common import NDArray, NDArrays
from torch import Tensor

from fktke_flwr.clients.learner import supervised
from fktke_flwr.clients.rival import RivalClient
from fktke_flwr.files import seed_from
from fktke_flwr.models.networks import Network
from strategies.rounds import Message

_PUBLIC_ROWS_PER_ROUND = 5000


class CoTrainingClient(RivalClient):
    """It starts from its local model, which may be of any architecture and never travels."""

    def _reply(self, message: Message) -> NDArrays:
        network = self._taught(message, about_round=self._round - 1)
        self._keep(network)
        rows = self._rows(self._round)
        return self._claims(network.logits(self._public[rows]), rows)

    def _conclude(self, delivery: Message) -> Network:
        return self._taught(delivery, about_round=self._round)

    @abstractmethod
    def _claims(self, logits: Tensor, rows: Tensor) -> NDArrays:
        """Return what the client says about some rows of the public set."""

    @abstractmethod
    def _learn(self, network: Network, inputs: Tensor, consensus: NDArrays, number: int) -> None:
        """Train on the server's consensus about a round's public inputs."""

    def _revisit(self, network: Network, number: int) -> None:
        """Train on the client's own examples."""
        loss = supervised(network, self._learner.inputs, self._learner.labels)
        self._learner.recipe(("revisit", number)).train(network, loss, len(self._learner.labels))

    @cached_property
    def _public(self) -> Tensor:
        return self._ground.reader.read(self._ground.public)

    def _taught(self, message: Message, about_round: int) -> Network:
        network, (consensus, _) = self._kept(self._learner.local_model()), message
        if consensus:
            self._learn(network, self._public[self._rows(about_round)], consensus, about_round)
        return network

    def _rows(self, number: int) -> Tensor:
        """Return a round's public rows. They follow from the seed, and need not travel."""
        generator = torch.Generator().manual_seed(seed_from(self._settings.seed, number))
        return torch.randperm(len(self._public), generator=generator)[:_PUBLIC_ROWS_PER_ROUND]


def where_set(inputs: Tensor, bits: NDArray) -> Tensor:
    """Return the inputs whose bit is set."""
    return inputs[torch.from_numpy(np.unpackbits(bits, count=len(inputs))).bool()]
