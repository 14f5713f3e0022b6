"""Try a model alone and in a batch, behind a prompt, and against its own scores."""

import torch
from torch import Tensor

from fktke_flwr.errors import FktkeError
from fktke_flwr.models.backbone import Backbone
from fktke_flwr.models.checkpoints import Checkpoint
from fktke_flwr.models.checks.verdicts import Role
from fktke_flwr.models.encoder import Encoder
from fktke_flwr.models.hardware import Hardware
from fktke_flwr.models.recipes import Recipe

_TEXTS = ["yes", "my card was lost", "the parcel that I ordered last week has still not come " * 3]
_LONG_TEXT = "one word after the other " * 60
_FEWEST_TOKENS_OF_TEXT = 8
_TOLERANCE = 1e-4  # Of the largest value. Rounding in float32 stays far below.
_OTHERWISE = "choose another model, or let this one teach through `predictions`"


def try_model(checkpoint: Checkpoint, role: Role) -> None:
    """Raise an error that says how the model fails in this role, if it does."""
    if role.brought and (
        checkpoint.file("config_setfit.json") or checkpoint.file("model_head.pkl")
    ):
        raise FktkeError(
            f"{checkpoint.source} is a SetFit model, whose head is a pickle; name it as `backbone`,"
            " or let it teach through `predictions`"
        )
    try:
        backbone = Backbone(checkpoint, Hardware(), brought=role.brought)
        if role.is_encoder:
            Encoder.unfitted(backbone, Recipe.of(checkpoint)).embeddings(_TEXTS)
        fault = _fault(backbone, role)
    except FktkeError:
        raise
    except Exception as error:  # Any architecture may fail in its own way.
        fault = f"fails on a trial text ({type(error).__name__}: {str(error)[:200]})"
    if fault:
        raise FktkeError(f"{checkpoint.source} {fault}; {_OTHERWISE}")


def _fault(backbone: Backbone, role: Role) -> str:
    config = backbone.model.config
    if role.brought and (
        config.num_labels < 2 or config.problem_type not in (None, "single_label_classification")
    ):
        return (
            "gives a sigmoid or a regression for each output, and not one softmax over its classes"
        )
    alone = torch.cat([backbone.forward(backbone.tokenize([text])) for text in _TEXTS])
    together = backbone.forward(backbone.tokenize(_TEXTS))
    if not (_agree(alone, together) and backbone.features([_LONG_TEXT]).isfinite().all()):
        return "reads a text differently alone and in a batch"
    if role.brought and not _agree(alone[:, backbone.width :], backbone.own_logits(_TEXTS)):
        return "gives other scores here than in transformers"
    if role.prompt_tokens > backbone.window - _FEWEST_TOKENS_OF_TEXT:
        return f"has too few positions for prompt_tokens={role.prompt_tokens}"
    if role.prompt_tokens:
        prompts = torch.randn(
            2, role.prompt_tokens, backbone.word_width, generator=torch.Generator()
        )
        tokens = backbone.tokenize([_TEXTS[1], _LONG_TEXT], role.prompt_tokens)
        features = backbone.forward(tokens, prompts.requires_grad_())
        [gradient] = torch.autograd.grad(features[:, 0].sum(), prompts)
        if not (gradient.isfinite().all() and gradient.any()):
            return "cannot be steered by a prompt, so it needs prompt_tokens=0"
    return ""


def _agree(ours: Tensor, theirs: Tensor) -> bool:
    return bool((ours - theirs).abs().max() <= _TOLERANCE * theirs.abs().max())
