"""Linear functions, links, and the ways to combine predictors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, softmax

from bagwise.data.arrays import Floats, Ints
from bagwise.predictors.base import Predictor, is_array, require


def _onto_sphere(X: Floats) -> Floats:
    """The directions in which points lie when seen from above the origin, about as far away as they are."""
    raised = np.hstack([X, np.full((len(X), 1), np.sqrt(X.shape[1] / 2), X.dtype)])
    raised /= np.sqrt(np.einsum("ij,ij->i", raised, raised))[:, None]
    return raised


_FUNCTIONS: dict[str, Callable[[Floats], Floats]] = {
    "identity": lambda scores: scores,
    "exp": lambda scores: np.exp(scores.clip(-700, 700)),
    "expit": expit,
    "softmax": lambda scores: softmax(scores, axis=1),
    "log": np.log,
    "logit": logit,
    "asinh": np.arcsinh,
    "tame": lambda X: np.arcsinh(X, dtype=np.float32),
    "lift": lambda X: np.column_stack([X, np.einsum("ij,ij->i", X, X)]),
    "relu": lambda scores: np.maximum(scores, 0),
    "sin": np.sin,
    "sphere": _onto_sphere,
}


def _require_predictors(owner: object, parts: Sequence[Predictor]) -> None:
    require(all(hasattr(part, "predict") for part in parts), owner, "a part is no predictor")


@dataclass(frozen=True, eq=False)
class Linear:
    """X @ coefficients + intercept, with shapes (n_features, n_outputs) and (n_outputs,)."""

    coefficients: Floats
    intercept: Floats

    def __post_init__(self) -> None:
        require(is_array(self.intercept, np.floating, None), self, "intercept")
        require(is_array(self.coefficients, np.floating, None, len(self.intercept)), self, "coefficients")

    def predict(self, X: Floats, n_jobs: int | None = 1) -> Floats:
        return X @ self.coefficients + self.intercept


def affine(slope: Floats | float, offset: Floats | float = 0.0) -> Linear:
    """offset + slope · x, column by column."""
    slopes, offsets = np.broadcast_arrays(np.atleast_1d(slope).astype(float), offset)
    return Linear(np.diag(slopes), offsets.astype(float))


@dataclass(frozen=True, eq=False)
class Whitening:
    """(X - center) · scale, less the `shares` of its parts along orthonormal `axes`, in single precision."""

    center: Floats
    scale: float
    axes: Floats
    shares: Floats

    def __post_init__(self) -> None:
        require(is_array(self.axes, np.floating, len(self.center), len(self.shares)), self, "axes")

    def predict(self, X: Floats, n_jobs: int | None = 1) -> Floats:
        scaled = np.subtract(X, self.center, dtype=np.float32)
        scaled *= self.scale
        scaled -= (scaled @ self.axes * self.shares) @ self.axes.T
        return scaled


@dataclass(frozen=True, eq=False)
class Select:
    """Some columns, in this order."""

    columns: Ints

    def __post_init__(self) -> None:
        require(is_array(self.columns, np.integer, None), self, "columns")

    def predict(self, X: Floats, n_jobs: int | None = 1) -> Floats:
        return X.take(self.columns, axis=1)


@dataclass(frozen=True, eq=False)
class Apply:
    """One of the `_FUNCTIONS`, by its name. "lift" appends each row's squared length.

    "tame" is asinh in single precision.
    """

    name: str

    def __post_init__(self) -> None:
        require(self.name in _FUNCTIONS, self, "name")

    def predict(self, X: Floats, n_jobs: int | None = 1) -> Floats:
        return _FUNCTIONS[self.name](X)


@dataclass(frozen=True, eq=False)
class Power:
    """Each value to this power; a negative value counts as zero."""

    exponent: float

    def predict(self, X: Floats, n_jobs: int | None = 1) -> Floats:
        return X.clip(min=0) ** self.exponent


@dataclass(frozen=True, eq=False)
class Clip:
    """Each value held between bounds: numbers, or one for each column."""

    low: Floats | float = -np.inf
    high: Floats | float = np.inf

    def predict(self, X: Floats, n_jobs: int | None = 1) -> Floats:
        return X.clip(self.low, self.high)


@dataclass(frozen=True, eq=False)
class Chain:
    """Each step applied to the output of the one before. Without steps, the identity."""

    steps: tuple[Predictor, ...] = ()

    def __post_init__(self) -> None:
        _require_predictors(self, self.steps)

    def predict(self, X: Floats, n_jobs: int | None = 1) -> Floats:
        for step in self.steps:
            X = step.predict(X, n_jobs)
        return X


def chain(*steps: Predictor) -> Chain:
    return Chain(steps)


@dataclass(frozen=True, eq=False)
class Join:
    """The parts' outputs side by side."""

    parts: tuple[Predictor, ...]

    def __post_init__(self) -> None:
        _require_predictors(self, self.parts)

    def predict(self, X: Floats, n_jobs: int | None = 1) -> Floats:
        return np.hstack([part.predict(X, n_jobs) for part in self.parts])


@dataclass(frozen=True, eq=False)
class Product:
    """The parts' outputs multiplied."""

    parts: tuple[Predictor, ...]

    def __post_init__(self) -> None:
        _require_predictors(self, self.parts)

    def predict(self, X: Floats, n_jobs: int | None = 1) -> Floats:
        return np.multiply.reduce([part.predict(X, n_jobs) for part in self.parts])


@dataclass(frozen=True, eq=False)
class Sum:
    """`offset` plus the parts' outputs under `weights` (n_outputs, n_parts). Without parts, a constant."""

    parts: tuple[Predictor, ...]
    weights: Floats
    offset: Floats

    def __post_init__(self) -> None:
        _require_predictors(self, self.parts)
        require(is_array(self.offset, np.floating, None), self, "offset")
        require(is_array(self.weights, np.floating, len(self.offset), len(self.parts)), self, "weights")

    def terms(self, X: Floats, n_jobs: int | None = 1) -> Floats:
        """Each part's prediction, shape (n_rows, n_outputs, n_parts)."""
        return np.dstack(
            [np.zeros((len(X), len(self.offset), 0)), *(p.predict(X, n_jobs) for p in self.parts)]
        )

    def combine(self, terms: Floats) -> Floats:
        return self.offset + np.einsum("ijk,jk->ij", terms, self.weights)

    def predict(self, X: Floats, n_jobs: int | None = 1) -> Floats:
        return self.combine(self.terms(X, n_jobs))


def constant(values: Floats | float) -> Sum:
    offset = np.atleast_1d(values).astype(float)
    return Sum((), np.zeros((len(offset), 0)), offset)


def added(*parts: Predictor) -> Sum:
    """The sum of predictors that have one output."""
    return Sum(parts, np.ones((1, len(parts))), np.zeros(1))


def extended(*parts: Predictor) -> Join:
    """The input, followed by the parts' outputs."""
    return Join((chain(), *parts))


def zeroing(columns: Ints, width: int) -> Chain:
    """The input's first `width` columns, with these at zero."""
    return chain(extended(constant(0.0)), Select(np.where(np.isin(range(width), columns), -1, range(width))))
