"""Pool the evidence of all traces, by kernel ridge regression from embeddings to beliefs."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from fktke_flwr.memory.contents import Memory
from fktke_flwr.memory.traces import Located

_SHARPNESS = 3.0
_RIDGE = 0.3
_CORRECTION_RIDGE = 0.01  # An operator's word is hardly smoothed against its neighbours.
_LEAST_EVIDENCE = 1e-3


def all_embeddings(memory: Memory) -> Tensor:
    """Return the embeddings that `Located.row` indexes."""
    return torch.cat([memory.embeddings, memory.anchors.embeddings])


def solve(memory: Memory, traces: Sequence[Located]) -> Tensor:
    """Return the regression's coefficients, [texts, labels]. A text with no trace gets zeros."""
    embeddings = all_embeddings(memory)
    column_of = {label: column for column, label in enumerate(memory.labels)}
    beliefs = torch.zeros(len(embeddings), len(memory.labels))
    ridges = torch.full((len(embeddings),), _RIDGE)
    rows = [row for row, _ in traces]
    columns = [column_of[trace.label] for _, trace in traces]
    beliefs[rows, columns] = torch.tensor([float(trace.belief) for _, trace in traces])
    ridges[[row for row, trace in traces if trace.origin == "correction"]] = _CORRECTION_RIDGE

    used = sorted(set(rows))
    system = _kernel(embeddings[used], embeddings[used])
    system.diagonal().add_(ridges[used])
    # The transpose is the same matrix in LAPACK's layout, so the factor needs no second copy.
    factor = torch.linalg.cholesky(system.mT, out=system.mT)
    halfway = torch.linalg.solve_triangular(factor, beliefs[used], upper=False)
    coefficients = torch.zeros_like(beliefs)
    coefficients[used] = torch.linalg.solve_triangular(factor.mT, halfway, upper=True)
    return coefficients


def weigh(embeddings: Tensor, remembered: Tensor, coefficients: Tensor) -> Tensor:
    """Return the evidence for each label, [texts, labels]."""
    return _kernel(embeddings, remembered) @ coefficients


def probabilities(evidence: Tensor) -> Tensor:
    """Turn evidence into calibrated probabilities. docs/method.md says where the power is from."""
    power = 1.3 + 0.4 * math.log(evidence.shape[1])
    return (power * evidence.clamp(min=_LEAST_EVIDENCE).log()).softmax(dim=1)


def _kernel(left: Tensor, right: Tensor) -> Tensor:
    return (left @ right.T).sub_(1).mul_(_SHARPNESS).exp_()
