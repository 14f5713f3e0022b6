"""How sentence-transformers turns a model's hidden states into an embedding.

We do that ourselves, since a prompt goes in as vectors, an export has to trace the whole way, and
importing that library takes seconds. So every setting of its is either applied here or refused.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import safetensors.torch
import torch
from torch import Tensor
from torch.nn.functional import gelu, layer_norm, linear, normalize

from fktke_flwr.errors import FktkeError
from fktke_flwr.models.checkpoints import Checkpoint
from fktke_flwr.settings import DEFAULT_MODEL
from fktke_flwr.texts.passages import Reading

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
    "LayerNorm": lambda rows: layer_norm(rows, rows.shape[1:]),
}
# For each kind of module, the settings that are applied here or that change no embedding.
_SETTINGS = {
    "": {"__version__", "prompts", "default_prompt_name", "similarity_fn_name"},
    "Transformer": {"max_seq_length", "do_lower_case", "unpad_inputs"},
    "Pooling": {
        *_FLAGS,
        "pooling_mode",
        "word_embedding_dimension",
        "embedding_dimension",
        "include_prompt",
    },
    "Dense": {"in_features", "out_features", "bias", "activation_function"},
    "LayerNorm": {"dimension"},
    "Normalize": set(),
    "Dropout": set(),
}
_USUAL = {
    "model_type": "SentenceTransformer",
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_input_name": "sentence_embedding",
}
_OUTPUT_NAMES = "token_embeddings", "sentence_embedding"
_WIDEST_WINDOW = 256  # A longer text is the mean of its windows, which is faster and no worse.


@dataclass(frozen=True)
class Layers:
    """What follows the pooling: for each layer its activation, and any weight and bias."""

    activations: tuple[str, ...] = ()
    weights: Mapping[str, Tensor] = field(default_factory=dict)
    _on: dict[torch.device, dict[str, Tensor]] = field(default_factory=dict, compare=False)
    """The weights on each device, to which they are uploaded once."""

    def __call__(self, rows: Tensor) -> Tensor:
        """Return the pooled rows after all layers."""
        if rows.device not in self._on:
            self._on[rows.device] = {
                name: one.to(rows.device) for name, one in self.weights.items()
            }
        weights = self._on[rows.device]
        for at, activation in enumerate(self.activations):
            if f"{at}.linear.weight" in weights:
                rows = linear(
                    rows, weights[f"{at}.linear.weight"], weights.get(f"{at}.linear.bias")
                )
            rows = _ACTIVATIONS[activation](rows)
            if f"{at}.norm.weight" in weights:
                rows = rows * weights[f"{at}.norm.weight"] + weights[f"{at}.norm.bias"]
        return rows


@dataclass(frozen=True)
class Recipe:
    """A model's own way to embed. One that names none takes the mean of its hidden states."""

    pooling: tuple[str, ...] = ("mean",)
    layers: Layers = field(default_factory=Layers)
    prefix: str = ""
    lowers: bool = False
    window: int = 0

    def reading(self, own: Reading) -> Reading:
        """Return a client's reading with the model's settings. A prefix of its own stays."""
        settings: Any = {"pooling": self.pooling, "lowers": self.lowers, "window": self.window}
        return replace(own, prefix=own.prefix or self.prefix, **settings)

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "Recipe":
        """Read the model's modules and settings, and refuse any that is not applied here."""
        # sentence-transformers saves a bare model, so one with a head has no modules to miss.
        kinds = checkpoint.json("config.json").get("architectures") or []
        is_bare = any(one.endswith("Model") and "LM" not in one for one in kinds)
        if not (modules := checkpoint.json("modules.json", surely=is_bare)):
            return cls()
        pooling, activations, weights = cls.pooling, list[str](), dict[str, Tensor]()
        for module in modules:
            kind, folder = module["type"].rpartition(".")[2], module["path"]
            if kind not in _SETTINGS:
                raise _refusal(checkpoint, f"the module {folder or kind}")
            if kind == "Pooling":
                config = _settings(checkpoint, kind, f"{folder}/config.json", is_needed=True)
                named = config.get("pooling_mode") or [
                    m for flag, m in _FLAGS.items() if config.get(flag)
                ]
                pooling = (named,) if isinstance(named, str) else tuple(named) or pooling
            elif kind in ("Dense", "LayerNorm"):
                config = _settings(checkpoint, kind, f"{folder}/config.json", is_needed=True)
                if not (file := checkpoint.file(f"{folder}/model.safetensors")):
                    raise _refusal(checkpoint, f"weights in {folder} that are missing or a pickle")
                stored = safetensors.torch.load_file(file).items()
                weights |= {f"{len(activations)}.{name}": one.float() for name, one in stored}
                named = config.get("activation_function", "Tanh") if kind == "Dense" else kind
                activations.append(named.rpartition(".")[2])
            elif kind == "Normalize":
                activations.append(kind)
        if unknown := sorted({*activations, *pooling} - {*_ACTIVATIONS, *_FLAGS.values()}):
            raise _refusal(checkpoint, unknown[0])
        if activations[-1:] == ["Normalize"]:  # Every embedding is normalised in the end.
            activations.pop()
        whole = _settings(checkpoint, "", "config_sentence_transformers.json")
        reader = _settings(checkpoint, "Transformer", "sentence_bert_config.json")
        return cls(
            pooling,
            Layers(tuple(activations), weights),
            prefix=(whole.get("prompts") or {}).get(whole.get("default_prompt_name")) or "",
            lowers=bool(reader.get("do_lower_case")),
            window=min(reader.get("max_seq_length") or 0, _WIDEST_WINDOW),
        )


def _settings(
    checkpoint: Checkpoint, kind: str, name: str, *, is_needed: bool = False
) -> dict[str, Any]:
    """Return one file's settings. Each has to be applied here, or to have its usual value."""
    # Many models have no settings for the whole, and those of our default one change nothing.
    surely = is_needed or (bool(kind) and checkpoint.source != DEFAULT_MODEL)
    if (config := checkpoint.json(name, surely=surely)) is None and is_needed:
        raise FktkeError(
            f"{checkpoint.source} lists a module whose {name} is missing; copy the whole model"
        )
    for key, value in (config or {}).items():
        usual = (
            _OUTPUT_NAMES[kind != "Transformer"] if key == "module_output_name" else _USUAL.get(key)
        )
        if key not in _SETTINGS[kind] and value and value != usual:
            raise _refusal(checkpoint, f"{key}={value!r:.60} in {name}")
    if not (config or {}).get("include_prompt", True):
        raise _refusal(checkpoint, f"include_prompt=False in {name}")
    return dict(config or {})


def _refusal(checkpoint: Checkpoint, what: str) -> FktkeError:
    return FktkeError(
        f"{checkpoint.source} embeds with {what}, which fktke does not apply; save the model"
        " without that, or choose another encoder"
    )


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
