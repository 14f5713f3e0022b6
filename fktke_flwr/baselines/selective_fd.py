"""Selective-FD's client (Shao et al., 2024)."""

from dataclasses import dataclass

import numpy as np
import torch
from flwr.common import NDArrays
from torch import Tensor

from fktke_flwr.baselines.cotraining import CoTrainingClient, where_set
from fktke_flwr.baselines.learner import supervised
from fktke_flwr.models.baselines.networks import Network

_UNIFORM_POINTS = 250
_MOST_EXAMPLES = 1000
_REJECTED_SHARE = 0.25


class SelectiveFdClient(CoTrainingClient):
    """The client labels only those public examples that resemble one of its own classes."""

    def _claims(self, logits: Tensor, rows: Tensor) -> NDArrays:
        if "accepted" not in self.state:
            self.state["accepted"] = self._accepted()
        accepted = self.state["accepted"][rows]
        return [np.packbits(accepted.numpy()), logits[accepted].softmax(dim=1).numpy()]

    def _learn(self, network: Network, inputs: Tensor, consensus: NDArrays, number: int) -> None:
        is_kept, means = consensus
        self._revisit(network, number)
        loss = supervised(network, where_set(inputs, is_kept), torch.tensor(means))
        self.learner.trainer(("distil", number)).train(network, loss, len(means))

    def _accepted(self) -> Tensor:
        public = self.setup.frozen_features(self.setup.public).double()
        generator = torch.Generator().manual_seed(self.settings.seed)
        places = torch.rand(_UNIFORM_POINTS, public.shape[1], generator=generator).double()
        uniform = torch.lerp(public.amin(dim=0), public.amax(dim=0), places)
        accepted = torch.zeros(len(public), dtype=torch.bool)
        for label in self.learner.labels.unique():
            own = self.learner.frozen_features[self.learner.labels == label].double()
            if len(own := own[:_MOST_EXAMPLES].unique(dim=0)) > 1:
                ratio = DensityRatio.fitted(own, uniform)
                accepted |= ratio(public) > ratio.left_out().quantile(_REJECTED_SHARE)
        return accepted


@dataclass(frozen=True)
class DensityRatio:
    """KuLSIF's estimate of how much denser some examples are than uniform points."""

    own: Tensor
    uniform: Tensor
    width: Tensor
    coefficients: Tensor

    @classmethod
    def fitted(cls, own: Tensor, uniform: Tensor) -> "DensityRatio":
        """Solve for the uniform points' coefficients. The kernel is as wide as the median gap."""
        width, count = torch.pdist(own).median(), len(uniform)
        beta = count**-0.5
        system = _kernel(uniform, uniform, width) / count + beta * torch.eye(count)
        pull = _kernel(uniform, own, width).mean(dim=1) / (count * beta)
        return cls(own, uniform, width, torch.linalg.solve(system, -pull))

    def __call__(self, points: Tensor) -> Tensor:
        """Return the ratio at each point."""
        return self._ratio(points, _kernel(points, self.own, self.width).mean(dim=1))

    def left_out(self) -> Tensor:
        """Return the ratio at each own example, as if it had been held out."""
        others = _kernel(self.own, self.own, self.width).sum(dim=1) - 1
        return self._ratio(self.own, others / (len(self.own) - 1))

    def _ratio(self, points: Tensor, density: Tensor) -> Tensor:
        beta: float = len(self.uniform) ** -0.5
        return _kernel(points, self.uniform, self.width) @ self.coefficients + density / beta


def _kernel(left: Tensor, right: Tensor, width: Tensor) -> Tensor:
    return (-((torch.cdist(left, right) / width).square()) / 2).exp()
