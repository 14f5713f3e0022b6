"""How sentence-transformers turns a model's hidden states into an embedding."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import safetensors.torch
import torch
from torch import Tensor
from torch.nn.functional import gelu, linear, normalize

from fktke_flwr.errors import FktkeError
from fktke_flwr.models.checkpoints import Checkpoint

_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "Identity": lambda rows: rows,
    "Tanh": torch.tanh,
    "ReLU": torch.relu,
    "GELU": gelu,
    "Sigmoid": torch.sigmoid,
    "Normalize": normalize,
}


@dataclass(frozen=True)
class Layers:
    """What follows the pooling: for each layer its activation, and any weight and bias."""

    activations: tuple[str, ...] = ()
    weights: Mapping[str, Tensor] = field(default_factory=dict)

    def __call__(self, rows: Tensor) -> Tensor:
        """Return the pooled rows after all layers."""
        weights = {name: one.to(rows.device) for name, one in self.weights.items()}
        for at, activation in enumerate(self.activations):
            if f"{at}.linear.weight" in weights:
                rows = linear(
                    rows, weights[f"{at}.linear.weight"], weights.get(f"{at}.linear.bias")
                )
            rows = _ACTIVATIONS[activation](rows)
        return rows


@dataclass(frozen=True)
class Recipe:
    """A model's own way to embed. One that names none takes the mean of its hidden states."""

    pooling: tuple[str, ...] = ("mean",)
    layers: Layers = field(default_factory=Layers)

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "Recipe":
        """Read the model's modules.json, and refuse a module that is not known here."""
        pooling = cls.pooling
        activations: list[str] = []
        weights: dict[str, Tensor] = {}
        for module in checkpoint.json("modules.json") or []:
            kind, folder = module["type"].rpartition(".")[2], module["path"]
            config = (
                checkpoint.json(f"{folder}/config.json") or {}
                if kind in ("Pooling", "Dense")
                else {}
            )
            if kind == "Pooling":
                named = config.get("pooling_mode") or [
                    m for flag, m in _FLAGS.items() if config.get(flag)
                ]
                pooling = (named,) if isinstance(named, str) else tuple(named) or pooling
            elif kind == "Dense" and (file := checkpoint.file(f"{folder}/model.safetensors")):
                stored = safetensors.torch.load_file(file).items()
                weights |= {f"{len(activations)}.{name}": one.float() for name, one in stored}
                activations.append(config.get("activation_function", "Tanh").rpartition(".")[2])
            elif kind != "Transformer":
                activations.append(kind)
        if unknown := sorted({*activations, *pooling} - {*_ACTIVATIONS, *_FLAGS.values()}):
            raise FktkeError(
                f"{checkpoint.source} embeds through a {unknown[0]} module that is unknown here, or"
                " stored as a pickle; save it anew with sentence-transformers, or choose another"
            )
        if activations[-1:] == ["Normalize"]:  # Every embedding is normalised in the end.
            activations.pop()
        return cls(pooling, Layers(tuple(activations), weights))


def pool(hidden: Tensor, mask: Tensor, mode: str) -> Tensor:
    """Return one vector for each text, from its hidden states where `mask` is true."""
    lengths = mask.sum(dim=1)
    match mode:
        case "cls":
            return hidden[:, 0]
        case "lasttoken":
            return hidden[torch.arange(hidden.shape[0], device=hidden.device), lengths - 1]
        case "max":
            return hidden.masked_fill(~mask[..., None], -torch.inf).amax(dim=1)
        case "weightedmean":
            weights = mask.cumsum(dim=1) * mask
            return (hidden * weights[..., None]).sum(dim=1) / weights.sum(dim=1, keepdim=True)
    sums = (hidden * mask[..., None]).sum(dim=1)
    return sums / (lengths if mode == "mean" else lengths.sqrt())[:, None]
