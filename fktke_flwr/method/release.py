"""The noisy sums from which all private claims follow. docs/privacy.md has the proof."""

import hashlib
import secrets
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

TEXTS_AT_ONCE = 2048

_MOST_LANDMARKS = 3000  # Reading a release takes the cube of their number.
_NEIGHBOURS = 8  # Fewer would pile up on none, and more would spread too thin for the noise.
_NEIGHBOURS_SHARE = 0.35  # Of a vector's squared length. The rest makes the centres.
_ENOUGH_FOR_A_LABEL = 20  # With fewer landmarks, a text's neighbours are of other classes.
_ISOLATED_SHARE = 0.1  # These landmarks show how far a text may lie and still be like them.
_COPIES_COSINE = 0.999
_UNLIKE = 0.7  # Of the cosine that an isolated landmark has to its nearest.


class Release(NamedTuple):
    """Noisy sums, [sums, coordinates], each with its label, and the deviation of the noise."""

    labels: Tensor
    sums: Tensor
    noise: float

    @classmethod
    def of(cls, exact: Tensor, noise: float, secret: bytes | None = None) -> "Release":
        """Add noise to a sum for each label."""
        noisy = exact + noise * secret_normals(exact.shape, secret)
        return cls(torch.arange(len(exact)), noisy.float(), noise)

    @classmethod
    def pooled(cls, releases: Sequence["Release"], label_count: int) -> "Release":
        """Add releases up into a sum for each label. Each weighs as far as it clears its noise."""
        scaled = [one.sums / one.noise for one in releases]
        beyond_noise = [
            max(one.square().sum() - one.numel(), (2 * one.numel()) ** 0.5) for one in scaled
        ]
        weights = normalize(torch.tensor(beyond_noise).sqrt(), dim=0)
        rows = torch.cat([weight * one for weight, one in zip(weights, scaled, strict=True)])
        labels = torch.cat([one.labels for one in releases])
        sums = rows.new_zeros(label_count, rows.shape[1]).index_add_(0, labels, rows)
        return cls(torch.arange(label_count), sums, 1)

    def veiled(self, noise: float, secret: bytes) -> "Release":
        """Return the release with so much noise in all, if it has less."""
        if noise <= self.noise:
            return self
        more = Release.of(self.sums, (noise**2 - self.noise**2) ** 0.5, secret)
        return Release(self.labels, more.sums, noise)

    def narrowed(self, width: int) -> "Release":
        """Return only the first coordinates, which are the embedding's."""
        return self._replace(sums=self.sums[:, :width])


class ReleaseSpace:
    """The space in which examples are summed. It follows from the public set alone.

    A text's vector has length 1. It is the text's embedding, and then a weight for each
    *landmark*, which is a public text. Only its nearest landmarks get any, so a class's examples
    pile up on a few coordinates, where they stand out from the noise.
    """

    def __init__(self, public: Tensor, label_count: int, *, has_neighbours: bool = True):
        count = min(len(public), _MOST_LANDMARKS) if len(public) > _NEIGHBOURS else 0
        self.landmarks = public[torch.linspace(0, len(public) - 1, count).round().long()]
        count *= has_neighbours
        self.label_count, self.width = label_count, public.shape[1] + count
        self._most_share = _NEIGHBOURS_SHARE * min(1, count / label_count / _ENOUGH_FOR_A_LABEL)
        if count:
            cosines = self.landmarks @ self.landmarks.T
            nearest = cosines.masked_fill_(cosines > _COPIES_COSINE, 0).amax(dim=1)
            self._isolated = nearest.quantile(_ISOLATED_SHARE).clamp(min=1e-3)

    def vectors(self, embeddings: Tensor) -> Tensor:
        """Return a row for each text, of which none depends on another text."""
        if not self._most_share:
            return embeddings
        cosines = embeddings @ self.landmarks.to(embeddings).T
        nearest, which = cosines.topk(_NEIGHBOURS + 1, dim=1)  # The last marks a weight of 0.
        weights = normalize((nearest - nearest[:, -1:]).sqrt())
        # A text that is unlike the public set spends nothing on its neighbours there.
        likeness = ((nearest[:, :1] / self._isolated - _UNLIKE) / (1 - _UNLIKE)).clamp(0, 1)
        share = self._most_share * likeness
        on_landmarks = cosines.zero_().scatter_(1, which, share.sqrt() * weights)
        return torch.cat([(1 - share).sqrt() * embeddings, on_landmarks], dim=1)

    def sums(self, examples: Tensor, labels: Tensor, records: Sequence[Hashable]) -> Tensor:
        """Sum the examples by class, so that each of their `records` adds a length of 1 at most.

        Only this reads private data. No example's embedding may depend on another example.
        """
        sums = torch.zeros(self.label_count, self.width, dtype=torch.double)
        parts = examples.double().nan_to_num(0, 0, 0), labels, record_weights(records, labels)
        for some, theirs, weights in zip(*(one.split(TEXTS_AT_ONCE) for one in parts), strict=True):
            sums.index_add_(0, theirs, weights[:, None] * normalize(self.vectors(some)))
        return sums


def record_weights(records: Sequence[Hashable], labels: Tensor) -> Tensor:
    """Return each row's weight. A record's n rows of a label add up to a length of n at most."""
    squares: Counter[Hashable] = Counter()
    for (record, _), count in Counter(zip(records, labels.tolist(), strict=True)).items():
        squares[record] += count**2
    return torch.tensor([squares[record] for record in records], dtype=torch.double).rsqrt()


def secret_normals(shape: torch.Size, secret: bytes | None = None) -> Tensor:
    """Return the noise of a secret, by default a new one. Whoever knows it can undo the noise."""
    stream = hashlib.shake_256(secret or secrets.token_bytes(32)).digest(8 * shape.numel())
    uniform = ((np.frombuffer(stream, "<u8") >> np.uint64(12)) + 0.5) / 2**52
    draws: Tensor = torch.special.ndtri(torch.from_numpy(uniform))
    return draws.view(shape)
