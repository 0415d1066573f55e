"""Whether the calendar helps to predict later data, which lies beyond all the dates that were trained on."""

from dataclasses import replace

import numpy as np

from bagwise.data.arrays import Bools, Floats, Ints
from bagwise.learners.crossfit import FoldList, as_columns, standardize
from bagwise.learners.splines.fitting import fit_splines
from bagwise.learners.task import Task
from bagwise.learners.trees.forest import fit_forest
from bagwise.predictors.algebra import chain, zeroing
from bagwise.predictors.base import Predictor

_N_TREES, _LEAVES, _N_CURVES = 100, 40, 16
# The gain must be this many standard errors, taken over periods, as errors close in time go together.
_CLEAR, _N_PERIODS = 2.5, 10
# A slighter gain is not worth the risk of a change of regime. A larger one is, however much it varies.
_LEAST_GAIN, _SURE_GAIN = 0.02, 0.1
# The last of this many periods sets a spread's level for the future.
_LEVELS = 4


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
    # As shares, so that one outlying period does not decide.
    gains = [(before - after)[p].sum() / ((before + after)[p].sum() + 1e-300) for p in periods if len(p)]
    error = np.std(gains, ddof=1) / np.sqrt(len(gains)) if len(gains) > 1 else np.inf
    return bool(np.mean(gains) > np.clip(_CLEAR * error, _LEAST_GAIN, _SURE_GAIN))


def for_later_items(task: Task, *, n_fitted: int = 0, steady: bool = True) -> tuple[Task, Predictor]:
    """Under forward validation, drifting columns are set to zero unless they help on later data.

    The result is the task, and what does the same to new rows.

    The last `n_fitted` columns were fitted to the others, and stay or go with them if they follow the drift.
    A model keeps its last level for good, and that of a noisy spread is mostly luck: if `steady`, the latest
    rows count as one moment.
    """
    if not task.validation.forward:
        return task, chain()
    features, weights, columns = task.features, task.weights, task.features.views["plain"]
    plain = features["plain"]
    if not (drifting := drifting_columns(plain, task.folds) & ~features.categorical[columns]).any():
        return task, chain()
    time, calendar = standardize(np.nan_to_num(plain[:, drifting.argmax()]), weights)[0], drifting.copy()
    if n_fitted:
        fitted = standardize(plain[:, -n_fitted:], weights)[0]
        calendar[-n_fitted:] |= np.abs(np.average(fitted.T * time, axis=1, weights=weights)) > 0.5

    def made_of(chosen: Bools) -> Ints:
        return np.flatnonzero(np.isin(features.sources, features.sources[columns[chosen]]))

    # Roots keep a few large values of a spread from deciding.
    y = np.sign(task.y) * np.abs(task.y) ** 0.5 if steady else task.y
    if not earns_place(plain[:, ~calendar], plain[:, calendar], y, weights, task.folds):
        muting = zeroing(made_of(calendar), features.width)
        return replace(task, features=replace(features, values=muting.predict(features.values))), muting
    values, (train, test) = features.values.copy(), task.folds[-1]
    if steady:
        latest = np.argsort(time * np.sign(time[test].mean() - time[train].mean()))[
            -1 - len(time) // _LEVELS :
        ]
        values[np.ix_(latest, made_of(drifting))] = values[latest[0], made_of(drifting)]
    return replace(task, features=replace(features, values=values)), chain()
