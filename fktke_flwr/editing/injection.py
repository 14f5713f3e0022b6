"""Run the frozen task model on [prompt; word embeddings]."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fktke_flwr.models.backbone import Backbone
from fktke_flwr.models.head import Head


def inject(
    backbone: Backbone, tokens: Sequence[list[int]], prompts: Sequence[Tensor]
) -> list[Tensor]:
    """Put each prompt in front of its text's word embeddings (equation 6)."""
    pairs = zip(prompts, backbone.word_embeddings(tokens), strict=True)
    return [torch.cat([prompt.to(words.device), words]) for prompt, words in pairs]


def prompted_scores(
    backbone: Backbone, head: Head, texts: Sequence[str], prompts: Sequence[Tensor | None]
) -> Tensor:
    """Return the task model's logits for texts, each behind its own prompt or behind none."""
    prefixes = [torch.empty(0, backbone.word_width) if p is None else p for p in prompts]
    tokens = [
        backbone.tokenize([text], spare_positions=len(prefix))[0]
        for text, prefix in zip(texts, prefixes, strict=True)
    ]
    features = backbone.in_batches(
        [len(prefix) + len(text) for prefix, text in zip(prefixes, tokens, strict=True)],
        lambda rows: inject(backbone, [tokens[at] for at in rows], [prefixes[at] for at in rows]),
    )
    return head.scores(features, prompted=torch.tensor([p is not None for p in prompts]))
