"""FedCT's client (Abourayya et al., 2025)."""

import torch
from flwr.common import NDArrays
from torch import Tensor

from fktke_flwr.baselines.cotraining import CoTrainingClient, where_set
from fktke_flwr.baselines.learner import supervised
from fktke_flwr.models.baselines.networks import Network
from strategies.messages import label_type


class FedCtClient(CoTrainingClient):
    """The client sends labels, and trains on equally many own and majority-labelled examples."""

    def _claims(self, logits: Tensor, rows: Tensor) -> NDArrays:
        return [logits.argmax(dim=1).numpy().astype(label_type(logits.shape[1]))]

    def _learn(self, network: Network, inputs: Tensor, consensus: NDArrays, number: int) -> None:
        (is_kept, winners), learner = consensus, self.learner
        size = max(len(winners), len(learner.labels))
        # The smaller set is repeated, so that each batch is about half of either.
        own = torch.arange(size) % len(learner.labels)
        voted = torch.arange(size if len(winners) else 0) % max(1, len(winners))
        mixed = torch.cat([learner.inputs[own], where_set(inputs, is_kept)[voted]])
        labels = torch.cat([learner.labels[own], torch.tensor(winners).long()[voted]])
        learner.trainer(number).train(network, supervised(network, mixed, labels), len(labels))
