"""Whether the calendar helps to predict later data, which lies beyond all the dates that were trained on."""

import numpy as np

from bagwise.data.arrays import Bools, Floats
from bagwise.learners.crossfit import FoldList, as_columns, standardize
from bagwise.learners.forest import fit_forest
from bagwise.learners.splines import fit_splines

_N_TREES, _LEAVES, _N_CURVES = 100, 40, 16
# The gain must be this many standard errors, taken over periods, as errors close in time go together.
_CLEAR, _N_PERIODS = 2.5, 10
# A slighter gain is not worth the risk of a change of regime. A larger one is, however much it varies.
_LEAST_GAIN, _SURE_GAIN = 0.02, 0.1


def drifting_columns(X: Floats, folds: FoldList) -> Bools:
    """The columns in which most test rows lie beyond all training rows, always on the same side."""
    sides = np.zeros((2, X.shape[1]))
    for train, test in folds:
        sides[0] += (X[test] < np.fmin.reduce(X[train])).mean(axis=0)
        sides[1] += (X[test] > np.fmax.reduce(X[train])).mean(axis=0)
    return sides.max(axis=0) > len(folds) / 2


def _residuals(X: Floats, y: Floats, weights: Floats) -> Floats:
    """From curves in the likeliest columns. What a forest leaves of a strong effect would hide a trend."""
    if not X.shape[1] or not y.any():
        return y
    X = standardize(np.nan_to_num(X), weights)[0]
    likeliest = np.argsort(-np.abs((weights * y) @ X))[:_N_CURVES]
    return y - fit_splines(X[:, likeliest], y, weights, [], surfaces=False).held_out[:, 0]


def earns_place(X: Floats, calendar: Floats, y: Floats, weights: Floats, folds: FoldList) -> bool:
    """Whether a forest predicts the forward `folds` clearly better with the `calendar` columns beside X."""
    if not folds:
        return False
    y, leaf = standardize(as_columns(y), weights)[0], max(2, len(y) // _LEAVES)
    y = np.column_stack([_residuals(X, column, weights) for column in y.T])

    def losses(columns: Floats) -> Floats:
        fit = fit_forest(columns, y, weights, folds, n_trees=_N_TREES, max_features=1, min_leaf=leaf)
        return weights * ((fit.held_out - y) ** 2).sum(axis=1)

    # Any further column makes the trees more diverse, so the rival gets these too, shuffled.
    shuffled = np.random.default_rng(0).permutation(calendar)
    before, after = (losses(np.column_stack([X, columns])) for columns in (shuffled, calendar))
    times, n_parts = np.nan_to_num(as_columns(calendar)[:, 0]), -(-_N_PERIODS // len(folds))
    periods = [
        part
        for _, test in folds
        for part in np.array_split(test[np.argsort(times[test], kind="stable")], n_parts)
    ]
    # As shares, so that one wild period does not decide.
    gains = [(before - after)[p].sum() / ((before + after)[p].sum() + 1e-300) for p in periods if len(p)]
    error = np.std(gains, ddof=1) / np.sqrt(len(gains)) if len(gains) > 1 else np.inf
    return bool(np.mean(gains) > np.clip(_CLEAR * error, _LEAST_GAIN, _SURE_GAIN))
