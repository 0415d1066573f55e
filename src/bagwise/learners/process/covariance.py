"""The Gaussian process's covariance function, and learning its column relevances by marginal likelihood."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from bagwise.data.arrays import Floats
from bagwise.predictors.kernels import augmented, covariances, matern_mixture, roots_of

# Prior spreads of logarithms: a column's relevance around the shared one, and everything else.
_COLUMN_SPREAD, _SPREAD = 1.5, 4.0
# The start of log smooth, rough, noise and nugget variances, for labels of variance one.
_START = np.log([1.0, 0.03, 0.1, 0.003])
_JITTER = 1e-10


def _distances_among(Z: Floats) -> Floats:
    """Between all rows of Z, accurately enough for their covariance matrix to be positive definite.

    A product loses the distance of near rows to cancellation, and the root magnifies that far beyond the
    jitter. So those rows are subtracted.
    """
    left, right = augmented(Z, Z)
    r = roots_of(left @ right)
    np.fill_diagonal(r, np.inf)
    near = np.flatnonzero(r.min(axis=1) < 1e-4 * np.sqrt(left[:, 0]))
    r[np.ix_(near, near)] = cdist(Z[near], Z[near])
    np.fill_diagonal(r, 0)
    return r


def invert(matrix: Floats) -> tuple[Floats, float]:
    """The inverse of a positive definite matrix, and its log determinant."""
    root, failed = lapack.dpotrf(matrix.T, lower=True, clean=True)
    if failed:
        raise np.linalg.LinAlgError("The covariance matrix is not positive definite.")
    log_determinant = 2 * np.log(np.diag(root)).sum()
    lower = lapack.dpotri(root, lower=True, overwrite_c=True)[0]
    inverse = lower.T + lower
    np.fill_diagonal(inverse, np.diag(lower))
    return inverse, log_determinant


@dataclass(frozen=True)
class Covariance:
    """A row of weight w has independent variance noise / w + nugget; columns are multiplied by `scales`."""

    smooth: float
    rough: float
    noise: float
    nugget: float
    scales: Floats

    @classmethod
    def from_logs(cls, logs: Floats) -> Covariance:
        """From the four log variances, the shared log relevance and each column's offset from it."""
        smooth, rough, noise, nugget = np.exp(logs[:4]).tolist()
        return cls(smooth, rough, noise, nugget, np.exp(logs[4] + logs[5:]))

    def diagonal(self, weights: Floats) -> Floats:
        return self.noise / weights + self.nugget + _JITTER * (self.smooth + self.rough)

    def between(self, A: Floats, B: Floats) -> Floats:
        return covariances(A * self.scales, B * self.scales, self.smooth, self.rough)

    def among(self, X: Floats, weights: Floats) -> Floats:
        """The covariance matrix of noisy labels."""
        matrix = matern_mixture(_distances_among(X * self.scales), self.smooth, self.rough)
        np.fill_diagonal(matrix, self.smooth + self.rough + self.diagonal(weights))
        return matrix


def evidence(logs: Floats, X: Floats, y: Floats, weights: Floats) -> tuple[float, Floats]:
    """Minus the log marginal likelihood of the columns of `y`, up to a constant, and its gradient."""
    c = Covariance.from_logs(logs)
    Z = X * c.scales
    r = _distances_among(Z)
    decay = np.exp(-r)
    matrix = matern_mixture(r, c.smooth, c.rough, decay)
    matrix[np.diag_indices(len(X))] += c.diagonal(weights)
    inverse, log_determinant = invert(matrix)
    dual = inverse @ y
    # Twice the derivative of the objective with respect to each entry of the matrix.
    pull = inverse
    pull *= y.shape[1]
    pull -= np.dot(dual, dual.T)
    own = np.diag(pull).copy()
    noise, nugget = c.noise * (own @ (1 / weights)), c.nugget * own.sum()
    pull *= decay
    rough = c.rough * pull.sum()
    # Scaling all four variances together has a closed form, which gives the last of them.
    smooth = y.size - np.vdot(dual, y) - rough - noise - nugget
    slope = c.rough / np.maximum(r, 1e-6)
    r += 1
    r *= c.smooth / 3
    slope += r
    pull *= slope
    np.fill_diagonal(pull, 0)
    columns = np.einsum("ij,ij->j", Z, pull @ Z) - pull.sum(axis=1) @ Z**2
    gradient = np.r_[smooth / 2, rough / 2, noise / 2, nugget / 2, columns.sum(), columns]
    return float(np.vdot(dual, y) + y.shape[1] * log_determinant) / 2, gradient


def learn_logs(X: Floats, y: Floats, weights: Floats, n_steps: int, start: Floats | None = None) -> Floats:
    """The most probable arguments of `Covariance.from_logs`, for standardised columns and labels."""
    n_columns = X.shape[1]
    center = np.r_[_START, -0.5 * np.log(max(float(X.var(axis=0).sum()), 1e-3)), np.zeros(n_columns)]
    spread = np.r_[np.full(5, _SPREAD), np.full(n_columns, _COLUMN_SPREAD)]
    # The likelihood is far more sensitive to the shared relevance than to the rest.
    units = np.r_[2, 2, 1, 2, 0.5, np.ones(n_columns)]

    def objective(steps: Floats) -> tuple[float, Floats]:
        logs = center + steps * units
        try:
            value, gradient = evidence(logs, X, y, weights)
        except np.linalg.LinAlgError:
            return 1e3, np.zeros_like(steps)
        offsets = (logs - center) / spread
        return (value + offsets @ offsets / 2) / y.size, (gradient + offsets / spread) * units / y.size

    low, high = (
        np.r_[-12, -14, -16, -16, -5, np.full(n_columns, -8)],
        np.r_[9, 7, 4, 7, 5, np.full(n_columns, 6)],
    )
    first = np.zeros(len(center)) if start is None else (start - center) / units
    options = {"maxfun": n_steps, "maxiter": n_steps, "ftol": 3e-5, "gtol": 1e-4, "maxcor": 20}
    bounds = np.column_stack([low, high]) / units[:, None]
    return (
        center
        + units * minimize(objective, first, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    )
