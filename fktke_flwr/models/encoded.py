"""A client's data as numbers, on which its task model can be trained again within a second."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fktke_flwr.cache import cached
from fktke_flwr.files import digest
from fktke_flwr.models.backbone import Backbone, cached_features
from fktke_flwr.models.encoder import Encoder
from fktke_flwr.models.head import Head
from fktke_flwr.sources import source_digest
from fktke_flwr.tensor_files import tensor_digest
from fktke_flwr.texts.copies import copy_key


@dataclass(frozen=True)
class Encoded:
    """Texts as the task model's head reads them, and as the knowledge encoder does."""

    features: Tensor
    embeddings: Tensor
    keys: list[str]
    """Each text's `copy_key`."""

    @classmethod
    def of(cls, texts: Sequence[str], backbone: Backbone, encoder: Encoder) -> "Encoded":
        """Encode through the cache."""
        keys = list(map(copy_key, texts))
        return cls(cached_features(backbone, texts), encoder.cached_embeddings(texts), keys)

    def __getitem__(self, rows: Tensor) -> "Encoded":
        keys = [self.keys[at] for at in torch.arange(len(self.keys))[rows].tolist()]
        return Encoded(self.features[rows], self.embeddings[rows], keys)

    def __add__(self, other: "Encoded") -> "Encoded":
        features = torch.cat([self.features, other.features])
        embeddings = torch.cat([self.embeddings, other.embeddings])
        return Encoded(features, embeddings, self.keys + other.keys)


@dataclass(frozen=True)
class EncodedClient:
    """An encoded client shows what it would claim with other examples, or without some of them."""

    untrained: Head
    public: Encoded
    examples: Encoded
    labels: Tensor
    """The index of each example's label."""

    @property
    def label_count(self) -> int:
        """How many labels the federation has."""
        return len(self.untrained.bias)

    def keeping(self, rows: Tensor) -> "EncodedClient":
        """Return the same client with only these of its examples."""
        return replace(self, examples=self.examples[rows], labels=self.labels[rows])

    def scores(self, texts: Encoded) -> Tensor:
        """Train the head, and return its logits for the texts."""
        return self.untrained.fitted(self.examples.features, self.labels).scores(texts.features)

    def held_out_answers(self, folds: Tensor, texts: Sequence[str]) -> Tensor:
        """Return the label that each example gets from a head that never saw its fold.

        The cache keeps the answers until one of the examples' `texts` is deleted.
        """
        given = [*vars(self.untrained).values(), self.examples.features, self.labels, folds]
        key = digest("held-out answers", source_digest(__name__), list(map(tensor_digest, given)))
        return cached(key, lambda: {"answers": self._cross_validated(folds)}, texts)["answers"]

    def _cross_validated(self, folds: Tensor) -> Tensor:
        answers = self.labels.clone()
        for fold in folds.unique():
            if not (held_out := folds == fold).all():
                scores = self.keeping(~held_out).scores(self.examples[held_out])
                answers[held_out] = scores.argmax(dim=1)
        return answers
