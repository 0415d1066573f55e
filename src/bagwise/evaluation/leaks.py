"""Columns from which the label can be worked out: a copy of it, or its terms or factors."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import betainc, comb

from bagwise.data.arrays import Array, Floats
from bagwise.data.segments import spread_positions
from bagwise.data.table import Table, as_table
from bagwise.distribution.representations.points import size_cap
from bagwise.io.tables.names import listing
from bagwise.io.tables.studies.study import Study
from bagwise.multiobs.properties.observations import as_observations

# A formula's errors are below this share of the label's interquartile range (R² over 0.998 for a normal
# label). That leaves room for rounding to two digits, and measured relations are seldom so close.
_TOLERANCE = 0.03
# How likely the best of all formulas of its length may be to fit as well by chance.
_CHANCE = 1e-3
# These bound the work, to about a second.
_MOST_ITEMS, _MOST_CELLS, _MOST_TERMS, _MOST_LEVELS = 1000, 2**22, 32, 12


@dataclass(frozen=True)
class Leak:
    """The `label`, in words, follows from these columns."""

    label: str
    columns: list[str]

    def __str__(self) -> str:
        them = "it" if len(self.columns) == 1 else "any of them"
        return (
            f"{self.label} can be worked out almost exactly from {listing(self.columns)}. Is {them} "
            "made from the label, or unknown when you need a prediction? If so, leave it out with --drop."
        )


def find_leak(study: Study) -> Leak | None:
    """The columns of a short formula for the label that is linear in their values or in their logarithms."""
    data = _some_items(study)
    names, terms = _terms(data)
    positive = np.flatnonzero(np.fmin.reduce(terms) > 0)
    for label, y in _labels(data):
        scales = [(np.arange(len(names)), terms, y)]
        if len(positive):
            scales.append((positive, np.log(terms[:, positive]), np.log(np.where(y > 0, y, np.nan))))
        for sources, X, target in scales:
            if chosen := exact_formula(X, target):
                return Leak(label, sorted({names[j] for j in sources[chosen]}))
    return None


def _some_items(data: Study) -> Study:
    """Few enough items that bags can be read whole, as a mean over some of their points is not exact."""
    cells = data.X.sizes.mean() * data.X.width if data.has_bags else data.X.shape[1]
    return data.take(spread_positions(len(data), int(np.clip(_MOST_CELLS // cells, 100, _MOST_ITEMS)), 0))


def _labels(data: Study) -> Iterator[tuple[str, Floats]]:
    """Each number that might have been copied from the labels."""
    label = data.origin.label
    if not isinstance(data.y, np.ndarray):
        if not label.classes:
            sets, names = as_observations(data.y, len(data)), listing(label.columns, 3)
            variances = sets.total(sets.deviations() ** 2) / np.where(sets.sizes > 1, sets.sizes - 1, np.nan)
            yield f"The mean of {names}", sets.mean(sets.labels[:, 0])
            yield f"The spread of {names}", variances
        return
    for name, values in zip(label.columns, data.y.reshape(len(data), -1).T, strict=True):
        numbers = _indicators(np.unique(values, return_inverse=True)[1]) if label.classes else [values]
        yield from ((f"The label {name!r}", y.astype(float)) for y in numbers)


def _indicators(values: Array) -> list[Floats]:
    """Of the commonest values."""
    levels, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    return [(values == level) * 1.0 for level in levels[np.argsort(-counts, kind="stable")[:_MOST_LEVELS]]]


def _columns(table: Table, n_classes: int) -> Iterator[tuple[str, Floats]]:
    """Numbers, whether they are missing, and indicators of categories and of what may be codes of classes."""
    for column, values in zip(table.columns, table.values.astype(float).T, strict=True):
        if column.kind != "category":
            yield column.name, values
        if np.isnan(values).any():
            yield column.name, np.isnan(values) * 1.0
        if column.kind == "category" or len(np.unique(values)) <= n_classes:
            yield from ((column.name, indicator) for indicator in _indicators(values))


def _terms(data: Study) -> tuple[list[str], Floats]:
    """What a formula may use, and the column behind each: a row's values, or a bag's means and totals."""
    n_classes = len(np.unique(data.y)) if isinstance(data.y, np.ndarray) else 0
    n_classes *= n_classes <= _MOST_LEVELS
    if not data.has_bags:
        terms = list(_columns(as_table(data.X), n_classes))
    else:
        bags, terms = data.X.sample(size_cap(data.X.sizes, 2 * _MOST_CELLS // data.X.width), 0), []
        weights, starts = bags.point_weights(), bags.offsets[:-1]
        for name, values in _columns(bags.table(), n_classes):
            known = np.add.reduceat(weights * ~np.isnan(values), starts)
            means = np.add.reduceat(weights * np.nan_to_num(values), starts) / np.where(known, known, np.nan)
            varies = (np.fmin.reduceat(values, starts) < np.fmax.reduceat(values, starts)).any()
            terms += [(name, means)] + [(name, means * known * data.X.sizes)] * bool(
                varies and np.ptp(data.X.sizes)
            )
    return [name for name, _ in terms], np.column_stack([values for _, values in terms])


def exact_formula(X: Floats, y: Floats) -> list[int]:
    """A few columns of which y is a linear function, if forward selection finds any. NaN is missing."""
    rows = np.column_stack([y, X])[~np.isnan(y)]
    # Copies would confirm each other.
    rows = rows[list({row.tobytes(): at for at, row in enumerate(rows)}.values())]
    y, X, chosen = rows[:, 0], rows[:, 1:], []
    for column in _forward_selection(X, y):
        chosen.append(column)
        if _is_exact(X[:, chosen], y, X.shape[1]):
            for spare in chosen[:-1]:
                others = [j for j in chosen if j != spare]
                chosen = others if _is_exact(X[:, others], y, X.shape[1]) else chosen
            return chosen
    return []


def _forward_selection(X: Floats, y: Floats) -> Iterator[int]:
    """Columns in the order in which they lower the squared error most, by Gram-Schmidt."""
    if len(y) < 2:
        return
    known = ~np.isnan(X)
    X = np.nan_to_num(X - np.nansum(X, axis=0) / known.sum(axis=0).clip(min=1))
    X, residuals = X / np.linalg.norm(X, axis=0).clip(min=1e-300), y - y.mean()
    for _ in range(min(_MOST_TERMS, len(y) // 2)):
        squares = np.einsum("ij,ij->j", X, X)
        gains = (residuals @ X) ** 2 / np.where(squares > 1e-12, squares, np.inf)
        if not gains.any():
            return
        yield (best := int(gains.argmax()))
        direction = X[:, best] / np.sqrt(squares[best])
        X -= np.outer(direction, direction @ X)


def _is_exact(X: Floats, y: Floats, n_candidates: int) -> bool:
    """Whether least squares leaves next to no leave-one-out error, on the complete rows."""
    complete = ~np.isnan(X).any(axis=1)
    X, y = X[complete], y[complete]
    (n, k), levels = X.shape, np.unique(y)
    if n < k + 3 or len(levels) < 2:
        return False
    basis = np.linalg.qr(np.column_stack([np.ones(n), X - X.mean(axis=0)]))[0]
    residuals, leverages = y - basis @ (basis.T @ y), (basis**2).sum(axis=1)
    if leverages.max() > 1 - 1e-9:
        return False
    error = np.sqrt(np.mean((residuals / (1 - leverages)) ** 2))
    # Of distinct values, so that neither a few huge labels nor many equal ones set the scale.
    spread = np.ptp(np.quantile(levels, [0.25, 0.75]))
    # The F-test of the regression, with Bonferroni's correction for the choice of columns.
    chance = betainc((n - k - 1) / 2, k / 2, min(1, residuals.var() / y.var())) * comb(n_candidates, k)
    return bool(error <= _TOLERANCE * spread and chance < _CHANCE)
