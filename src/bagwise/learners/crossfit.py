"""What every cross-fitted learner returns, and the bookkeeping that they share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bagwise.data.arrays import Floats, Ints
from bagwise.data.splits import Folds, restrict_folds
from bagwise.data.validation import Validation

FoldList = Sequence[tuple[Ints, Ints]]

# Past this typical size, leaving out each group costs more than refitting on ten folds of groups.
_MAX_GROUP = 100


@dataclass(frozen=True)
class CrossFit[Fitted]:
    """A predictor for new rows, and held-out predictions (n_rows, n_outputs), NaN where there is none."""

    predictor: Fitted
    held_out: Floats


def pool_held_out(n_rows: int, folds: FoldList, predictions: Sequence[Floats]) -> Floats:
    """Each row's mean prediction over the folds that held it out."""
    totals, counts = np.zeros((n_rows, predictions[0].shape[1])), np.zeros((n_rows, 1))
    for (_, test), prediction in zip(folds, predictions, strict=True):
        totals[test] += prediction
        counts[test] += 1
    return np.divide(totals, counts, out=np.full_like(totals, np.nan), where=counts > 0)


def folds_cover_rows(n_rows: int, folds: FoldList) -> bool:
    """Whether the folds' models can stand in for one fitted on all rows. Those of a forward split cannot."""
    uses = np.bincount(np.concatenate([train for train, _ in folds]), minlength=n_rows)
    return bool(uses.min() >= 0.6 * len(folds))


def as_columns(y: Floats) -> Floats:
    """Labels as a float64 matrix with a column per target."""
    return np.asarray(y, dtype=np.float64).reshape(len(y), -1)


def unit_weights(weights: Floats | None, n_rows: int) -> Floats:
    """Weights with mean one."""
    return np.ones(n_rows) if weights is None else np.asarray(weights / weights.mean(), dtype=np.float64)


def tempered(weights: Floats) -> Floats:
    """Weights, flattened if so few rows count that a spread estimated under them could collapse by chance."""
    weights = weights / weights.max()
    fewest = min(20, np.count_nonzero(weights) / 2)
    while weights.sum() ** 2 < fewest * (weights @ weights):
        weights = weights**0.75
    return weights


def standardize(y: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """Columns with weighted mean 0 and variance 1, with their means and scales. A constant has scale 0."""
    shifted = y - y[0]
    mean = np.average(shifted, axis=0, weights=weights)
    scale = np.sqrt(np.average((shifted - mean) ** 2, axis=0, weights=weights))
    return (shifted - mean) / np.where(scale > 0, scale, 1), y[0] + mean, scale


def sum_of_others(values: Floats, units: Ints | None) -> Floats:
    """For each row, the sum of `values` over the rows outside its unit. NaN counts as nothing.

    A trace of the unit's own is left in, to decide where there are no others.
    """
    sums = np.nan_to_num(values)
    if units is not None:
        sums, rows = np.zeros((units.max() + 1, *values.shape[1:])), sums
        np.add.at(sums, units, rows)
    others = sums.sum(axis=0) - (1 - 1e-9) * sums
    return others if units is None else others[units]


def best_constant(y: Floats, weights: Floats, loss: str = "squared") -> Floats:
    """Each column's weighted mean, or its median under the "absolute" loss."""
    if loss == "absolute":
        return np.quantile(y, 0.5, axis=0, weights=weights, method="inverted_cdf")
    return y[0] + np.average(y - y[0], axis=0, weights=weights)


def fit_constant(y: Floats, weights: Floats, folds: FoldList, loss: str = "squared") -> CrossFit[Floats]:
    """The model that every other has to beat."""
    levels = [np.tile(best_constant(y[train], weights[train], loss), (len(test), 1)) for train, test in folds]
    return CrossFit(best_constant(y, weights, loss), pool_held_out(len(y), folds, levels))


@dataclass(frozen=True)
class HoldOut:
    """What is held out together: the test rows of `folds`, else each of `groups`, else each row."""

    groups: Ints | None = None
    folds: Folds | None = None

    @classmethod
    def of(cls, validation: Validation) -> HoldOut:
        units = validation.units
        small = units is None or np.bincount(units)[units].mean() <= _MAX_GROUP
        return cls(units, None if validation.by_units_alone and small else validation.folds(10))

    def recentred(self, held_out: Floats, y: Floats, weights: Floats) -> Floats:
        """Held-out predictions as if their training rows had had the mean label of all rows.

        The higher a row's label, the lower the others' mean. So a model that learns nothing would rank the
        classes backwards, and give the labels away to whatever reads its predictions.
        """
        if self.folds:
            seen = fit_constant(y, weights, self.folds).held_out
        else:
            mass = weights[:, None]
            seen = sum_of_others(mass * y, self.groups) / sum_of_others(mass, self.groups)
        return held_out + best_constant(y, weights) - seen

    def subset(self, kept: Ints, n: int) -> HoldOut:
        folds = None if self.folds is None else restrict_folds(self.folds, kept, n)
        return HoldOut(None if self.groups is None else self.groups[kept], folds)
