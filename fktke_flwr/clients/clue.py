"""A CLUE-style transfer of significant weights, after Daga et al. (2023)."""

import numpy as np
import torch
from flwr.common import NDArrays
from torch import Tensor
from torch.nn.functional import cross_entropy

from fktke_flwr.clients.rival import RivalClient
from fktke_flwr.models.classifier import Committee
from strategies.clue import SURVEY_STEP
from strategies.rounds import Message

_MOST_EXAMPLES = 64


class ClueClient(RivalClient):
    """For each queried class it gets a copy of its model, with an expert's weights written in."""

    def _reply(self, message: Message) -> NDArrays:
        if self._round == SURVEY_STEP:
            counts = self._learner.class_counts.numpy().astype(np.uint32)
            return [counts, np.array(self._learner.query, np.uint16)]
        [wanted], _ = message
        indices = np.stack([self._significant(label).numpy() for label in wanted.tolist()])
        return [indices.astype(np.uint32), self._learner.local_model().vector()[indices]]

    def _conclude(self, delivery: Message) -> Committee:
        local, ((labels, *parts), _) = self._learner.local_model(), delivery
        specialists = {}
        for label, indices, values in zip(labels.tolist(), parts[::2], parts[1::2], strict=True):
            weights = local.vector()
            weights[indices] = values
            specialists[label] = local.with_vector(weights)
        return Committee([local], specialists=specialists)

    def _significant(self, label: int) -> Tensor:
        """Return the places of the weights on which this class depends the most."""
        network = self._learner.local_model().eval()
        weights = list(network.parameters())
        sensitivity = torch.zeros(sum(weight.numel() for weight in weights))
        for example in self._learner.inputs[self._learner.labels == label][:_MOST_EXAMPLES]:
            loss = cross_entropy(network(example[None]), torch.tensor([label]))
            gradients = torch.autograd.grad(loss, weights)
            sensitivity += torch.cat([one.flatten() for one in gradients]).abs().cpu()
        significance = sensitivity * torch.from_numpy(network.vector())[: len(sensitivity)].abs()
        return significance.topk(round(self._settings.clue_share * len(significance))).indices
