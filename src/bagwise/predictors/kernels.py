"""Expansions in a kernel: a Gaussian process's mean, and a radial kernel around some centres."""

from dataclasses import dataclass, replace

import numpy as np

from bagwise.data.arrays import Floats
from bagwise.data.segments import in_blocks
from bagwise.kernels.formulas import Kernel
from bagwise.predictors.algebra import Linear
from bagwise.predictors.base import is_array, require
from bagwise.runtime.threads import thread_map

_ENTRIES_PER_BLOCK, _ROWS_PER_BLOCK = 2**15, 500


def augmented(A: Floats, B: Floats) -> tuple[Floats, Floats]:
    """Two matrices whose product holds the squared distances between all rows of A and B."""
    left, right = np.ones((len(A), A.shape[1] + 2)), np.ones((B.shape[1] + 2, len(B)))
    left[:, 2:], left[:, 0] = A, np.einsum("ij,ij->i", A, A)
    right[2:], right[1] = -2 * B.T, np.einsum("ij,ij->i", B, B)
    return left, right


def roots_of(squares: Floats) -> Floats:
    return np.sqrt(np.abs(squares, out=squares), out=squares)


def matern_mixture(r: Floats, smooth: float, rough: float, decay: Floats | None = None) -> Floats:
    """smooth · Matérn 5/2 + rough · Matérn 1/2, sharing one `decay` = exp(-r)."""
    values = r * (smooth / 3)
    values += smooth
    values *= r
    values += smooth + rough
    values *= np.exp(-r) if decay is None else decay
    return values


def covariances(A: Floats, B: Floats, smooth: float, rough: float) -> Floats:
    """The mixture between all rows of A and B, in blocks that stay in cache."""
    (left, right), values = augmented(A, B), np.empty((len(A), len(B)))
    step = max(32, _ENTRIES_PER_BLOCK // max(1, len(B)))
    for start in range(0, len(A), step):
        block = slice(start, start + step)
        values[block] = matern_mixture(roots_of(left[block] @ right), smooth, rough)
    return values


@dataclass(frozen=True, eq=False)
class KernelExpansion:
    """intercept + Σ coefficients[i] · k(‖scales · x − centers[i]‖), with x held between `low` and `high`.

    k is `matern_mixture`. A column's scale is its relevance: the inverse of its length scale.
    """

    centers: Floats
    scales: Floats
    low: Floats
    high: Floats
    smooth: float
    rough: float
    coefficients: Floats
    intercept: Floats

    def __post_init__(self) -> None:
        require(is_array(self.centers, np.floating, None, None), self, "centers")
        require(is_array(self.intercept, np.floating, None), self, "intercept")
        (n_centers, n_columns), n_outputs = self.centers.shape, len(self.intercept)
        require(is_array(self.coefficients, np.floating, n_centers, n_outputs), self, "coefficients")
        for name in ("scales", "low", "high"):
            require(is_array(getattr(self, name), np.floating, n_columns), self, name)

    def predict(self, X: Floats, n_jobs: int | None = 1) -> Floats:
        def predict_block(block: Floats) -> Floats:
            scaled = block.clip(self.low, self.high) * self.scales
            values = covariances(scaled, self.centers, self.smooth, self.rough)
            return values @ self.coefficients + self.intercept

        if len(X) <= _ROWS_PER_BLOCK:
            return predict_block(X)
        return np.vstack(thread_map(predict_block, np.array_split(X, len(X) // _ROWS_PER_BLOCK + 1), n_jobs))


@dataclass(frozen=True)
class RadialBasis:
    """k(‖μ - μ_j‖ / bandwidth) between a row μ, such as a bag's embedding, and each centre.

    With `features`, the centres less `center`, rows come as features. Without, they come as
    their inner products with the centres, and their own squared norms.
    """

    kernel: Kernel
    bandwidth: float
    norms: Floats
    features: Floats | None = None
    center: Floats | None = None
    # Squared distances below this share of the squared norms are rounding, which a root would magnify.
    rounding: float = 0.0

    def __post_init__(self) -> None:
        require(is_array(self.norms, np.floating, None) and self.bandwidth > 0, self, "norms or bandwidth")
        if self.features is not None:
            require(is_array(self.features, np.floating, len(self.norms), None), self, "features")
            require(is_array(self.center, np.floating, self.features.shape[1]), self, "center")

    @classmethod
    def on_features(cls, kernel: Kernel, features: Floats) -> RadialBasis:
        center = features.mean(axis=0, dtype=float)
        moved = features - center
        return cls(kernel, 1.0, (moved**2).sum(axis=1), moved, center, 1e-13)

    @classmethod
    def on_gram(cls, kernel: Kernel, gram: Floats) -> RadialBasis:
        return cls(kernel, 1.0, gram.diagonal().astype(float), rounding=8 * float(np.finfo(gram.dtype).eps))

    def squared_distances(self, inner: Floats, own: Floats | None = None) -> Floats:
        if self.features is not None and self.center is not None:
            moved = inner - self.center
            inner, own = moved @ self.features.T, (moved**2).sum(axis=1)
        assert own is not None
        norms = own[:, None] + self.norms
        squares = norms - 2 * inner
        squares[squares < self.rounding * norms] = 0
        return squares

    def rows(self, inner: Floats, own: Floats | None = None) -> Floats:
        return self.kernel.overwrite(
            np.ascontiguousarray(self.squared_distances(inner, own) / self.bandwidth**2)
        )

    def with_bandwidth(self, bandwidth: float) -> RadialBasis:
        return replace(self, bandwidth=float(bandwidth))


@dataclass(frozen=True, eq=False)
class RadialExpansion:
    """A linear function of a `RadialBasis`, worked out a block of rows at a time."""

    basis: RadialBasis
    linear: Linear

    def predict(self, X: Floats, n_jobs: int | None = 1) -> Floats:
        return np.vstack([self.linear.predict(self.basis.rows(block)) for block in in_blocks(X, 2048)])


@dataclass(frozen=True, eq=False)
class Drift:
    """How far a `process` may move beyond its bounds: the mean squared change, up to a label's variance."""

    process: KernelExpansion

    def predict(self, X: Floats, n_jobs: int | None = 1) -> Floats:
        p = self.process
        r = np.linalg.norm((X - X.clip(p.low, p.high)) * p.scales, axis=1, keepdims=True)
        return (2 * (p.smooth + p.rough - matern_mixture(r, p.smooth, p.rough))).clip(
            0, 1
        ) * p.coefficients.any()
