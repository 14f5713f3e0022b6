"""FedMD's client (Li and Wang, 2019)."""

import torch
from flwr.common import NDArrays
from torch import Tensor
from torch.nn.functional import l1_loss

from fktke_flwr.baselines.cotraining import CoTrainingClient
from fktke_flwr.models.baselines.networks import Network


class FedMdClient(CoTrainingClient):
    """The client sends logits, trains one epoch on their mean, and revisits its own examples."""

    def _claims(self, logits: Tensor, rows: Tensor) -> NDArrays:
        return [logits.numpy()]

    def _learn(self, network: Network, inputs: Tensor, consensus: NDArrays, number: int) -> None:
        [mean] = map(torch.tensor, consensus)
        trainer = self.learner.trainer(("digest", number), epochs=1)
        trainer.train(network, lambda rows: l1_loss(network(inputs[rows]), mean[rows]), len(inputs))
        if number < self.round:  # A last revisit would undo much of the digest.
            self._revisit(network, number)
