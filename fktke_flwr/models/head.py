"""The task model's last layer, built around a fixed code for each label."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import nll_loss, normalize

from fktke_flwr.files import digest

PENALTY = 0.05
"""On half the squared distance from the prior, against the sum of the examples' losses."""

_CODE_GAIN = 20.0
_ITERATIONS = 60
_STEP_SCALE = 10.0  # Unit-length features need large weights, which L-BFGS is slow to reach.


def label_codes(labels: Sequence[str], width: int, seed: int) -> Tensor:
    """Return a random unit vector for each label, so that no label's name needs a meaning."""
    generators = [np.random.default_rng(int(digest(seed, label), 16)) for label in labels]
    codes = np.stack([rng.normal(size=width) for rng in generators])
    return normalize(torch.from_numpy(codes)).float()


@dataclass(frozen=True)
class Head:
    """A linear layer over standardised features.

    Each label's row stays near its code. So a prompt that turns the features towards a code
    selects that label in every client's head, even where the client has no example of it.
    """

    mean: Tensor
    spread: Tensor
    weight: Tensor
    bias: Tensor
    brought_labels: Tensor
    """The label of each output of a brought classifier. Its logits stand in for those rows."""

    @classmethod
    def untrained(cls, public_features: Tensor, codes: Tensor) -> "Head":
        """Return the head that every client with this backbone starts from."""
        states = public_features[:, : codes.shape[1]]
        spread = states.std(dim=0, correction=0)
        # The floor keeps a nearly constant feature from being blown up into noise.
        spread = spread.clamp(min=max(0.5 * spread.mean().item(), 1e-4))
        no_labels = torch.empty(0, dtype=torch.long)
        return cls(states.mean(0), spread, _CODE_GAIN * codes, torch.zeros(len(codes)), no_labels)

    def to(self, device: str) -> "Head":
        """Return the head on a device."""
        return Head(**{name: tensor.to(device) for name, tensor in vars(self).items()})

    def standardise(self, features: Tensor) -> Tensor:
        """Return the mean hidden states as unit vectors around the public set's mean."""
        return normalize((features[:, : len(self.mean)] - self.mean) / self.spread)

    def scores(self, features: Tensor, *, prompted: bool = False) -> Tensor:
        """Return the logits, [texts, labels]."""
        scores = self.standardise(features) @ self.weight.T + self.bias
        if not len(self.brought_labels):
            return scores
        # Outputs added to a brought classifier stay shut until a prompt opens them.
        scores = scores if prompted else torch.full_like(scores, -torch.inf)
        return scores.index_copy(1, self.brought_labels, features[:, len(self.mean) :])

    def around_classifier(self, output_labels: Sequence[int]) -> "Head":
        """Return a head that keeps a brought classifier's outputs and adds the missing ones."""
        return replace(self, brought_labels=torch.tensor(output_labels))

    def fitted(self, features: Tensor, labels: Tensor) -> "Head":
        """Return the head after logistic regression, with this one as the prior."""
        inputs = self.standardise(features)
        weight, bias = logistic_regression(inputs, labels, self.weight, self.bias)
        return replace(self, weight=weight, bias=bias)


def logistic_regression(
    unit_features: Tensor,
    labels: Tensor,
    prior_weight: Tensor,
    prior_bias: Tensor,
    penalty: float = PENALTY,
) -> tuple[Tensor, Tensor]:
    """Return the weight and bias that fit the labels, and stay near the prior ones."""
    if not len(labels):
        return prior_weight, prior_bias
    inputs = torch.cat([unit_features, torch.ones(len(labels), 1)], dim=1)
    prior = torch.cat([prior_weight, prior_bias[:, None]], dim=1)
    steps, rows = torch.zeros_like(prior), torch.arange(len(labels))
    optimiser = torch.optim.LBFGS(
        [steps], max_iter=_ITERATIONS, history_size=8, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        change = _STEP_SCALE * steps
        logs = (inputs @ (prior + change).T).log_softmax(dim=1)
        # By hand, since autograd would take longer than all the rest on a small table.
        errors = logs.exp()
        errors[rows, labels] -= 1
        steps.grad = _STEP_SCALE / len(labels) * (errors.T @ inputs + penalty * change)
        misfit = nll_loss(logs, labels, reduction="sum")
        return (misfit + penalty / 2 * change.square().sum()) / len(labels)

    optimiser.step(loss)
    solution = prior + _STEP_SCALE * steps
    return solution[:, :-1].clone(), solution[:, -1].clone()
