"""One-shot prototypes (FedNCM: Legate et al., 2023)."""

import numpy as np
import torch
from flwr.common import NDArrays
from torch import Tensor
from torch.nn.functional import normalize

from fktke_flwr.baselines.base import BaselineClient
from fktke_flwr.models.baselines.networks import Network
from strategies.base import Message

_NEVER = -1e4


class PrototypeClient(BaselineClient):
    """The client sends each class's feature sum and count, and answers with the nearest mean."""

    def local_update(self, message: Message) -> NDArrays:
        features, labels = self.learner.frozen_features, self.learner.labels
        held, counts = labels.unique(return_counts=True)
        sums = torch.stack([features[labels == label].sum(dim=0) for label in held])
        return [held.numpy().astype(np.uint16), sums.numpy(), counts.numpy().astype(np.uint32)]

    def finalize(self, delivery: Message) -> Network:
        held, means = map(torch.tensor, delivery[0])
        directions = torch.zeros(len(self.context.labels), means.shape[1])
        directions[held.long()] = means
        return self.setup.on_frozen_encoder(nearest_direction(directions))


def nearest_direction(directions: Tensor) -> Network:
    """Return the head that names the row at the least angle, and never a row of zeros."""
    return Network.linear(normalize(directions), torch.where(directions.any(dim=1), 0.0, _NEVER))
