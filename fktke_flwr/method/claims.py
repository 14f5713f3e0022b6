"""What a client says of public texts: one label and one confidence for each."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from fktke_flwr.method.release import TEXTS_AT_ONCE, Release, ReleaseSpace
from fktke_flwr.method.summaries import FEWEST_IN_A_CLASS, guarded_draw
from fktke_flwr.models.encoded import EncodedClient
from fktke_flwr.settings import Confidence

Said = tuple[Tensor, Tensor]
"""Labels, and their confidences. A confidence of 0 claims nothing."""

# The weights did best on held-out training rows. Stored memories hold claims on their scale.
_NEIGHBOURS, _FEWEST_AVERAGED = 6, 3  # Averaging five hides a record better than three would.
_FAMILIARITY_WEIGHT, _SHARE_WEIGHT, _SOFTMAX_WEIGHT = 0.8, 0.1, 0.05
_PRIVATE_OUTSIDE, _PRIVATE_GAINED_INSIDE = 0.25, 0.35

_RIDGE, _PRIVATE_RIDGE = 0.5, 20.0  # A noisy sum needs far more smoothing than an exact one.
_DOUBT = 2  # In deviations of the noise, which alone seldom makes a text so dense.
_CELLS_AT_ONCE = 2**24


def unguarded_claims(client: EncodedClient, kind: Confidence, scores: Tensor | None = None) -> Said:
    """Return the claims that follow from all the examples, or from a classifier's logits."""
    scores = client.scores(client.public) if scores is None else scores
    sureness, labels = scores.softmax(dim=1).max(dim=1)
    if kind == "softmax":
        return labels, sureness
    familiar = familiarity(
        client.public.embeddings, client.examples.embeddings, client.labels, labels
    )
    confidences = (familiar + _SOFTMAX_WEIGHT * sureness.log()).clamp(0, 1)
    if kind == "full":
        shares = class_share(client, labels)
        confidences = (_FAMILIARITY_WEIGHT * confidences + _SHARE_WEIGHT * shares).clamp(0, 1)
    return labels, confidences


def guarded_claims(
    client: EncodedClient, kind: Confidence = "full", brought_scores: Tensor | None = None
) -> Said:
    """Return claims from a draw of the examples, among the classes that are large enough.

    The labels come from a head that has seen only the draw, or from a brought classifier's logits.
    """
    drawn, count = guarded_draw(client), len(client.public.keys)
    is_taught = drawn.labels.bincount(minlength=client.label_count) > 0
    if brought_scores is not None:
        is_taught &= brought_scores[0].isfinite()
    if not (count and is_taught.any()):
        return torch.zeros(count, dtype=torch.long), torch.zeros(count)
    scores = drawn.scores(client.public) if brought_scores is None else brought_scores
    return unguarded_claims(drawn, kind, scores.masked_fill(~is_taught, -torch.inf))


def surest(claims: Sequence[Said]) -> Said:
    """Return for each text the most confident of several claims."""
    labels, confidences = (torch.stack(part) for part in zip(*claims, strict=True))
    highest, which = confidences.max(dim=0)
    return labels.long().gather(0, which[None])[0], highest


def familiarity(public: Tensor, examples: Tensor, labels: Tensor, predicted: Tensor) -> Tensor:
    """Return each public text's mean cosine to the nearest examples of its predicted class.

    The nearest example is skipped, since it would tell a peer whether a text is in the client's
    data. A class too small for three more neighbours counts the missing ones as 0.
    """
    closeness = torch.zeros(len(predicted))
    for label in predicted.unique():
        texts, alike = predicted == label, examples[labels == label]
        cosines = public[texts] @ alike.T
        nearest = cosines.topk(min(_NEIGHBOURS, len(alike)), dim=1).values[:, 1:]
        closeness[texts] = nearest.sum(dim=1) / max(_FEWEST_AVERAGED, nearest.shape[1])
    return closeness


def class_share(client: EncodedClient, predicted: Tensor) -> Tensor:
    """Return how much denser the predicted class is at each text than the public set is.

    This is the least-squares estimate of that ratio, scaled to about 1 inside the class. Unlike a
    cosine it heeds the directions that set the class apart, and not the text's topic.
    """
    shares = torch.zeros(len(predicted))
    texts, examples = (
        pad(one.embeddings, (0, 1), value=1) for one in (client.public, client.examples)
    )
    spread = texts.T @ texts + _RIDGE * torch.eye(texts.shape[1])
    whitened = torch.linalg.solve(spread, texts.T).T
    for label in (client.labels.bincount() > FEWEST_IN_A_CLASS).nonzero()[:, 0]:
        alike = examples[client.labels == label]
        blocks = whitened.split(max(1, _CELLS_AT_ONCE // len(alike)))
        # As in `familiarity`, the example that counts most is skipped.
        ratios = whitened @ alike.sum(dim=0) - torch.cat([(b @ alike.T).amax(1) for b in blocks])
        weight = len(alike) / (len(alike) + _FEWEST_AVERAGED)
        shares = (weight * ratios / _usual_inside(ratios)).where(predicted == label, shares)
    return shares


class PrivateClaims:
    """What releases say about a public set, which may be empty."""

    def __init__(self, public: Tensor, label_count: int, *, has_neighbours: bool = True):
        self.space = ReleaseSpace(public, label_count, has_neighbours=has_neighbours)
        self._public = public

    def release(self, client: EncodedClient, noise: float) -> Release:
        """Return a trial release of a client's examples, which no ledger knows of."""
        examples = client.examples
        return Release.of(self.space.sums(examples.embeddings, client.labels, examples.keys), noise)

    def of(self, release: Release) -> Said:
        """Give each text the class that is densest there, as far as that clears the noise.

        The release has one sum for each label, in this space.
        """
        if not len(self._public):
            return torch.zeros(0, dtype=torch.long), torch.zeros(0)
        doubt = _DOUBT * self._density_of_noise
        densities = (self._densities(release.sums / release.noise) - doubt).clamp(min=0)
        shares, labels = (densities / (_usual_inside(densities) + doubt)).max(dim=1)
        confidences = (_PRIVATE_OUTSIDE + _PRIVATE_GAINED_INSIDE * shares).clamp(max=1)
        return labels, confidences * (shares > 0)

    def _densities(self, sums: Tensor) -> Tensor:
        """Return how dense each class is at each public text, beside the public set's density.

        This is the ridge regression of a class on the vectors, but for its scale. It needs only the
        class's sum, since the landmarks stand in for the spread of all texts.
        """
        landmarks, factor = self._factorised
        directions = sums.T - landmarks.T @ torch.cholesky_solve(landmarks @ sums.T, factor)
        parts = self._public.split(TEXTS_AT_ONCE)
        return torch.cat([self.space.vectors(some) @ directions for some in parts])

    @cached_property
    def _factorised(self) -> tuple[Tensor, Tensor]:
        vectors = self.space.vectors(self.space.landmarks)
        gram = vectors @ vectors.T
        gram.diagonal().add_(_PRIVATE_RIDGE)
        return vectors, torch.linalg.cholesky(gram)

    @cached_property
    def _density_of_noise(self) -> Tensor:
        shape, generator = (self.space.label_count, self.space.width), torch.Generator()
        return self._densities(torch.randn(shape, generator=generator.manual_seed(0))).std()


def _usual_inside(densities: Tensor) -> Tensor:
    """Return a class's density among its own texts: the mean, weighted by its own square."""
    inside = densities.clamp(min=0)
    return (inside.pow(3).sum(dim=0) / inside.square().sum(dim=0)).nan_to_num(torch.inf)
