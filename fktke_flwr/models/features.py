"""Features through the cache."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from fktke_flwr.cache import Entry, cached_together
from fktke_flwr.files import digest
from fktke_flwr.models.backbone import Backbone

FeatureSource = Callable[[Backbone, Sequence[str]], Tensor]

_TEXTS_PER_ENTRY = 1024


def cached_features(backbone: Backbone, texts: Sequence[str]) -> Tensor:
    """Return `backbone.features(texts)`, computed once for all clients and runs."""

    def compute(chunk: Sequence[str]) -> Entry:
        return {"features": backbone.features(chunk)}

    chunks = [texts[at : at + _TEXTS_PER_ENTRY] for at in range(0, len(texts), _TEXTS_PER_ENTRY)]
    keys = [digest("features", backbone.cache_key, chunk) for chunk in chunks]
    entries = cached_together(
        {key: partial(compute, chunk) for key, chunk in zip(keys, chunks, strict=True)}
    )
    return torch.cat([entries[key]["features"] for key in keys])
