"""Weighted least squares on products of columns, with a random effect for each cluster."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import sparse

from bagwise.data.arrays import Bools, Floats, Ints

# The random effect's variance, over that of a value of mean weight.
_RATIOS = (0, 0.003, 0.01, 0.03, 0.1, 0.2, 0.4, 0.8, 1.6, 3, 10, 100)
# Of a term's own square: what keeps aliased terms finite, and so tells them from the others.
_RIDGE = 1e-9
ONE = -1


def terms_of(X: Floats, terms: Ints) -> Floats:
    """Each line of `terms` names three columns to multiply; `ONE` stands for none."""
    padded = np.pad(X, ((0, 0), (0, 1)), constant_values=1)
    return padded[:, terms[:, 0]] * padded[:, terms[:, 1]] * padded[:, terms[:, 2]]


def lines(columns: Ints) -> list[tuple[int, ...]]:
    return [(j, ONE, ONE) for j in columns.tolist()]


def curves(X: Floats, columns: Ints) -> list[tuple[int, ...]]:
    """Squares and cubes, for columns with enough distinct values."""
    return [
        t
        for j in columns.tolist()
        for t in [(j, j, ONE), (j, j, j)][: max(0, len(np.unique(X[:2000, j])) - 2)]
    ]


def products(first: Ints, second: Ints) -> list[tuple[int, ...]]:
    return [(j, k, ONE) for j, k in product(first.tolist(), second.tolist())]


@dataclass(frozen=True)
class Regression:
    """The `coefficients` have `variance` times the covariance `inverse`, where they are not aliased."""

    coefficients: Floats
    inverse: Floats
    squares: Floats
    variance: float
    n_free: float
    ratio: float

    def estimable(self) -> Floats:
        """The `inverse` without its aliased directions."""
        units = np.sqrt(np.outer(self.squares, self.squares))
        spectrum, axes = np.linalg.eigh(self.inverse * units)
        return (axes * (spectrum * (spectrum < 1e-3 / _RIDGE))) @ axes.T / units

    def explained(self, terms: Ints) -> tuple[float, int]:
        """The sum of squares that these terms add to the others, and its degrees of freedom."""
        unit = np.sqrt(self.squares[terms])
        spectrum, axes = np.linalg.eigh(self.inverse[np.ix_(terms, terms)] * np.outer(unit, unit))
        known = spectrum < 1e-3 / _RIDGE
        return float(((self.coefficients[terms] * unit) @ axes[:, known]) ** 2 @ (1 / spectrum[known])), int(
            known.sum()
        )


def regress(
    A: Floats, z: Floats, weights: Floats, clusters: Ints | None, ratio: float | None = None
) -> Regression:
    """The random effect's `ratio` is found by restricted maximum likelihood, unless it is given."""
    both, n = np.column_stack([A, z]), len(z)
    gram = both.T @ (weighted := both * weights[:, None])
    squares = np.where(np.diag(gram)[:-1] > 0, np.diag(gram)[:-1], 1)
    sums, masses = np.zeros((0, len(gram))), np.zeros(0)
    if clusters is not None:
        members = sparse.csr_array((np.ones(n), (clusters, np.arange(n))))
        sums, masses = members @ weighted, members @ weights

    def fit(ratio: float) -> tuple[float, Regression]:
        white, unit = gram - (sums.T * (ratio / (1 + ratio * masses))) @ sums, np.sqrt(squares)
        spectrum, axes = np.linalg.eigh(white[:-1, :-1] / np.outer(unit, unit))
        inverse = (axes / (spectrum.clip(min=0) + _RIDGE)) @ axes.T / np.outer(unit, unit)
        coefficients, known = inverse @ white[:-1, -1], spectrum > 1e3 * _RIDGE
        n_free, residuals = n - int(known.sum()), z - A @ coefficients
        left = weights @ residuals**2
        if clusters is not None:
            left -= (ratio / (1 + ratio * masses)) @ (members @ (weights * residuals)) ** 2
        variance = max(float(left), 1e-24 * float(gram[-1, -1]), 1e-300) / max(n_free, 1)
        loss = n_free * np.log(variance) + np.log1p(ratio * masses).sum() + np.log(spectrum[known]).sum()
        return float(loss), Regression(coefficients, inverse, squares, variance, n_free, ratio)

    ratios = (0.0,) if clusters is None else _RATIOS if ratio is None else (ratio,)
    return min(map(fit, ratios), key=lambda each: each[0])[1]


def is_between(A: Floats, clusters: Ints) -> Bools:
    """For each term, whether it varies mostly between the clusters."""
    members = sparse.csr_array((np.ones(len(A)), (clusters, np.arange(len(A)))))
    within = A - ((members @ A) / np.bincount(clusters)[:, None])[clusters]
    return (within**2).mean(axis=0) <= 0.2 * A.var(axis=0)
