"""FedPFT's client (Beitollahi et al., 2024), and the head that its server trains."""

import warnings

import numpy as np
import torch
from flwr.common import NDArray, NDArrays
from sklearn.mixture import GaussianMixture

from fktke_flwr.baselines.base import BaselineClient
from fktke_flwr.baselines.learner import fitted_head
from fktke_flwr.models.baselines.networks import Network
from strategies.base import Message


class FedPftClient(BaselineClient):
    """The client describes each class's frozen features by Gaussians with diagonal covariances."""

    def local_update(self, message: Message) -> NDArrays:
        features = self.learner.frozen_features.double().numpy()
        labels = self.learner.labels.numpy()
        parts = [self._mixture(features[labels == label], label) for label in np.unique(labels)]
        kinds = np.uint16, np.float32, np.float16, np.float16
        return [
            np.concatenate(arrays).astype(kind) for *arrays, kind in zip(*parts, kinds, strict=True)
        ]

    def finalize(self, delivery: Message) -> Network:
        [weights], _ = delivery
        head = self.setup.first_network(self.setup.head_architecture).with_vector(weights)
        return self.setup.on_frozen_encoder(head)

    def _mixture(self, rows: NDArray, label: int) -> NDArrays:
        if len(rows) <= (count := self.options.fedpft_components):  # Each example is a Gaussian.
            return [np.full(len(rows), label), np.ones(len(rows)), rows, 0 * rows]
        with warnings.catch_warnings(action="ignore"):  # Copies of a text leave a Gaussian empty.
            fitted = GaussianMixture(
                count, covariance_type="diag", random_state=self.settings.seed
            ).fit(rows)
        return [
            np.full(count, label),
            len(rows) * fitted.weights_,
            fitted.means_,
            np.sqrt(fitted.covariances_),
        ]


def train_head(label_count: int, features: NDArray, labels: NDArray) -> NDArrays:
    """Fit a head as every baseline's local model is fitted."""
    return [
        fitted_head(torch.tensor(features), torch.tensor(labels.astype(int)), label_count).vector()
    ]
