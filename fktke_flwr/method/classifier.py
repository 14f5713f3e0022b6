"""The classifier that names a text's label. It is traced to ONNX, and never waits for a GPU."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from fktke_flwr.method.kernel_ridge import kernel_
from fktke_flwr.method.posterior import Labelled, Posterior, covariance

_PARTS_SHARE = 0.6  # A part knows its corner of a class, and the mean is the less noisy.
_SOFTNESS = 0.015  # A hard maximum would favour the labels that have many parts.
_BENEFIT_OF_DOUBT = 0.2  # An uncertain centre is far from its own texts too, and would lose them.
_RIDGE = 1.25  # In typical eigenvalues. More whitening magnifies the centres' noise among topics.
_LEAST_BREADTH = 0.01  # Less would magnify it even among texts that differ in a word.
_TOPICS_DIRECTIONS = 0.18  # Texts about topics or intents vary in at least this share of all.
_PARTS_SPREAD = 0.5  # Against own examples. It is all that a small client knows of other classes.
_LEAST_EXPONENT = -70  # Below that, float32 gets slow and then 0.
_HAIR = 1e-4
_STRANGE_BELOW, _STRANGENESS = 1.5, 4.0  # In steps from the median closeness to its 5% quantile.
_LEAST_STEP = 0.1  # Where own texts follow a few templates, new ones vary far more than they do.
_CLEAR_CHANCE, _CLEAR_TYPICALITY = 0.8, 0.1  # From these on, own examples outweigh a correction.


@dataclass(frozen=True)
class NearestCentres:
    """How close a text is to each label, in a space in which classes are round."""

    whitening: Tensor
    breadth: Tensor
    """1 where texts vary as topics do, and near 0 where they differ in a word."""
    directions: Tensor
    shares: Tensor
    """Each direction's weight in its label's soft maximum, [directions, labels]."""
    floors: Tensor
    """The least closeness of each label. A catch-all wins by it where no other label is near."""

    @classmethod
    def around(cls, posterior: Posterior, parts: Labelled, residuals: Tensor) -> "NearestCentres":
        """Even out the spread of texts and parts about their classes, as far as that is safe."""
        (places, labels), share = parts, share_of_directions(residuals)
        # Texts that differ in a word vary in few directions. Those hide the word, and they split a
        # class into its parts, so we remove them and trust the parts less.
        breadth = max(_LEAST_BREADTH, min(1, share / _TOPICS_DIRECTIONS) ** 5)
        of_parts = covariance(places - normalize(posterior.means)[labels])
        spread = covariance(residuals) + _PARTS_SPREAD * of_parts
        whitening, none = whitening_of(spread, _RIDGE * breadth / share), torch.empty(0)
        floors = torch.full((len(posterior.guesses),), -1.0)
        return cls(whitening, torch.tensor(breadth), none, none, floors).moved(posterior, parts)

    def moved(self, posterior: Posterior, parts: Labelled) -> "NearestCentres":
        """Return other centres in the same space. Each part is blended with its label's mean."""
        means, (places, labels) = posterior.means, parts
        whole = (labels.bincount(minlength=len(means)) == 0).nonzero()[:, 0]
        places, labels = torch.cat([places, means[whole]]), torch.cat([labels, whole])
        blended = self.unit(means)[labels].lerp(self.unit(places), _PARTS_SHARE * self.breadth)
        doubts = (posterior.doubts / means.square().sum(dim=1)).clamp(max=1)
        blended *= 1 + _BENEFIT_OF_DOUBT * doubts[labels, None]
        shares = normalize(one_hot(labels, len(means)).float(), p=1, dim=0)
        return replace(self, directions=blended, shares=shares)

    def unit(self, embeddings: Tensor) -> Tensor:
        """Return unit vectors in the even space."""
        return normalize(embeddings @ self.whitening)

    def closeness(self, embeddings: Tensor) -> Tensor:
        """Return about the cosine to each label's nearest direction, [texts, labels]."""
        return soft_maxima(self.unit(embeddings) @ self.directions.T, self.shares).maximum(
            self.floors
        )


class Estimates(NamedTuple):
    """What a classifier makes of some texts, with a row for each."""

    probabilities: Tensor
    nearness: Tensor
    """The closeness to the nearest label that is no catch-all, or to a correction."""
    typicalities: Tensor
    """The share of ordinary texts with such an answer that are less near."""


@dataclass(frozen=True)
class Classifier(NearestCentres):
    """Closeness, plus a regression on any public texts, calibrated. All fields are tensors."""

    support: Tensor
    """The embeddings on which the regression rests. Without public texts there are none."""
    coefficients: Tensor
    offsets: Tensor
    """What is added to each label's evidence, so that a rare class is named as it occurs."""
    margin: Tensor
    """The lead in evidence that a label needs to overrule the task model."""
    is_taught: Tensor
    """1 for a label that is not the client's own, and so is known less well, or else 0."""
    temperatures: Tensor
    """One for answers with an own label, and one for the others."""
    ordinary: Tensor
    """Evenly spaced quantiles of the nearness of ordinary texts, for the same two."""
    corrections: Tensor
    """Unit vectors in the even space. They move no centre, and draw only like texts."""
    corrected_labels: Tensor
    """One-hot, [corrections, labels]."""

    def to(self, device: torch.device) -> "Classifier":
        """Return the classifier on a device."""
        return Classifier(**{name: tensor.to(device) for name, tensor in vars(self).items()})

    def evidence(self, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        """Return the evidence for each label before any correction, and the nearness."""
        closeness = self.closeness(embeddings)
        evidence = closeness + self.offsets
        if len(self.support):
            evidence = evidence + kernel_(embeddings @ self.support.T) @ self.coefficients
        return evidence, closeness.masked_fill(self.floors > -1, -1).amax(dim=1)

    def estimates(self, embeddings: Tensor, own_labels: Tensor, is_open: Tensor) -> Estimates:
        """Estimate the labels, given the task model's own answers and the open labels."""
        evidence, nearness = self.evidence(embeddings)
        evidence = evidence.masked_fill(~is_open, -torch.inf)
        if len(self.corrections):
            evidence, nearness = self._corrected(embeddings, evidence, nearness)
        # Within the margin the own answer wins by a hair, so the confidence shows the doubt.
        best = evidence.amax(dim=1, keepdim=True)
        own = evidence.gather(1, own_labels[:, None])
        kept = torch.where((own < best) & (best - own <= self.margin), best + _HAIR, own)
        return self._calibrated(evidence.scatter(1, own_labels[:, None], kept), nearness)

    def _corrected(
        self, embeddings: Tensor, evidence: Tensor, nearness: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Let a correction win where it is near, and nearer than any centre.

        It never wins where the client's own examples are clear.
        """
        chances, _, typicalities = self._calibrated(evidence, nearness)
        chance, named = chances.max(dim=1)
        is_clear = (
            (self.is_taught[named] == 0)
            & (chance > _CLEAR_CHANCE)
            & (typicalities > _CLEAR_TYPICALITY)
        )
        near = soft_maxima(self.unit(embeddings) @ self.corrections.T, self.corrected_labels)
        near = near.masked_fill(is_clear[:, None], -torch.inf)
        unfamiliar = self.ordinary[:, self.ordinary.shape[1] // 20].min()
        lead = near - nearness.maximum(self.floors.max()).maximum(unfamiliar)[:, None]
        lead = lead - self.temperatures[0]  # One text has to be clearly nearer than a whole class.
        return evidence.maximum(evidence.amax(dim=1, keepdim=True) + lead), nearness.maximum(
            near.amax(dim=1)
        )

    def _calibrated(self, evidence: Tensor, nearness: Tensor) -> Estimates:
        named = evidence.argmax(dim=1)
        ordinary, count = self.ordinary[self.is_taught[named]], self.ordinary.shape[1]
        chances = (evidence / self.temperatures[self.is_taught[named], None]).softmax(dim=1)
        # A text that is far from every label is likely of none, whichever is the least far.
        usual, low = ordinary[:, count // 2], ordinary[:, count // 20]
        steps = (usual - nearness) / (usual - low).clamp(min=_LEAST_STEP)
        strange = (_STRANGENESS * (steps - _STRANGE_BELOW)).clamp(max=5).sigmoid() * (
            self.floors[named] <= -1
        )
        chances = chances + strange[:, None] * (1 / chances.shape[1] - chances)
        ranks = (ordinary < nearness[:, None]).sum(dim=1)  # ONNX has no binary search.
        return Estimates(chances, nearness, ranks / count)


def soft_maxima(cosines: Tensor, shares: Tensor) -> Tensor:
    """Return about each label's highest cosine, given each column's share in each label."""
    best = cosines.amax(dim=1, keepdim=True)
    means = ((cosines - best) / _SOFTNESS).clamp(min=_LEAST_EXPONENT).exp() @ shares
    return best + _SOFTNESS * means.log()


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
