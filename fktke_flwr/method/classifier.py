"""The classifier that names a text's label. It is traced to ONNX, and never waits for a GPU."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from fktke_flwr.method.kernel_ridge import kernel_
from fktke_flwr.method.posterior import Posterior, covariance

_MEANS_SHARE = 0.4  # A part knows its corner of a class, and the mean is the less noisy.
_SOFTNESS = 0.015  # A hard maximum would favour the labels that have many parts.
_BENEFIT_OF_DOUBT = 0.2  # An uncertain centre is far from its own texts too, and would lose them.
_MOST_RIDGE = 3.0  # In mean eigenvalues. It is the best on every data set of topics that was tried.
_TOPICS_DIRECTIONS = 60  # Tables of topics or intents vary in at least so many.
_PARTS_SPREAD = 0.5  # Against own examples. It is all that a small client knows of other classes.
_LEAST_EXPONENT = -70  # Below that, float32 gets slow and then 0.
_HAIR = 1e-4

Labelled = tuple[Tensor, Tensor]
"""Embeddings, and the label of each."""


@dataclass(frozen=True)
class NearestCentres:
    """How close a text is to each label, in a space in which classes are round."""

    whitening: Tensor
    directions: Tensor
    shares: Tensor
    """Each direction's weight in its label's soft maximum, [directions, labels]."""
    floors: Tensor
    """The least closeness of each label. A catch-all wins by it where no other label is near."""

    @classmethod
    def around(
        cls, posterior: Posterior, parts: Labelled, corrections: Labelled, residuals: Tensor
    ) -> "NearestCentres":
        """Blend each part with its label's mean. A correction stands for itself."""
        means = posterior.means
        count, (places, labels), whitening = (
            len(means),
            parts,
            whitening_of(residuals, parts[0] - normalize(means)[parts[1]]),
        )
        whole = (labels.bincount(minlength=count) == 0).nonzero()[:, 0]
        places, labels = torch.cat([places, means[whole]]), torch.cat([labels, whole])
        blended = normalize(places @ whitening).lerp(
            normalize(means @ whitening)[labels], _MEANS_SHARE
        )
        blended *= (
            1
            + _BENEFIT_OF_DOUBT
            * (posterior.doubts / means.square().sum(dim=1)).clamp(max=1)[labels, None]
        )
        shares = normalize(one_hot(labels, count).float(), p=1, dim=0)
        return cls(
            whitening,
            torch.cat([blended, normalize(corrections[0] @ whitening)]),
            torch.cat([shares, torch.eye(count)[corrections[1]]]),
            torch.full((count,), -1.0),
        )

    def closeness(self, embeddings: Tensor) -> Tensor:
        """Return about the cosine to each label's nearest direction, [texts, labels]."""
        cosines = normalize(embeddings @ self.whitening) @ self.directions.T
        best = cosines.amax(dim=1, keepdim=True)
        means = ((cosines - best) / _SOFTNESS).clamp(min=_LEAST_EXPONENT).exp() @ self.shares
        return (best + _SOFTNESS * means.log()).maximum(self.floors)


@dataclass(frozen=True)
class Classifier(NearestCentres):
    """Closeness, plus a regression on any public texts, calibrated. All fields are tensors."""

    support: Tensor
    """The embeddings on which the regression rests. Without public texts there are none."""
    coefficients: Tensor
    offsets: Tensor
    """What is added to each label's evidence, so that a rare class is named as it occurs."""
    temperature: Tensor
    margin: Tensor
    """The lead in evidence that a label needs to overrule the task model."""

    def to(self, device: torch.device) -> "Classifier":
        """Return the classifier on a device."""
        return Classifier(**{name: tensor.to(device) for name, tensor in vars(self).items()})

    def probabilities(self, embeddings: Tensor, own_labels: Tensor, is_open: Tensor) -> Tensor:
        """Return [texts, labels], given the task model's own answers and the open labels."""
        evidence = self.closeness(embeddings) + self.offsets
        if len(self.support):
            evidence = evidence + kernel_(embeddings @ self.support.T) @ self.coefficients
        evidence = evidence.masked_fill(~is_open, -torch.inf)
        # Within the margin the own answer wins by a hair, so the confidence shows the doubt.
        best = evidence.amax(dim=1, keepdim=True)
        own = evidence.gather(1, own_labels[:, None])
        kept = torch.where((own < best) & (best - own <= self.margin), best + _HAIR, own)
        return (evidence.scatter(1, own_labels[:, None], kept) / self.temperature).softmax(dim=1)


def whitening_of(residuals: Tensor, of_parts: Tensor) -> Tensor:
    """Return the map that evens out the spread within classes, as far as that is safe.

    Texts that differ in a word vary in few directions, which hide that word and can well be
    removed. Topics vary in many, and there removing more would only magnify the centres' noise.
    """
    spread, width = covariance(residuals), residuals.shape[1]
    # Few rows span few directions anyway. A class of two gives two rows, and one direction.
    rank = (
        len(residuals)
        if len(residuals) > width
        else int(torch.linalg.matrix_rank(spread, hermitian=True))
    )
    directions = 1 / (spread.square().sum() - 1 / max(1, rank)).clamp(min=1 / width)
    ridge = _MOST_RIDGE * (directions / _TOPICS_DIRECTIONS).clamp(max=1) ** 3
    variances, axes = torch.linalg.eigh(spread + _PARTS_SPREAD * covariance(of_parts))
    variances = (variances / variances.mean()).nan_to_num()
    whitening: Tensor = axes * (variances.clamp(min=0) + ridge).rsqrt()
    return whitening
