"""Whether the calendar helps to predict later data, which lies beyond all the dates that were trained on."""

import numpy as np

from bagwise.data.arrays import Bools, Floats
from bagwise.learners.crossfit import FoldList, as_columns, standardize
from bagwise.learners.forest import fit_forest

_N_TREES = 100
# The gain must be this many standard errors, taken over periods, as errors close in time go together.
_CLEAR, _PERIODS_PER_FOLD = 2.0, 2


def drifting_columns(X: Floats, folds: FoldList) -> Bools:
    """The columns in which most test rows lie beyond all training rows, always on the same side."""
    sides = np.zeros((2, X.shape[1]))
    for train, test in folds:
        sides[0] += (X[test] < np.fmin.reduce(X[train])).mean(axis=0)
        sides[1] += (X[test] > np.fmax.reduce(X[train])).mean(axis=0)
    return sides.max(axis=0) > len(folds) / 2


def earns_place(X: Floats, calendar: Floats, y: Floats, weights: Floats, folds: FoldList) -> bool:
    """Whether a forest predicts the forward `folds` clearly better with the `calendar` columns beside X."""
    if not folds:
        return False
    y, leaf = standardize(as_columns(y), weights)[0], max(2, round(len(y) ** 0.5 / 4))

    def losses(columns: Floats) -> Floats:
        fit = fit_forest(columns, y, weights, folds, n_trees=_N_TREES, max_features=1, min_leaf=leaf)
        return weights * ((fit.held_out - y) ** 2).sum(axis=1)

    base = np.column_stack([X, np.zeros(len(y))])
    gains = losses(base) - losses(np.column_stack([base, calendar]))
    times = np.nan_to_num(as_columns(calendar)[:, 0])
    periods = [
        gains[part].sum()
        for _, test in folds
        for part in np.array_split(test[np.argsort(times[test], kind="stable")], _PERIODS_PER_FOLD)
    ]
    return bool(np.mean(periods) > _CLEAR * np.std(periods, ddof=1) / np.sqrt(len(periods)))
