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


class Regression:
    """The solved system. Its `coefficients` are [texts, labels]; a text with no trace has zeros."""

    def __init__(self, memory: Memory, traces: Sequence[Located]):
        embeddings = all_embeddings(memory)
        column_of = {label: column for column, label in enumerate(memory.labels)}
        self._beliefs = torch.zeros(len(embeddings), len(memory.labels))
        ridges = torch.full((len(embeddings),), _RIDGE)
        rows = [row for row, _ in traces]
        columns = [column_of[trace.label] for _, trace in traces]
        self._beliefs[rows, columns] = torch.tensor([float(trace.belief) for _, trace in traces])
        ridges[[row for row, trace in traces if trace.origin == "correction"]] = _CORRECTION_RIDGE

        used = self._used = torch.tensor(sorted(set(rows)), dtype=torch.long)
        system = _kernel(embeddings[used], embeddings[used])
        system.diagonal().add_(ridges[used])
        # The transpose is the same matrix in LAPACK's layout, so the factor needs no second copy.
        factor = self._factor = torch.linalg.cholesky(system.mT, out=system.mT)
        halfway = torch.linalg.solve_triangular(factor, self._beliefs[used], upper=False)
        self.coefficients = torch.zeros_like(self._beliefs)
        self.coefficients[used] = torch.linalg.solve_triangular(factor.mT, halfway, upper=True)

    def held_out(self, rows: Tensor, folds: Tensor) -> Tensor:
        """Return the evidence about each of these rows, had its fold been left out of the system.

        That takes only the inverse's block for them, which is cheap since anchors come last.
        """
        places = torch.searchsorted(self._used, rows)
        first = int(places.min())
        inverse = torch.cholesky_inverse(self._factor[first:, first:])
        evidence = self._beliefs[rows]
        for fold in folds.unique():
            inside = folds == fold
            block = inverse[places[inside] - first][:, places[inside] - first]
            evidence[inside] -= torch.linalg.solve(block, self.coefficients[rows[inside]])
        return evidence


def weigh(embeddings: Tensor, remembered: Tensor, coefficients: Tensor) -> Tensor:
    """Return the evidence for each label, [texts, labels]."""
    return _kernel(embeddings, remembered) @ coefficients


def lead(evidence: Tensor, own_labels: Tensor) -> Tensor:
    """Return by how much the best label's evidence exceeds that of the model's own answer."""
    return evidence.amax(dim=1) - evidence.gather(1, own_labels[:, None])[:, 0]


def probabilities(evidence: Tensor) -> Tensor:
    """Turn evidence into calibrated probabilities. docs/method.md says where the power is from."""
    power = 1.3 + 0.4 * math.log(evidence.shape[1])
    return (power * evidence.clamp(min=_LEAST_EVIDENCE).log()).softmax(dim=1)


def _kernel(left: Tensor, right: Tensor) -> Tensor:
    return (left @ right.T).sub_(1).mul_(_SHARPNESS).exp_()
