"""One-shot ridge regression (Fed3R: Fanì et al., 2024)."""

import torch
from flwr.common import NDArrays
from torch.nn.functional import one_hot, pad

from fktke_flwr.baselines.base import BaselineClient
from fktke_flwr.models.baselines.networks import Network
from strategies.base import Message


class RidgeClient(BaselineClient):
    """The client sends the two sums from which the server solves the regression for everybody."""

    def local_update(self, message: Message) -> NDArrays:
        features = pad(self.learner.frozen_features, (0, 1), value=1).double()
        targets = one_hot(self.learner.labels, len(self.context.labels)).double()
        upper = torch.triu_indices(features.shape[1], features.shape[1])
        sums = (features.T @ features)[*upper], features.T @ targets
        return [one.float().numpy() for one in sums]

    def finalize(self, delivery: Message) -> Network:
        [solution] = map(torch.tensor, delivery[0])
        head = solution.T
        return self.setup.on_frozen_encoder(Network.linear(head[:, :-1], head[:, -1]))
