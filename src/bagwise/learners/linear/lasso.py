"""The cross-fitted lasso, min Σ wᵢ(yᵢ - xᵢβ - b)² / 2Σw + penalty·‖β‖₁: for a few columns among many."""

import numpy as np

from bagwise.data.arrays import Floats, Ints
from bagwise.data.segments import in_blocks
from bagwise.learners.crossfit import CrossFit, FoldList, HoldOut, pool_held_out, sum_of_others
from bagwise.learners.task import Fit, Task, fit_on
from bagwise.predictors.algebra import Linear
from bagwise.runtime.compiled import compiled

# Penalties, as shares of the least that leaves every coefficient at zero.
_SHARES = np.geomspace(1, 3e-3, 16)
_MOST_COLUMNS, _MOST_SWEEPS, _BLOCK = 600, 60, 8192


@compiled
def _descend(gram: Floats, slopes: Floats, penalties: Floats, path: Floats) -> None:
    """Coordinate descent down the penalties. `slopes` are the columns' covariances with the residual."""
    for k in range(len(penalties)):
        for j in range(len(slopes) if k else 0):
            path[k, j] = path[k - 1, j]
        for _ in range(_MOST_SWEEPS):
            largest = 0.0
            for j in range(len(slopes)):
                pull = slopes[j] + gram[j, j] * path[k, j]
                excess = abs(pull) - penalties[k]
                step = (np.copysign(excess, pull) / gram[j, j] if excess > 0 else 0.0) - path[k, j]
                if step != 0:
                    path[k, j] += step
                    largest = max(largest, abs(step))
                    for i in range(len(slopes)):
                        slopes[i] -= step * gram[j, i]
            if largest <= 0.01 * penalties[k]:
                break


def lasso_path(X: Floats, y: Floats, weights: Floats, rows: Ints, shares: Floats = _SHARES) -> Linear:
    """A fit on `rows` for each target and penalty. Columns are standardised, and the likeliest are tried."""
    mass, blocks = weights / weights[rows].sum(), in_blocks(rows, _BLOCK)
    center, level = np.sum([mass[b] @ X[b] for b in blocks], axis=0), mass[rows] @ y[rows]
    slopes, variances = np.zeros((y.shape[1], X.shape[1])), np.zeros(X.shape[1])
    for block in blocks:
        centered = X[block] - center
        slopes += (mass[block, None] * (y[block] - level)).T @ centered
        variances += mass[block] @ centered**2
    scales = np.where(variances > 1e-18, np.sqrt(variances), np.inf)
    slopes /= scales
    tried = np.argsort(-np.linalg.norm(slopes, axis=0), kind="stable")[:_MOST_COLUMNS]
    gram = 1e-9 * np.eye(len(tried))
    for block in blocks:
        part = (X[np.ix_(block, tried)] - center[tried]) * (np.sqrt(mass[block, None]) / scales[tried])
        gram += part.T @ part
    paths = np.zeros((y.shape[1], len(shares), len(tried)))
    for path, target in zip(paths, slopes, strict=True):
        _descend(gram, target[tried], np.abs(target).max() * shares, path)
    coefficients = np.zeros((X.shape[1], len(paths) * len(shares)))
    coefficients[tried] = (paths / scales[tried]).reshape(-1, len(tried)).T
    return Linear(coefficients, np.repeat(level, len(shares)) - center @ coefficients)


def fit_lasso(
    X: Floats, y: Floats, weights: Floats, folds: FoldList, units: Ints | None = None
) -> CrossFit[Linear]:
    """Each column of `y` gets the penalty that does best held out; a held-out row, the other units' best."""
    predictions = [lasso_path(X, y, weights, train).predict(X[test]) for train, test in folds]
    candidates = pool_held_out(len(X), folds, predictions).reshape(*y.shape, len(_SHARES))
    losses = weights[:, None, None] * (candidates - y[..., None]) ** 2
    best = np.nansum(losses, axis=0).argmin(axis=1) + len(_SHARES) * np.arange(y.shape[1])
    chosen = sum_of_others(losses, units).argmin(axis=2, keepdims=True)
    path = lasso_path(X, y, weights, np.arange(len(X)))
    predictor = Linear(path.coefficients[:, best], path.intercept[best])
    return CrossFit(predictor, np.take_along_axis(candidates, chosen, axis=2)[..., 0])


def lasso(task: Task) -> Fit:
    fit = fit_lasso(task.features["dense"], task.y, task.weights, task.folds, task.validation.units)
    return fit_on(task.features.views["dense"], fit, hold_out=HoldOut(folds=task.folds))
