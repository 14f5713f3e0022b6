"""How close a text is to each label's centres, in a space in which classes are round."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

_EVEN_SPREAD = 3.0  # Against the mean eigenvalue of the spread within classes.
_SOFTNESS = 0.02
_TINY = 1e-36


@dataclass(frozen=True)
class Closeness:
    """The part of a label's evidence that comes from centres. All fields are tensors, to store."""

    whitening: Tensor
    directions: Tensor
    """A whitened unit row for each centre."""
    shares: Tensor
    """Each centre's share among those of its label, [centres, labels]."""
    weight: Tensor
    """How much closeness counts beside the kernel regression."""
    offsets: Tensor
    """What is added to each label's evidence, so that a rare class is named as it occurs."""
    temperature: Tensor
    """What turns the whole evidence into calibrated logits."""

    @classmethod
    def blank(cls, spread: Tensor, label_count: int) -> "Closeness":
        """Return a closeness with no centres yet, given the spread within classes."""
        variances, axes = torch.linalg.eigh(spread.double())
        scales = (variances.clamp(min=0) + _EVEN_SPREAD * variances.mean() + 1e-9).rsqrt()
        whitening = (axes * (scales / scales.max()) @ axes.T).float()
        none, zeros = torch.empty(0, label_count), torch.zeros(label_count)
        return cls(whitening, whitening[:0], none, torch.ones(()), zeros, torch.ones(()))

    def around(self, centres: Tensor, labels: Tensor) -> "Closeness":
        """Return the closeness to these centres."""
        shares = normalize(one_hot(labels, len(self.offsets)).float(), p=1, dim=0)
        return replace(self, directions=normalize(centres @ self.whitening), shares=shares)

    def to(self, device: torch.device) -> "Closeness":
        """Return the closeness on a device."""
        return Closeness(**{name: tensor.to(device) for name, tensor in vars(self).items()})

    def cosines(self, embeddings: Tensor) -> Tensor:
        """Return about the cosine to each label's nearest centre, [texts, labels].

        A soft mean stands in for the highest, which would favour the labels with many centres.
        """
        gaps = normalize(embeddings @ self.whitening) @ self.directions.T - 1
        means = gaps.div_(_SOFTNESS).exp_() @ self.shares
        return 1 + _SOFTNESS * means.clamp(min=_TINY).log()

    def evidence(self, embeddings: Tensor) -> Tensor:
        """Return what is added to the kernel regression, [texts, labels]."""
        return self.weight * self.cosines(embeddings) + self.offsets
