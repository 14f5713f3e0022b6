"""The knowledge encoder: texts as unit vectors, whose cosines say how alike they are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fktke_flwr.cache import Entry, cached
from fktke_flwr.files import digest
from fktke_flwr.models.backbone import Backbone, cached_features
from fktke_flwr.models.recipes import Layers, Recipe

_MOST_MEAN_COSINE = 0.35


@dataclass(frozen=True)
class Encoder:
    """A transformer, and the part of its vectors that all texts share."""

    backbone: Backbone
    offset: Tensor
    layers: Layers = field(default_factory=Layers)

    @classmethod
    def unfitted(cls, backbone: Backbone, recipe: Recipe) -> "Encoder":
        """Return the encoder that embeds as the model's makers meant it to."""
        backbone = backbone.with_reading(recipe.reading(backbone.reading))
        return cls(backbone, recipe.layers(torch.zeros(1, backbone.width))[0] * 0, recipe.layers)

    @classmethod
    def of(cls, backbone: Backbone, shared: Sequence[str]) -> "Encoder":
        """Return a model's encoder, fitted to the texts that all clients share."""
        return cls.unfitted(backbone, Recipe.of(backbone.checkpoint)).fitted(shared)

    def fitted(self, shared: Sequence[str]) -> "Encoder":
        """Spread the shared texts out, if the model puts any two of them close together.

        Familiarity and the memory's kernel read cosines, which some models keep above 0.8.
        """
        mean = normalize(self.layers(cached_features(self.backbone, shared))).mean(dim=0)
        mean_cosine = mean.square().sum().clamp(max=0.99)
        # Shrinking the mean by a factor shrinks the odds of the mean cosine by its square.
        odds, most_odds = (value / (1 - value) for value in (mean_cosine, _MOST_MEAN_COSINE))
        kept = min(1.0, float(most_odds / odds) ** 0.5)
        return replace(self, offset=(1 - kept) * mean)

    def embed(self, features: Tensor) -> Tensor:
        """Return the embeddings of texts, given the backbone's features."""
        return normalize(normalize(self.layers(features)) - self._offsets(features.device))

    @cached_property
    def _offsets(self) -> Callable[[torch.device], Tensor]:
        return cache(self.offset.to)  # It is uploaded once.

    def independent_embeddings(self, texts: Sequence[str]) -> Tensor:
        """Embed each text alone. In a batch, one text's length can move another's last digits."""
        backbone = self.backbone

        def compute() -> Entry:
            return {"features": backbone.independent_features(texts)}

        if not texts:
            return self.cached_embeddings(texts)
        key = digest("alone", backbone.cache_key, texts)
        return self.embed(cached(key, compute, texts)["features"])

    def embeddings(self, texts: Sequence[str]) -> Tensor:
        """Return the embeddings of texts, and leave nothing of them in the cache."""
        return self.embed(self.backbone.features(texts))

    def of_corrections(self, texts: Sequence[str]) -> Tensor:
        """Return embeddings. A text that cannot be read gets zeros, and so draws no other."""
        return (
            self.embeddings(texts) * torch.tensor(list(map(self.backbone.can_read, texts)))[:, None]
        )

    def on_device(self, texts: Sequence[str]) -> Tensor:
        """Return the embeddings of texts where the model runs."""
        return self.embed(self.backbone.run(texts))

    def cached_embeddings(self, texts: Sequence[str]) -> Tensor:
        """Return the embeddings of texts, computed once for all clients and runs."""
        return self.embed(cached_features(self.backbone, texts))
