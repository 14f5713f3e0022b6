"""FedBoost's client (Hamer et al., 2020)."""

import torch
from flwr.common import NDArray, NDArrays
from torch import Tensor

from fktke_flwr.clients.rival import RivalClient
from fktke_flwr.models.classifier import Committee
from fktke_flwr.records import tensor_digest
from strategies.fedboost import UPLOAD_STEP
from strategies.rounds import Message

_LEAST_LIKELIHOOD = 1e-8


class FedBoostClient(RivalClient):
    """Each round it tells how its loss would change with the share of each model that it got."""

    _tells_its_size = True

    def _reply(self, message: Message) -> NDArrays:
        if self._round == UPLOAD_STEP:
            return super()._reply(message)
        (shares, *models), _ = message
        likelihoods = torch.stack([self._likelihoods(weights) for weights in models], dim=1)
        mixture = (likelihoods @ torch.tensor(shares).float()).clamp(min=_LEAST_LIKELIHOOD)
        return [-(likelihoods / mixture[:, None]).mean(dim=0).numpy()]

    def _conclude(self, delivery: Message) -> Committee:
        (shares, *models), _ = delivery
        return Committee([self._task_model(weights) for weights in models], shares.tolist())

    def _likelihoods(self, weights: NDArray) -> Tensor:
        """Return the probability that a model gives each own example's label. It never changes."""
        if (key := tensor_digest(torch.tensor(weights))) not in self._state:
            probabilities = self._task_model(weights).logits(self._learner.inputs).softmax(dim=1)
            self._state[key] = probabilities.gather(1, self._learner.labels[:, None])[:, 0]
        return self._state[key]
