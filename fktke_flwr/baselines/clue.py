"""A CLUE-style transfer of significant weights, after Daga et al. (2023)."""

import numpy as np
import torch
from flwr.common import NDArrays
from torch import Tensor
from torch.nn.functional import cross_entropy

from fktke_flwr.baselines.base import BaselineClient
from fktke_flwr.models.baselines.classifier import Ensemble
from strategies.base import Message
from strategies.clue import COUNTS_STEP

_MOST_EXAMPLES = 64


class ClueClient(BaselineClient):
    """For each queried class, the client copies its model and writes in an expert's weights."""

    def local_update(self, message: Message) -> NDArrays:
        if self.round == COUNTS_STEP:
            counts = self.learner.class_counts.numpy().astype(np.uint32)
            return [counts, np.array(self.learner.query, np.uint16)]
        [wanted], _ = message
        indices = np.stack([self._significant(label).numpy() for label in wanted.tolist()])
        return [indices.astype(np.uint32), self.learner.local_model().vector()[indices]]

    def finalize(self, delivery: Message) -> Ensemble:
        local, ((labels, *parts), _) = self.learner.local_model(), delivery
        specialists = {}
        for label, indices, values in zip(labels.tolist(), parts[::2], parts[1::2], strict=True):
            weights = local.vector()
            weights[indices] = values
            specialists[label] = local.with_vector(weights)
        return Ensemble([local], specialists=specialists)

    def _significant(self, label: int) -> Tensor:
        """Return the places of the weights on which this class depends the most."""
        network = self.learner.local_model().eval()
        weights = list(network.parameters())
        sensitivity = torch.zeros(sum(weight.numel() for weight in weights))
        for example in self.learner.inputs[self.learner.labels == label][:_MOST_EXAMPLES]:
            loss = cross_entropy(network(example[None]), torch.tensor([label]))
            gradients = torch.autograd.grad(loss, weights)
            sensitivity += torch.cat([one.flatten() for one in gradients]).abs().cpu()
        significance = sensitivity * torch.from_numpy(network.vector())[: len(sensitivity)].abs()
        return significance.topk(round(self.options.clue_share * len(significance))).indices
