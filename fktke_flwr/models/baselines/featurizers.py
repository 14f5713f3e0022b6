"""The frozen step from a text or an image to a network's input."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from fktke_flwr.cache import cached
from fktke_flwr.data.examples import Examples
from fktke_flwr.data.images import pixels
from fktke_flwr.files import digest
from fktke_flwr.models.backbone import Backbone, cached_features
from fktke_flwr.models.head import Head
from fktke_flwr.models.vocabulary import reference_texts


@dataclass(frozen=True)
class TextFeaturizer:
    """A text's input is the backbone's features, standardised as for FKT-KE, at unit variance."""

    backbone: Backbone
    standard: Head
    """A head with no labels, which is kept for its mean and spread."""

    @classmethod
    def fitted(
        cls, backbone: Backbone, public: Examples, labels: Mapping[str, str]
    ) -> "TextFeaturizer":
        """Return the featurizer that all clients with this backbone derive from what is public."""
        features = cached_features(
            backbone, reference_texts(public.texts, backbone.checkpoint, labels)
        )
        return cls(backbone, Head.untrained(features, torch.empty(0, backbone.width)))

    def transform(self, examples: Examples, *, cache: bool = True) -> Tensor:
        """Return a row for each text."""
        source = cached_features if cache else Backbone.features
        standardised = self.standard.standardise(source(self.backbone, examples.texts))
        return standardised.mul_(self.backbone.width**0.5)


@dataclass(frozen=True)
class ImageFeaturizer:
    """An image's input is its pixels, scaled to a square of one size."""

    side: int

    def transform(self, examples: Examples, *, cache: bool = True) -> Tensor:
        """Return [images, side, side, 3], in 0 to 255."""

        def decode() -> dict[str, Tensor]:
            return {"pixels": torch.from_numpy(pixels(examples.images, self.side))}

        key = digest("pixels", self.side, examples.texts)
        return (cached(key, decode, examples.texts) if cache else decode())["pixels"]


Featurizer = TextFeaturizer | ImageFeaturizer
