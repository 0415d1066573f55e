"""The priors of curves and surfaces, and the screening that chooses among them."""

from functools import reduce

import numpy as np
from scipy.sparse import block_diag, csr_array
from scipy.special import chdtrc

from bagwise.data.arrays import Floats, Ints
from bagwise.predictors.splines import Grid, Spline, Term

type Name = tuple[object, ...]

# In place of a column's source: it holds a category's codes (commonest first; -1 for none).
FACTOR = -1
_MAX_CURVES, _MANY_LINES = 32, 128
_MAX_SURFACES = 8
_FEWEST_KNOTS, _FINE_KNOTS, _MAX_FINE_CURVES = 8, 200, 8
_SAMPLE_ROWS, _STRETCHES = 20_000, 8


def _curve_basis(knots: Floats, sample: Floats) -> Floats:
    """Values at the knots of a line, then of curves whose squared second derivatives integrate to one.

    Under standard normal coefficients this is a cubic smoothing spline's prior. Each function is centred,
    and the curves are uncorrelated with the line, over the sample.
    """
    grid = (knots - knots[0]) / (knots[-1] - knots[0])
    kinks = np.maximum(grid[:, None] - grid[1:-1], 0) * np.sqrt((grid[2:] - grid[:-2]) / 2)
    corners, shares = Grid([Term((0,), (knots,))]).corners(sample[:, None])
    mass = np.bincount(corners.ravel(), shares.ravel(), 1 + len(knots))[1:] / len(sample) + 1e-9
    line, kinks = grid - np.average(grid, weights=mass), kinks - np.average(kinks, axis=0, weights=mass)
    line /= np.sqrt(mass @ line**2)
    kinks -= np.outer(line, (mass * line) @ kinks)
    return np.column_stack([line, kinks / np.sqrt(mass @ (kinks**2).sum(axis=1) + 1e-300)])


def _knots(sample: Floats, extremes: Floats, count: int) -> Floats:
    """Halfway between evenly spaced and equally filled, or a discrete column's own values."""
    levels = np.unique(np.append(sample, extremes)).astype(float)
    if len(levels) <= count:
        return levels
    steps = np.linspace(0, 1, count)
    return (np.quantile(levels, steps) + levels[0] + steps * (levels[-1] - levels[0])) / 2


def _shapes(X: Floats) -> Floats:
    """Orthonormal polynomials of degree 1 to 3 in each column's rank, shape (n, d, 3), or else zeros."""
    u, shapes = np.empty(X.T.shape), [np.ones(X.T.shape)]
    for ranks, column in zip(u, X.T, strict=True):
        _, level, counts = np.unique(column, return_inverse=True, return_counts=True)
        ranks[:] = ((2 * np.cumsum(counts) - counts) / len(X) - 1)[level]
    for _ in range(3):
        shape = shapes[-1] * u
        for earlier in shapes:
            shape -= earlier * (earlier * shape).mean(axis=1, keepdims=True)
        size = np.sqrt((shape**2).mean(axis=1, keepdims=True))
        shapes.append(shape / np.where(size > 1e-6, size, np.inf))
    return np.array(shapes[1:]).T


def _chance_of_cells(cells: Ints, signal: Floats) -> float:
    """The p-value of the signal's having mean zero in every cell."""
    # Half of each variance is pooled: skewed noise looks steady in a cell that missed its large values.
    variances = (np.bincount(cells, signal**2) + np.bincount(cells) * np.mean(signal**2)) / 2
    squares = np.bincount(cells, signal) ** 2 / (variances + 1e-300)
    return float(chdtrc(max(1, np.count_nonzero(squares)), squares.sum()))


def _any_slopes(z: Floats) -> bool:
    """Whether these scores vary more than standard normal ones do, apart from a few large ones."""
    mean, spread = 0.9205, 1.11  # Of min(z², 4).
    return bool(np.minimum(z**2, 4).mean() > mean + 2 * spread / np.sqrt(len(z)))


def _numbered(names: list[Name]) -> Ints:
    numbers: dict[Name, int] = {}
    return np.array([numbers.setdefault(name, len(numbers)) for name in names])


class Basis:
    """Terms chosen for a table, and a map from standard normal coefficients to the values at their knots.

    Coefficient 0 is the intercept. Coefficients in one of the `groups` share a penalty: a curve's line, its
    bends, or the plain lines of all columns that have one of the `sources`.
    """

    def __init__(self, X: Floats, signal: Floats, sources: Ints | None = None) -> None:
        self._X, self._step = X, 1 + len(X) // _SAMPLE_ROWS
        self._sample, self._extremes = X[:: self._step], np.array([(x.min(), x.max()) for x in X.T]).T
        self.terms: list[Term] = []
        self._maps: list[Floats] = [np.ones((1, 1))]
        # For each term, the groups of its coefficients; the last holds all that remain.
        self._kinds: list[list[Name]] = [[()]]
        sources = np.arange(X.shape[1]) if sources is None else sources
        varying = np.flatnonzero((self._extremes[0] < self._extremes[1]) & (sources >= 0))
        self._leading = varying
        if len(varying) > (n_curves := int(np.clip(len(X) // 12, 10, _MAX_CURVES))):
            few = slice(None, None, 1 + len(X) * len(varying) // 2**21)
            scores = np.tensordot(signal[few], _shapes(X[few, varying]), 1)
            self._leading = np.sort(varying[np.argsort(-(scores**2).sum(axis=1))[:n_curves]])
            # The cost of lines grows as the cube of their number, so many must first show some promise.
            if len(varying) > _MANY_LINES and not _any_slopes(
                scores[:, 0] / (np.linalg.norm(signal[few]) or 1)
            ):
                varying = self._leading
        self._add_curves(varying, sources.clip(min=0))

    def _add_curves(self, columns: Ints, sources: Ints) -> None:
        count = int(np.clip(min(200 // max(1, len(self._leading)), 3 + len(self._X) // 4), _FEWEST_KNOTS, 48))
        siblings = np.bincount(sources)[sources]
        for column in columns.tolist():
            leading = column in self._leading
            term, basis = self._curve(column, count if leading else 2)
            own = leading and (term.size > 2 or siblings[column] < 3)
            line = ("line", column) if own else ("lines", sources[column] if siblings[column] > 2 else -1)
            self._add(term, basis, line, ("bends", column))

    def _curve(self, column: int, count: int) -> tuple[Term, Floats]:
        sample, extremes = self._sample[:, column], self._extremes[:, column].astype(float)
        knots = _knots(sample, extremes, count) if count > 2 else extremes
        return Term((column,), (knots,)), _curve_basis(knots, np.append(sample, extremes))

    def _add(self, term: Term, basis: Floats, *names: Name) -> None:
        self.terms.append(term)
        self._maps.append(basis)
        self._kinds.append(list(names))

    @property
    def _names(self) -> list[Name]:
        """The group of each coefficient."""
        pairs = zip(self._kinds, self._maps, strict=True)
        return [names[min(k, len(names) - 1)] for names, basis in pairs for k in range(basis.shape[1])]

    def refine_curves(self, signal: Floats) -> bool:
        """Give more knots to the curves between whose knots `signal`, a centred residual, clearly moves."""
        signal, found = signal[:: self._step], []
        count = min(_FINE_KNOTS, len(signal) // 20)
        for number, term in enumerate(self.terms):
            if len(term.knots[0]) >= _FEWEST_KNOTS and 2 * term.size <= count:
                x, knots = self._sample[:, term.columns[0]], term.knots[0]
                cells = (np.interp(x, knots, np.linspace(0, count // 2, len(knots)))).astype(int)
                if (chance := _chance_of_cells(cells, signal)) < 1e-4:
                    found.append((chance, number))
        for _, number in sorted(found)[:_MAX_FINE_CURVES]:
            (column,), shared = (
                self.terms[number].columns,
                min(count, 2 * count // min(len(found), _MAX_FINE_CURVES)),
            )
            self.terms[number], self._maps[number + 1] = self._curve(
                column, max(shared, self.terms[number].size)
            )
        return bool(found)

    def add_surfaces(self, signal: Floats) -> bool:
        """Add the pairs of columns in which `signal`, a centred residual, shows a clear interaction."""
        d = len(self._leading)
        if d < 2:
            return False
        shapes, signal = (
            _shapes(self._sample[:, self._leading]).reshape(-1, 3 * d),
            signal[:: self._step, None],
        )
        sums, variances = shapes.T @ (shapes * signal), (shapes**2).T @ (shapes * signal) ** 2
        squares = (sums**2 / (variances + 1e-12 * variances.max() + 1e-300)).reshape(d, 3, d, 3)
        first, second = np.triu_indices(d, 1)
        squares = squares[first, :, second]
        chances = np.minimum.reduce([chdtrc(k * k, squares[:, :k, :k].sum(axis=(1, 2))) for k in (1, 2, 3)])
        chosen = [
            pair
            for pair in np.lexsort((-squares.sum(axis=(1, 2)), chances))
            if chances[pair] * len(first) < 0.03
        ]
        for rank, pair in enumerate(chosen[: 6 * _MAX_SURFACES]):
            bent = rank < _MAX_SURFACES and chdtrc(8, squares[pair].sum() - squares[pair, 0, 0]) < 0.05
            count = 2 if not bent else 12 if len(chosen) == 1 else 8 if len(chosen) < 4 else 6
            self._add_surface(self._leading[[first[pair], second[pair]]].tolist(), count)
        return bool(chosen)

    def _add_surface(self, columns: list[int], count: int) -> None:
        curves = [self._curve(column, count) for column in columns]
        term = Term(tuple(columns), tuple(term.knots[0] for term, _ in curves))
        self._add(
            term,
            reduce(np.kron, [basis for _, basis in curves]),
            ("twist", *columns),
            ("bends", *columns),
        )

    def add_line(self, column: int) -> None:
        self._add(*self._curve(column, 2), ("line", column), ("bends", column))

    def add_curves_by_kind(self, kind: int, column: int, count: int) -> None:
        """A curve in a column for each value of the column `kind`. Each stretch has its own smoothness."""
        (term, basis), kinds = self._curve(column, count), np.unique(self._X[:, kind]).astype(float)
        bends = np.arange(term.size - 2) * _STRETCHES // max(1, term.size - 2)
        stretches: list[Name] = [(stretch, kind, column) for stretch in ("level", "slope", *bends.tolist())]
        basis = np.kron(np.eye(len(kinds)), np.column_stack([np.ones(len(basis)), basis]))
        self._add(Term((kind, column), (kinds, *term.knots)), basis, *stretches * len(kinds))

    @property
    def groups(self) -> Ints:
        return _numbered(self._names)

    @property
    def units(self) -> Ints:
        """Coefficients that stay or go together: a term's, or a group of plain lines."""
        return _numbered([name if name[:1] == ("lines",) else name[1:] for name in self._names])

    @property
    def lines(self) -> Ints:
        """The coefficients that are the slope in one column."""
        return np.flatnonzero([name[:1] in (("line",), ("lines",)) for name in self._names])

    @property
    def to_knots(self) -> csr_array:
        return block_diag([csr_array(basis) for basis in self._maps], format="csr")

    def design(self, n_jobs: int | None) -> csr_array:
        """Each row's shares of the intercept and of every knot."""
        return self._design_of(self._X, n_jobs)

    def _design_of(self, X: Floats, n_jobs: int | None) -> csr_array:
        grid = Grid(self.terms)
        corners, shares = grid.corners(X, n_jobs)
        index = "int32" if corners.size < 2**31 else "int64"
        starts = np.arange(0, corners.size + 1, grid.width, dtype=index)
        return csr_array((shares.ravel(), corners.ravel(), starts), shape=(len(X), grid.size))

    def spline(self, coefficients: Floats) -> Spline:
        """The function with these coefficients, without the terms that are zero."""
        intercept, *parts = np.split(coefficients, np.cumsum([basis.shape[1] for basis in self._maps])[:-1])
        used = [i for i, part in enumerate(parts) if part.any()]
        values = tuple(self._maps[i + 1] @ parts[i] for i in used)
        return Spline(tuple(self.terms[i] for i in used), values, float(intercept[0]))
