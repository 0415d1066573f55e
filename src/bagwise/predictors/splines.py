"""Sums of piecewise-linear curves and surfaces."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bagwise.data.arrays import Floats, Ints
from bagwise.predictors.base import is_array, require
from bagwise.runtime.compiled import compiled
from bagwise.runtime.threads import thread_map

_BLOCK, _CELLS_PER_BLOCK = 256, 2**18


@compiled
def fill_corners(X: Floats, axes: Ints, knots: Floats, corners: Ints, shares: Floats) -> None:
    """Spread each row over the knots around it; `corners` and `shares` start at zero and one.

    A line of `axes` is one column of a term: the column of X, the start and the number of its knots, the
    term's first slot in a row of the output, how many slots it has filled so far, and the number that the
    term's first knot gets once the term is complete (0 until then).
    """
    for start in range(0, len(X), _BLOCK):
        for a in range(len(axes)):
            column, first, count = axes[a, 0], axes[a, 1], axes[a, 2]
            slot, filled, offset = axes[a, 3], axes[a, 4], axes[a, 5]
            for i in range(start, min(start + _BLOCK, len(X))):
                x, left, span = X[i, column], first, count - 1
                while span > 1:
                    left += (span // 2) * (knots[left + span // 2] <= x)
                    span -= span // 2
                share = min(max((x - knots[left]) / (knots[left + 1] - knots[left]), 0.0), 1.0)
                for j in range(slot, slot + filled):
                    corners[i, j] = corners[i, j] * count + left - first + offset
                    corners[i, j + filled] = corners[i, j] + 1
                    shares[i, j + filled] = shares[i, j] * share
                    shares[i, j] *= 1 - share


@dataclass(frozen=True, eq=False)
class Term:
    """A function of one or two columns that is linear between its knots and constant beyond them."""

    columns: tuple[int, ...]
    knots: tuple[Floats, ...]

    def __post_init__(self) -> None:
        require(len(self.columns) == len(self.knots) in (1, 2) and min(self.columns) >= 0, self, "columns")
        require(
            all(is_array(knots, np.floating, None) and len(knots) > 1 for knots in self.knots), self, "knots"
        )

    @property
    def size(self) -> int:
        return int(np.prod([len(knots) for knots in self.knots]))


class Grid:
    """The intercept, which is number 0, and then the knots of some terms, numbered term after term."""

    def __init__(self, terms: Sequence[Term]) -> None:
        axes, self.width, self.size, n_knots = [], 1, 1, 0
        for term in terms:
            for k, (column, knots) in enumerate(zip(term.columns, term.knots, strict=True)):
                offset = self.size if k == len(term.columns) - 1 else 0
                axes.append((column, n_knots, len(knots), self.width, 2**k, offset))
                n_knots += len(knots)
            self.width, self.size = self.width + 2 ** len(term.columns), self.size + term.size
        self._axes = np.array(axes, np.int64).reshape(-1, 6)
        self._n_columns = int(self._axes[:, 0].max(initial=-1)) + 1
        self._knots = np.concatenate([np.zeros(0), *(knots for term in terms for knots in term.knots)])

    def corners(self, X: Floats, n_jobs: int | None = 1) -> tuple[Ints, Floats]:
        """The knots around each row, and their shares of it; both have shape (len(X), width)."""
        if X.shape[1] < self._n_columns:
            raise ValueError(f"The splines need {self._n_columns} columns; X has shape {X.shape}.")
        corners, shares = np.empty((len(X), self.width), np.int32), np.empty((len(X), self.width))
        X, step = np.require(X, np.float64, ["C", "W"]), 1 + _CELLS_PER_BLOCK // self.width

        def fill(start: int) -> None:
            part = slice(start, start + step)
            corners[part], shares[part] = 0, 1
            fill_corners(X[part], self._axes, self._knots, corners[part], shares[part])

        if len(X) <= step:
            fill(0)
        else:
            thread_map(fill, range(0, len(X), step), n_jobs)
        return corners, shares


@dataclass(frozen=True, eq=False)
class Spline:
    """The intercept plus a sum of terms; `values` holds each term's values at its knots, term after term."""

    terms: tuple[Term, ...]
    values: tuple[Floats, ...]
    intercept: float

    def __post_init__(self) -> None:
        require(len(self.terms) == len(self.values), self, "terms")
        pairs = zip(self.terms, self.values, strict=True)
        require(all(is_array(values, np.floating, term.size) for term, values in pairs), self, "values")

    @cached_property
    def _table(self) -> tuple[Grid, Floats]:
        return Grid(self.terms), np.concatenate([[self.intercept], *self.values])

    def predict(self, X: Floats, n_jobs: int | None = 1) -> Floats:
        grid, values = self._table

        def predict_block(block: Floats) -> Floats:
            corners, shares = grid.corners(block)
            return np.einsum("ij,ij->i", values.take(corners), shares)[:, None]

        n_blocks = 1 + len(X) * grid.width // _CELLS_PER_BLOCK
        if n_blocks == 1:
            return predict_block(X)
        return np.vstack(thread_map(predict_block, np.array_split(X, n_blocks), n_jobs))

    def plus(self, other: Spline) -> Spline:
        return Spline(self.terms + other.terms, self.values + other.values, self.intercept + other.intercept)

    def scaled(self, scale: float, offset: float) -> Spline:
        return Spline(
            self.terms,
            tuple(scale * values for values in self.values),
            float(scale * self.intercept + offset),
        )
