"""The classifier that names a text's label. It is traced to ONNX, and never waits for a GPU."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from fktke_flwr.method.kernel_ridge import kernel_
from fktke_flwr.method.posterior import Posterior, covariance

_PARTS_SHARE = 0.6  # A part knows its corner of a class, and the mean is the less noisy.
_SOFTNESS = 0.015  # A hard maximum would favour the labels that have many parts.
_BENEFIT_OF_DOUBT = 0.2  # An uncertain centre is far from its own texts too, and would lose them.
_RIDGE = 1.25  # In typical eigenvalues. More whitening magnifies the centres' noise among topics.
_LEAST_BREADTH = 0.01  # Less would magnify it even among texts that differ in a word.
_TOPICS_DIRECTIONS = 0.18  # Texts about topics or intents vary in at least this share of all.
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
        means, (places, labels) = posterior.means, parts
        count, directions = len(means), share_of_directions(residuals)
        # Texts that differ in a word vary in few directions. Those hide the word, and they split a
        # class into its parts, so we remove them and trust the parts less.
        breadth = max(_LEAST_BREADTH, min(1, directions / _TOPICS_DIRECTIONS) ** 5)
        spread = covariance(residuals) + _PARTS_SPREAD * covariance(
            places - normalize(means)[labels]
        )
        whitening = whitening_of(spread, _RIDGE * breadth / directions)
        whole = (labels.bincount(minlength=count) == 0).nonzero()[:, 0]
        places, labels = torch.cat([places, means[whole]]), torch.cat([labels, whole])
        blended = normalize(means @ whitening)[labels].lerp(
            normalize(places @ whitening), _PARTS_SHARE * breadth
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


def share_of_directions(residuals: Tensor) -> float:
    """Return in what share of all directions texts effectively vary about their classes."""
    spread, (count, width) = covariance(residuals), residuals.shape
    # Few rows span few directions anyway. A class of two gives two rows, and one direction.
    rank = count if count > width else int(torch.linalg.matrix_rank(spread, hermitian=True))
    directions = 1 / (spread.square().sum() - 1 / max(1, rank)).clamp(min=1 / width)
    return float(directions) / width


def whitening_of(spread: Tensor, ridge: float) -> Tensor:
    """Return the map that evens out a spread, but for a ridge of so many mean eigenvalues."""
    variances, axes = torch.linalg.eigh(spread)
    variances = (variances / variances.mean()).nan_to_num()
    whitening: Tensor = axes * (variances.clamp(min=0) + ridge).rsqrt()
    return whitening
