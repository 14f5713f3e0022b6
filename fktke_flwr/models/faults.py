"""What a faulty peer says, in experiments. docs/trust.md describes each kind."""

from dataclasses import replace

import torch
from torch import Tensor

from fktke_flwr.files import seed_from
from fktke_flwr.models.rehearsal import Rehearsal
from fktke_flwr.settings import Fault

_INFLATION = 0.2


def faulty_claims(fault: Fault, honest: Rehearsal, name: str, seed: int) -> tuple[Tensor, Tensor]:
    """Return a label and a confidence for each public text, from a peer with these examples."""
    plotter = "" if fault == "colluding" else name
    generator = torch.Generator().manual_seed(seed_from("fault", plotter, seed))
    wrong = _derangement(honest.label_count, generator)
    labels, confidences = honest.claims()
    match fault:
        case "random":
            drawn = torch.randint(honest.label_count, labels.shape, generator=generator)
            return drawn, torch.rand(labels.shape, generator=generator)
        case "permuted":
            return wrong[labels], confidences
        case "max-confidence":
            return labels, torch.ones_like(confidences)
        case "inflated":
            return labels, (confidences + _INFLATION).clamp(max=1)
        case "trained-on-public":
            return replace(honest, examples=honest.public, labels=wrong[labels]).claims()
        case "single-class":
            victims = labels == honest.labels.mode().values
            return wrong[labels].where(victims, labels), confidences.masked_fill(victims, 1)
        case "colluding":
            return wrong[labels], torch.ones_like(confidences)


def _derangement(count: int, generator: torch.Generator) -> Tensor:
    """Map every label to another one."""
    order = torch.randperm(count, generator=generator)
    return order.roll(1)[order.argsort()]
