"""Optional local training of the backbone itself."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fktke_flwr.models.backbone import Backbone
from fktke_flwr.models.head import Head

_BATCH = 16
_LEARNING_RATE = 5e-5


def finetune(
    backbone: Backbone, head: Head, texts: Sequence[str], labels: Tensor, *, epochs: int, seed: int
) -> None:
    """Train `backbone` in place, under a head that is already fitted and stays fixed.

    Its fingerprints no longer hold afterwards: save it, and load what was saved.
    """
    head, labels = head.to(backbone.hardware.device), labels.to(backbone.hardware.device)
    weights = list(backbone.model.requires_grad_(True).train().parameters())
    optimiser = torch.optim.AdamW(weights, lr=_LEARNING_RATE)
    steps = epochs * -(-len(texts) // _BATCH)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.0, total_iters=steps)
    with torch.random.fork_rng():  # Dropout draws from the global generator.
        torch.manual_seed(seed)
        for _ in range(epochs):
            for rows in torch.randperm(len(texts)).split(_BATCH):
                tokens = backbone.tokenize([texts[row] for row in rows])
                optimiser.zero_grad()
                cross_entropy(head.scores(backbone.forward(tokens)), labels[rows]).backward()
                torch.nn.utils.clip_grad_norm_(weights, 1.0)
                optimiser.step()
                schedule.step()
    backbone.model.requires_grad_(False).eval()
