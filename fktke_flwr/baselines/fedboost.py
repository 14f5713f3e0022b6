"""FedBoost's client (Hamer et al., 2020)."""

import torch
from flwr.common import NDArray, NDArrays
from torch import Tensor

from fktke_flwr.baselines.base import BaselineClient
from fktke_flwr.models.baselines.classifier import Ensemble
from fktke_flwr.tensor_files import tensor_digest
from strategies.base import Message
from strategies.fedboost import UPLOAD_STEP

_LEAST_LIKELIHOOD = 1e-8


class FedBoostClient(BaselineClient):
    """The client sends the gradient of its loss by the share of each model that it received."""

    sends_its_size = True

    def local_update(self, message: Message) -> NDArrays:
        if self.round == UPLOAD_STEP:
            return super().local_update(message)
        (shares, *models), _ = message
        likelihoods = torch.stack([self._likelihoods(weights) for weights in models], dim=1)
        mixture = (likelihoods @ torch.tensor(shares).float()).clamp(min=_LEAST_LIKELIHOOD)
        return [-(likelihoods / mixture[:, None]).mean(dim=0).numpy()]

    def finalize(self, delivery: Message) -> Ensemble:
        (shares, *models), _ = delivery
        return Ensemble([self.task_model(weights) for weights in models], shares.tolist())

    def _likelihoods(self, weights: NDArray) -> Tensor:
        """Return the probability that a model gives each own example's label. It never changes."""
        if (key := tensor_digest(torch.tensor(weights))) not in self.state:
            probabilities = self.task_model(weights).logits(self.learner.inputs).softmax(dim=1)
            self.state[key] = probabilities.gather(1, self.learner.labels[:, None])[:, 0]
        return self.state[key]
