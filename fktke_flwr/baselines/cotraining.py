"""The round of the methods that share predictions on the public set, and learn the consensus."""

from abc import abstractmethod
from functools import cached_property

import numpy as np
import torch
from flwr.common import NDArray, NDArrays
from torch import Tensor

from fktke_flwr.baselines.base import BaselineClient
from fktke_flwr.baselines.learner import supervised
from fktke_flwr.files import seed_from
from fktke_flwr.models.baselines.networks import Network
from strategies.base import Message

_PUBLIC_ROWS_PER_ROUND = 5000


class CoTrainingClient(BaselineClient):
    """The client starts from its local model, which may have any architecture and never travels."""

    def local_update(self, message: Message) -> NDArrays:
        network = self._taught(message, about_round=self.round - 1)
        self.keep_network(network)
        rows = self._rows(self.round)
        return self._claims(network.logits(self._public[rows]), rows)

    def finalize(self, delivery: Message) -> Network:
        return self._taught(delivery, about_round=self.round)

    @abstractmethod
    def _claims(self, logits: Tensor, rows: Tensor) -> NDArrays:
        """Return what the client says about some rows of the public set."""

    @abstractmethod
    def _learn(self, network: Network, inputs: Tensor, consensus: NDArrays, number: int) -> None:
        """Train on the server's consensus about a round's public inputs."""

    def _revisit(self, network: Network, number: int) -> None:
        """Train on the client's own examples."""
        loss = supervised(network, self.learner.inputs, self.learner.labels)
        self.learner.trainer(("revisit", number)).train(network, loss, len(self.learner.labels))

    @cached_property
    def _public(self) -> Tensor:
        return self.setup.featurizer.transform(self.setup.public)

    def _taught(self, message: Message, about_round: int) -> Network:
        network, (consensus, _) = self.kept_network(self.learner.local_model()), message
        if consensus:
            self._learn(network, self._public[self._rows(about_round)], consensus, about_round)
        return network

    def _rows(self, number: int) -> Tensor:
        return public_rows(len(self._public), self.settings.seed, number)


def public_rows(count: int, seed: int, number: int) -> Tensor:
    """Return a round's public rows. They follow from the seed, and need not travel."""
    generator = torch.Generator().manual_seed(seed_from(seed, number))
    return torch.randperm(count, generator=generator)[:_PUBLIC_ROWS_PER_ROUND]


def where_set(inputs: Tensor, bits: NDArray) -> Tensor:
    """Return the inputs whose bit is set."""
    return inputs[torch.from_numpy(np.unpackbits(bits, count=len(inputs))).bool()]
