"""Pooling: a kernel ridge regression over all traces names the label."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.linalg import cholesky, solve_triangular

from fktke_flwr.memory.memory import Memory
from fktke_flwr.memory.traces import LocatedTrace

MOST_EXACT = 6000
LANDMARKS = 3000

_LEAST_EVIDENCE = 1e-3
_CORRECTION_RIDGE = 0.01  # An operator's word is hardly smoothed against its neighbours.
_CENTRE_RIDGE = 0.02
_EXAMPLE_RIDGE_BESIDE_CENTRES = 0.4  # A centre stands for many examples, and these for one each.
_JITTER = 1e-3  # Landmarks may be copies of each other.
_ROWS_AT_ONCE = 2048


def kernel_(cosines: Tensor, sharpness: float) -> Tensor:
    """Turn cosines into how much each text says about the other, in place."""
    return cosines.sub_(1).mul_(sharpness).exp_()


def lead(evidence: Tensor, own_labels: Tensor) -> Tensor:
    """Return by how much the best label's evidence exceeds that of the model's own answer."""
    return evidence.amax(dim=1) - evidence.gather(1, own_labels[:, None])[:, 0]


def probabilities(evidence: Tensor) -> Tensor:
    """Turn evidence into calibrated probabilities. docs/method.md says where the power is from."""
    power = 1.3 + 0.4 * math.log(evidence.shape[1])
    return (power * evidence.clamp(min=_LEAST_EVIDENCE).log()).softmax(dim=1)


class Regression:
    """The solved regression. Its `coefficients`, [texts, labels], are zero but at the landmarks."""

    def __init__(
        self,
        memory: Memory,
        traces: Sequence[LocatedTrace],
        most_exact: int = MOST_EXACT,
        landmarks: int = LANDMARKS,
    ):
        embeddings, config = memory.all_embeddings(), memory.config
        column_of = {label: column for column, label in enumerate(memory.labels)}
        self._beliefs = torch.zeros(len(embeddings), len(memory.labels))
        rows = [row for row, _ in traces]
        columns = [column_of[trace.label] for _, trace in traces]
        self._beliefs[rows, columns] = torch.tensor([float(trace.belief) for _, trace in traces])
        ridge_of = {"correction": _CORRECTION_RIDGE, "centre": _CENTRE_RIDGE}
        if memory.centres.items and not memory.has_noisy_centres:
            ridge_of["example"] = _EXAMPLE_RIDGE_BESIDE_CENTRES
        origins = {row: trace.origin for row, trace in sorted(traces, key=lambda one: one.row)}

        used = self._used = torch.tensor(list(origins), dtype=torch.long)
        ridges = torch.tensor([ridge_of.get(origin, config.ridge) for origin in origins.values()])
        problem = embeddings[used], self._beliefs[used], ridges, config.sharpness
        self._solved: _Exact | _Nystrom
        if len(used) <= most_exact:
            self._solved, basis = _Exact(*problem), used
        else:
            chosen = _choose_landmarks(list(origins.values()), landmarks)
            self._solved, basis = _Nystrom(*problem, chosen), used[chosen]
        self.coefficients = torch.zeros_like(self._beliefs)
        self.coefficients[basis] = self._solved.coefficients

    def held_out(self, rows: Tensor, folds: Tensor) -> Tensor:
        """Return the evidence about each of these rows, had its fold been left out of the system.

        That takes only their block of the system's inverse, and their part of its solution.
        """
        inverse, solution = self._solved.block(torch.searchsorted(self._used, rows))
        evidence = self._beliefs[rows]
        for fold in folds.unique():
            inside = folds == fold
            evidence[inside] -= torch.linalg.solve(inverse[inside][:, inside], solution[inside])
        return evidence


class _Exact:
    def __init__(self, embeddings: Tensor, beliefs: Tensor, ridges: Tensor, sharpness: float):
        self._factor = _factorise_(kernel_(embeddings @ embeddings.T, sharpness), ridges)
        self.coefficients = _solve(self._factor, beliefs)

    def block(self, places: Tensor) -> tuple[Tensor, Tensor]:
        first = int(places.min())  # Anchors come last, so the factor's corner is small.
        inverse = torch.cholesky_inverse(self._factor[first:, first:])
        return inverse[places - first][:, places - first], self.coefficients[places]


class _Nystrom:
    """Ridge regression on the kernel to some landmarks, in time and memory linear in the texts."""

    def __init__(
        self, embeddings: Tensor, beliefs: Tensor, ridges: Tensor, sharpness: float, chosen: Tensor
    ):
        self._embeddings, self._beliefs, self._ridges = embeddings, beliefs, ridges
        self._landmarks, self._sharpness = embeddings[chosen], sharpness
        among = kernel_(self._landmarks @ self._landmarks.T, sharpness)
        self._whitening = _factorise_(among, _JITTER)
        gram, moments = torch.zeros_like(among), torch.zeros(len(chosen), beliefs.shape[1])
        for places in torch.arange(len(embeddings)).split(_ROWS_AT_ONCE):
            features = self._features(places)
            weighted = features / ridges[places]
            gram.addmm_(weighted, features.T)
            moments.addmm_(weighted, beliefs[places])
        self._factor = _factorise_(gram, 1)
        self._weights = _solve(self._factor, moments)
        self.coefficients = solve_triangular(self._whitening.mT, self._weights, upper=True)

    def block(self, places: Tensor) -> tuple[Tensor, Tensor]:
        features, ridges = self._features(places), self._ridges[places]
        half = solve_triangular(self._factor, features / ridges, upper=False)
        misfit = self._beliefs[places] - features.T @ self._weights
        return (1 / ridges).diag() - half.T @ half, misfit / ridges[:, None]  # By Woodbury.

    def _features(self, places: Tensor) -> Tensor:
        """Return [landmarks, places]. Whitened, their products stay accurate in float32."""
        kernel = kernel_(self._embeddings[places] @ self._landmarks.T, self._sharpness)
        features: Tensor = solve_triangular(self._whitening, kernel.T, upper=False)
        return features


def _choose_landmarks(origins: Sequence[str], count: int) -> Tensor:
    """Take every correction, then centres, and the rest at random."""
    ranks = torch.tensor([{"correction": 2, "centre": 1}.get(origin, 0) for origin in origins])
    draws = torch.rand(len(origins), generator=torch.Generator().manual_seed(0))
    return (draws + ranks).topk(max(count, origins.count("correction"))).indices


def _factorise_(matrix: Tensor, diagonal: Tensor | float) -> Tensor:
    matrix.diagonal().add_(diagonal)
    # The transpose is the same matrix in LAPACK's layout, so the factor needs no second copy.
    factor: Tensor = cholesky(matrix.mT, out=matrix.mT)
    return factor


def _solve(factor: Tensor, targets: Tensor) -> Tensor:
    halfway = solve_triangular(factor, targets, upper=False)
    solution: Tensor = solve_triangular(factor.mT, halfway, upper=True)
    return solution
