"""A kernel ridge regression from embeddings to beliefs, which follows the shape of a class."""

import torch
from torch import Tensor
from torch.linalg import cholesky, solve_triangular

MOST_EXACT = 6000
LANDMARKS = 3000

_SHARPNESS = 1.5  # A broad kernel lets many noisy claims correct each other.
_RIDGE = 0.15  # So does this.
_JITTER = 1e-3  # Landmarks may be copies of each other.
_ROWS_AT_ONCE = 2048


def kernel_(cosines: Tensor) -> Tensor:
    """Turn cosines into how much each text says about the other, in place."""
    return cosines.sub_(1).mul_(_SHARPNESS).exp_()


class Exact:
    """The regression on all the rows, factorised once for any beliefs."""

    def __init__(self, embeddings: Tensor):
        self.support = embeddings
        self._factor = _factorise_(kernel_(embeddings @ embeddings.T), _RIDGE)

    def coefficients(self, beliefs: Tensor) -> Tensor:
        """Return the weights of the kernels to the `support`, [support, labels]."""
        return _solve(self._factor, beliefs)

    def held_out(self, beliefs: Tensor, rows: Tensor) -> Tensor:
        """Return what the regression would say of these rows, had they been left out.

        That takes only their block of the system's inverse, and their part of its solution.
        """
        inverse, solution = self._block(beliefs, rows)
        misfits: Tensor = torch.linalg.solve(inverse, solution)
        return beliefs[rows] - misfits

    def _block(self, beliefs: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        first = int(rows.min())  # Own examples come last, so the factor's corner is small.
        corner = self._factor[first:, first:]
        half = solve_triangular(corner, torch.eye(len(corner))[:, rows - first], upper=False)
        return half.T @ half, self.coefficients(beliefs)[rows]


class Nystrom(Exact):
    """The regression on the kernel to some landmarks, in time linear in the rows."""

    def __init__(self, embeddings: Tensor, landmarks: int = LANDMARKS):
        order = torch.randperm(len(embeddings), generator=torch.Generator().manual_seed(0))
        self._embeddings, self.support = embeddings, embeddings[order[:landmarks]]
        self._whitening = _factorise_(kernel_(self.support @ self.support.T), _JITTER)
        gram = torch.zeros_like(self._whitening)
        for some in embeddings.split(_ROWS_AT_ONCE):
            features = self._whitened(kernel_(self.support @ some.T))
            gram.addmm_(features, features.T)
        self._factor = _factorise_(gram, _RIDGE)

    def coefficients(self, beliefs: Tensor) -> Tensor:
        """Return the weights of the kernels to the `support`, [support, labels]."""
        weights: Tensor = solve_triangular(self._whitening.mT, self._weights(beliefs), upper=True)
        return weights

    def _block(self, beliefs: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        features = self._whitened(kernel_(self.support @ self._embeddings[rows].T))
        half = solve_triangular(self._factor, features, upper=False)
        misfits = beliefs[rows] - features.T @ self._weights(beliefs)
        return torch.eye(len(rows)) - half.T @ half, misfits  # By Woodbury, times the ridge.

    def _weights(self, beliefs: Tensor) -> Tensor:
        pairs = zip(
            self._embeddings.split(_ROWS_AT_ONCE), beliefs.split(_ROWS_AT_ONCE), strict=True
        )
        moments = torch.stack([kernel_(self.support @ some.T) @ theirs for some, theirs in pairs])
        return _solve(self._factor, self._whitened(moments.sum(dim=0)))

    def _whitened(self, kernels: Tensor) -> Tensor:
        """Whitened, the kernels' products stay accurate in float32."""
        features: Tensor = solve_triangular(self._whitening, kernels, upper=False)
        return features


def regression_on(embeddings: Tensor) -> Exact:
    """Return the exact regression, unless there are too many rows for that."""
    return Exact(embeddings) if len(embeddings) <= MOST_EXACT else Nystrom(embeddings)


def _factorise_(matrix: Tensor, diagonal: float) -> Tensor:
    matrix.diagonal().add_(diagonal)
    # The transpose is the same matrix in LAPACK's layout, so the factor needs no second copy.
    factor: Tensor = cholesky(matrix.mT, out=matrix.mT)
    return factor


def _solve(factor: Tensor, targets: Tensor) -> Tensor:
    halfway = solve_triangular(factor, targets, upper=False)
    solution: Tensor = solve_triangular(factor.mT, halfway, upper=True)
    return solution
