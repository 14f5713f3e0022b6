"""The baseline with no privacy: every client trains on all the examples."""

import numpy as np
import torch
from flwr.common import NDArrays

from fktke_flwr.baselines.base import BaselineClient
from fktke_flwr.models.baselines.networks import Network
from strategies.all_to_all import unpack
from strategies.base import Message


class PooledClient(BaselineClient):
    """The client hands over its examples, and trains on everybody's."""

    def local_update(self, message: Message) -> NDArrays:
        return [self.learner.inputs.numpy(), self.learner.labels.numpy().astype(np.uint16)]

    def finalize(self, delivery: Message) -> Network:
        tables = unpack(delivery) | {self.context.spec.name: self.local_update(delivery)}
        # In one order for all, so that the first client's model is in the cache for the rest.
        inputs, labels = map(np.concatenate, zip(*(tables[n] for n in sorted(tables)), strict=True))
        return self.learner.trained_alone(torch.tensor(inputs), torch.tensor(labels).long())
