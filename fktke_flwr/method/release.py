"""The one noisy release from which all private claims follow. docs/privacy.md has the guarantee."""

import hashlib
import secrets
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

MECHANISM = 2
"""Raise this whenever the same examples would give other sums. It keeps their noises apart."""
TEXTS_AT_ONCE = 2048

_MOST_LANDMARKS = 3000  # Reading a release takes the cube of their number.
_NEIGHBOURS = 8  # Fewer would pile up on none, and more would spread too thin for the noise.
_NEIGHBOURS_SHARE = 0.35  # Of a vector's squared length. The rest makes the centres.
_ENOUGH_FOR_A_LABEL = 20  # With fewer landmarks, a text's neighbours are of other classes.
_ISOLATED_SHARE = 0.1  # These landmarks show how far a text may lie and still be like them.
_COPIES_COSINE = 0.999
_UNLIKE = 0.7  # Of the cosine that an isolated landmark has to its nearest.


class Release(NamedTuple):
    """Each class's noisy sum, [labels, coordinates], and the deviation of the noise."""

    sums: Tensor
    noise: float


class ReleaseSpace:
    """The space in which examples are summed. It follows from the public set alone.

    A text's vector has length 1. It is the text's embedding, and then a weight for each
    *landmark*, which is a public text. Only its nearest landmarks get any, so a class's examples
    pile up on a few coordinates, where they stand out from the noise.
    """

    def __init__(self, public: Tensor, label_count: int):
        count = min(len(public), _MOST_LANDMARKS) if len(public) > _NEIGHBOURS else 0
        self.landmarks = public[torch.linspace(0, len(public) - 1, count).round().long()]
        self.label_count, self.width = label_count, public.shape[1] + count
        self._most_share = _NEIGHBOURS_SHARE * min(1, count / label_count / _ENOUGH_FOR_A_LABEL)
        if count:
            cosines = self.landmarks @ self.landmarks.T
            nearest = cosines.masked_fill_(cosines > _COPIES_COSINE, 0).amax(dim=1)
            self._isolated = nearest.quantile(_ISOLATED_SHARE).clamp(min=1e-3)

    def vectors(self, embeddings: Tensor) -> Tensor:
        """Return a row for each text, of which none depends on another text."""
        if not len(self.landmarks):
            return embeddings
        cosines = embeddings @ self.landmarks.to(embeddings).T
        nearest, which = cosines.topk(_NEIGHBOURS + 1, dim=1)  # The last marks a weight of 0.
        weights = normalize((nearest - nearest[:, -1:]).sqrt())
        # A text that is unlike the public set spends nothing on its neighbours there.
        likeness = ((nearest[:, :1] / self._isolated - _UNLIKE) / (1 - _UNLIKE)).clamp(0, 1)
        share = self._most_share * likeness
        on_landmarks = cosines.zero_().scatter_(1, which, share.sqrt() * weights)
        return torch.cat([(1 - share).sqrt() * embeddings, on_landmarks], dim=1)

    def release(
        self, examples: Tensor, labels: Tensor, noise: float, secret: bytes | None = None
    ) -> Release:
        """Sum the examples by class, and add the noise. Only this reads private data.

        No example's embedding may depend on another example.
        """
        sums = torch.zeros(self.label_count, self.width, dtype=torch.double)
        for some, theirs in zip(
            examples.split(TEXTS_AT_ONCE), labels.split(TEXTS_AT_ONCE), strict=True
        ):
            sums.index_add_(0, theirs, normalize(self.vectors(some.double().nan_to_num(0, 0, 0))))
        return Release((sums + noise * secret_normals(sums.shape, secret)).float(), noise)


def secret_normals(shape: torch.Size, secret: bytes | None = None) -> Tensor:
    """Return the noise of a secret, by default a new one. Whoever knows it can undo the noise."""
    stream = hashlib.shake_256(secret or secrets.token_bytes(32)).digest(8 * shape.numel())
    uniform = ((np.frombuffer(stream, "<u8") >> np.uint64(12)) + 0.5) / 2**52
    draws: Tensor = torch.special.ndtri(torch.from_numpy(uniform))
    return draws.view(shape)
