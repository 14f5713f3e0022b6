"""From a noisy release to centres and to claims on public texts. No private data is read here."""

from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fktke_flwr.privacy.release import TEXTS_AT_ONCE, ReleaseSpace

_CLEARANCE = 3.0  # In deviations of the noise's squared length.
_HALF_TRUSTED_SIGNAL = 15.0  # In deviations of the noise.
_RIDGE = 20.0
_EMPTY_CLASSES = 32
_PEAK_TEXTS = 16
_DOUBTED, _HALF_TRUSTED = 2.0, 6.0  # In deviations of an empty class's peak.
_CONFIDENCE_OUTSIDE, _CONFIDENCE_GAINED_INSIDE = 0.25, 0.35  # About the scale of other claims.


class ReleaseReader:
    """What releases with so much noise say about a public set, which may be empty."""

    def __init__(self, public: Tensor, label_count: int, noise: float):
        self.space = ReleaseSpace(public, label_count)
        self._public, self._noise = public, noise

    def centres(self, release: Tensor) -> dict[int, Tensor]:
        """Return one centre for each class that stands out from the noise.

        The less it stands out, the shorter it is, so a sum of several gives each its due.
        """
        sums = release[:, : self._public.shape[1]].float()
        excess = (sums / self._noise).square().sum(dim=1) - sums.shape[1]
        held = (excess > _CLEARANCE * (2 * sums.shape[1]) ** 0.5).nonzero()[:, 0]
        signals = excess[held, None].sqrt()
        centres = signals / (signals + _HALF_TRUSTED_SIGNAL) * normalize(sums[held])
        return dict(zip(held.tolist(), centres[:, None], strict=True))

    def claims(self, release: Tensor) -> tuple[Tensor, Tensor]:
        """Return for each public text the class that is densest there, and a confidence."""
        if not len(self._public):
            return torch.zeros(0, dtype=torch.long), torch.zeros(0)
        densities = self._densities(release.float())
        # Weighted by its own square, the mean density is that among the class's own texts.
        inside = densities.clamp(min=0)
        usual = inside.pow(3).sum(dim=0) / inside.square().sum(dim=0).clamp(min=1e-12)
        of_noise = self._peaks_of_noise
        clearance = (_peaks(densities) - of_noise.mean()) / of_noise.std()
        beyond = (clearance - _DOUBTED).clamp(min=0)
        trust = beyond / (beyond + _HALF_TRUSTED - _DOUBTED)
        shares = (trust * densities / usual.clamp(min=1e-12)).masked_fill(trust == 0, -torch.inf)
        best, claimed = shares.max(dim=1)
        confidences = _CONFIDENCE_OUTSIDE + _CONFIDENCE_GAINED_INSIDE * best.clamp(min=0)
        return claimed, confidences.clamp(max=1) * trust.any()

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
        gram.diagonal().add_(_RIDGE)
        return vectors, torch.linalg.cholesky(gram)

    @cached_property
    def _peaks_of_noise(self) -> Tensor:
        generator = torch.Generator().manual_seed(0)
        empty = self._noise * torch.randn(_EMPTY_CLASSES, self.space.width, generator=generator)
        return _peaks(self._densities(empty))


def _peaks(densities: Tensor) -> Tensor:
    """Return each class's density where it is densest. Noise alone has peaks too."""
    return densities.topk(min(_PEAK_TEXTS, len(densities)), dim=0).values.mean(dim=0)
