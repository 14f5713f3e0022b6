"""Where each class's centre lies, given the labels' names, own examples and the peers' sums.

The model is Gaussian. A centre lies about a guess from its name. A sum is its unknown count times
the centre, plus the spread of its examples, plus any noise that was added for privacy.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fktke_flwr.method.probes import longest_noise
from fktke_flwr.method.summaries import sums_by

_BETWEEN_CLASSES = 0.25  # A centre's squared distance from its guess, before anything is heard.
_MINOR_SHARE = 0.2  # Of the probes and of all directions, beside the spread of names and texts.
_USUAL_AS_CLASSES = 50  # A few dozen classes say little about hundreds of directions.
_USUAL_SLOPE = 0.5  # For a client with no example to tell by.
_WORTHS = (1, 0.5, 2, 0.25, 4, 0, 16)  # Of a label's text, in names. The first wins a tie.
_EM_PASSES = 3  # More change nothing.
_CLEAR_COUNT = 2  # In deviations. A lower count is taken for an empty class.
_MOST_EXAMPLES = 2  # No source weighs more. Clients differ, names keep a say, and liars boast.


Labelled = tuple[Tensor, Tensor]
"""Embeddings, and the label of each."""


class Sums(NamedTuple):
    """What the peers sent, with an entry for each sum. Several releases are simply more sums."""

    speakers: Tensor
    labels: Tensor
    vectors: Tensor
    is_noisy: Tensor
    """Whether the vector has noise with a deviation of 1."""


@dataclass(frozen=True)
class Posterior:
    """A Gaussian for each centre, kept as its prior and the sum of the evidence."""

    guesses: Tensor
    slope: float
    """How far the guesses follow the names, from 0 to 1."""
    variances: Tensor
    """The prior's variances, along the `axes`."""
    axes: Tensor
    within: float
    """The variance of one example about its centre, in each coordinate."""
    precisions: Tensor
    weighted: Tensor
    """The sum of each centre's measurements, each times its precision."""

    @classmethod
    def prior(
        cls,
        names: Tensor,
        examples: Tensor,
        labels: Tensor,
        public: Tensor,
        probes: Tensor,
        described: Labelled | None = None,
    ) -> "Posterior":
        """Guess each centre from its name and texts, as far as those foretell the own classes.

        Public texts and probes show the directions in which texts vary.
        """
        width, texts = names.shape[1], torch.cat([examples, public])
        middle = (texts if len(texts) else names).mean(dim=0)
        own_sums = sums_by(labels, examples - middle, len(names))
        counts = labels.bincount(minlength=len(names)).float()

        def fitted(offsets: Tensor) -> tuple[float, float, Tensor]:
            # Own classes pull the middle.
            offsets = offsets - counts @ offsets / max(1, len(texts))
            foretold, spread = (offsets * own_sums).sum(), counts @ offsets.square().sum(dim=1)
            slope = float((foretold / spread).nan_to_num(_USUAL_SLOPE).clamp(0, 1))
            return float(slope * (2 * foretold - slope * spread)), slope, offsets

        _, slope, offsets = max(map(fitted, _blends(names, described)), key=lambda one: one[0])
        between = covariance(offsets) + covariance(texts)
        between += _MINOR_SHARE * (covariance(probes) + torch.eye(width) / width)
        variances, axes = torch.linalg.eigh(_BETWEEN_CLASSES * between / between.trace())
        misfit = residuals(examples, labels).square().sum()
        spare = len(labels) - len(labels.unique())
        within = float(misfit + _BETWEEN_CLASSES) / (spare + 1) / width
        nothing = torch.zeros(len(names)), torch.zeros_like(names)
        return cls(middle + slope * offsets, slope, variances, axes, within, *nothing)

    @property
    def means(self) -> Tensor:
        """The likeliest centres, [labels, width]."""
        precisions = self.precisions[:, None]
        misfits = (self.weighted - precisions * self.guesses) @ self.axes
        return self.guesses + (misfits * self._left_variances) @ self.axes.T

    @property
    def doubts(self) -> Tensor:
        """Each centre's expected squared distance from its mean."""
        return self._left_variances.sum(dim=1)

    def given_texts(self, sums: Tensor, counts: Tensor) -> "Posterior":
        """Add the sums of texts that the client sees itself, with a row for each label."""
        weights = 1 / (1 + counts / _MOST_EXAMPLES)
        return self.given_weighed(weights * counts, weights[:, None] * sums)

    def given_weighed(self, counts: Tensor, sums: Tensor) -> "Posterior":
        """Add such sums at their full weight."""
        return self._given(counts / self.within, sums / self.within)

    def given_examples(self, examples: Tensor, labels: Tensor) -> "Posterior":
        """Add labelled texts."""
        count = len(self.guesses)
        return self.given_texts(sums_by(labels, examples, count), labels.bincount(minlength=count))

    def given_sums(
        self, sums: Sums, examples: Tensor, labels: Tensor
    ) -> tuple["Posterior", Tensor]:
        """Add the peers' sums, and refine the prior by EM. Return each sum's count too.

        The examples help to find the counts, and are left out of the result.
        """
        count, refined = len(self.guesses), self
        others = self.given_examples(examples, labels)._of(sums.labels)
        for _ in range(_EM_PASSES):
            counts, weights = others._counts_and_weights(sums, count)
            precisions, weighted = weights * counts, weights[:, None] * sums.vectors
            totals = (sums_by(sums.labels, one, count) for one in (precisions, weighted))
            heard = refined._given(*totals)
            whole = heard.given_examples(examples, labels)
            # A sum is measured against what everybody else says, or its own noise would count.
            others = whole._of(sums.labels)._given(-precisions, -weighted)
            refined = self._refined_by(whole)
        return replace(heard, variances=refined.variances, axes=refined.axes), counts

    def _counts_and_weights(self, sums: Sums, label_count: int) -> tuple[Tensor, Tensor]:
        """Measure each sum against this posterior, which has a row for each."""
        expected, doubts, width = self.means, self.doubts, self.guesses.shape[1]
        lengths = expected.square().sum(dim=1).clamp(min=1e-9)
        squares = sums.vectors.square().sum(dim=1)
        counts = (sums.vectors * expected).sum(dim=1) / lengths
        counts *= counts > _CLEAR_COUNT * sums.is_noisy / lengths.sqrt()
        # A sum's length shows a count too, which is believed as far as nothing else tells.
        beyond_noise = (squares - longest_noise(width) ** 2 * sums.is_noisy).clamp(min=0).sqrt()
        ignorance = (1 - self.slope) ** 2 * doubts / self.variances.sum()
        counts = counts.maximum(beyond_noise * ignorance.where(sums.is_noisy, 1))
        # What no class of that count could explain is noise, however a peer has scaled its sum.
        unexplained = (squares - counts.square() * (lengths + doubts)) / width
        noises = unexplained.clamp(min=1) * sums.is_noisy
        weights = (counts / (noises + counts * self.within)).nan_to_num()
        _, voices = (sums.speakers * label_count + sums.labels).unique(return_inverse=True)
        as_examples = sums_by(voices, weights * counts * self.within, len(voices))[voices]
        return counts, weights / (1 + as_examples / _MOST_EXAMPLES)

    def _refined_by(self, whole: "Posterior") -> "Posterior":
        """Return this prior, with the covariance between classes that best explains `whole`."""
        shifts = whole.means - self.guesses
        found = shifts.T @ shifts + (whole.axes * whole._left_variances.sum(dim=0)) @ whole.axes.T
        usual = _USUAL_AS_CLASSES * (self.axes * self.variances) @ self.axes.T
        variances, axes = torch.linalg.eigh((found + usual) / (len(shifts) + _USUAL_AS_CLASSES))
        return replace(self, variances=variances, axes=axes)

    @property
    def _left_variances(self) -> Tensor:
        return self.variances / (1 + self.precisions[:, None] * self.variances)

    def _given(self, precisions: Tensor, weighted: Tensor) -> "Posterior":
        return replace(
            self, precisions=self.precisions + precisions, weighted=self.weighted + weighted
        )

    def _of(self, labels: Tensor) -> "Posterior":
        parts: dict[str, Any] = {
            name: getattr(self, name)[labels] for name in ("guesses", "precisions", "weighted")
        }
        return replace(self, **parts)


def _blends(names: Tensor, described: Labelled | None) -> Iterator[Tensor]:
    """Yield each label's offset from the rest, with its texts weighed against its name in turn."""
    offsets = names - names.mean(dim=0)
    if not (described and len(described[1])):
        yield offsets
        return
    texts, labels = described
    sums = sums_by(labels, texts - texts.mean(dim=0), len(names))
    counts = labels.bincount(minlength=len(names))[:, None]
    for worth in _WORTHS:  # A name alone is half noise, and each text makes a label surer.
        yield (offsets + worth * sums) / (1 + worth * counts / 2)


def covariance(rows: Tensor) -> Tensor:
    """Return the rows' covariance with a trace of 1, or zeros if they do not vary."""
    centred = rows - rows.sum(dim=0) / max(1, len(rows))
    scatter = centred.T @ centred
    return scatter / scatter.trace().clamp(min=1e-6)


def residuals(embeddings: Tensor, labels: Tensor) -> Tensor:
    """Return each embedding's offset from the mean of its class."""
    _, classes, counts = labels.unique(return_inverse=True, return_counts=True)
    means: Tensor = sums_by(classes, embeddings, len(counts)) / counts[:, None]
    return embeddings - means[classes]
