"""Cross-fitted Gaussian process regression that learns which columns matter."""

from dataclasses import astuple, dataclass

import numpy as np

from bagwise.data.arrays import Floats, Ints
from bagwise.learners.crossfit import (
    CrossFit,
    FoldList,
    as_columns,
    pool_held_out,
    standardize,
    unit_weights,
)
from bagwise.learners.process.covariance import Covariance, invert, learn_logs
from bagwise.learners.task import Fit, Task, fit_on
from bagwise.predictors.kernels import KernelExpansion
from bagwise.runtime.threads import one_blas_thread, thread_map

_ROWS_PER_BLOCK = 2000
# Predictions follow a trend for this share of a column's range beyond it, and are level after that.
_MARGIN = 0.1
_RIDGES = (0.1, 1.0)
_MAX_NESTED = 800
# Not single rows: a leave-one-out prediction gives its own row's label away to a model that reads it.
_PIECES = 4


@dataclass(frozen=True)
class Budget:
    """Relevances come from `n_tuning` rows. Beyond `n_exact` rows, the expansion has `n_centers` of them."""

    n_tuning: int = 600
    n_steps: int = 40
    n_exact: int = 2000
    n_centers: int = 800


def _weighted_gram(c: Covariance, X: Floats, y: Floats, roots: Floats, centers: Floats) -> Floats:
    """AᵀA for A = [covariances to the centres, y], each row multiplied by its entry of `roots`."""
    gram = np.zeros((len(centers) + y.shape[1],) * 2)
    for start in range(0, len(X), _ROWS_PER_BLOCK):
        part = slice(start, start + _ROWS_PER_BLOCK)
        block = np.hstack([c.between(X[part], centers), y[part]])
        block *= roots[part, None]
        gram += block.T @ block
    return gram


def _sparse_fit(
    c: Covariance, X: Floats, y: Floats, weights: Floats, folds: FoldList, centers: Floats, n_jobs: int | None
) -> tuple[Floats, Floats]:
    """Coefficients and held-out predictions of the best expansion on a few centres (subset of regressors)."""
    m, roots, prior = len(centers), c.diagonal(weights) ** -0.5, c.between(centers, centers)

    def gram(rows: Ints) -> Floats:
        return _weighted_gram(c, X[rows], y[rows], roots[rows], centers)

    def coefficients(gram: Floats, ridge: float) -> Floats:
        system = gram[:m, :m] + ridge * prior
        system[np.diag_indices(m)] *= 1 + 1e-13
        return np.linalg.solve(system, gram[:m, m:])

    tested = np.bincount(np.concatenate([test for _, test in folds]), minlength=len(X))
    if len(folds) <= 12 and (tested == 1).all() and all(len(a) + len(b) == len(X) for a, b in folds):
        parts = thread_map(gram, [test for _, test in folds], n_jobs)
        total = np.sum(parts, axis=0)
    else:
        parts, total = [], gram(np.arange(len(X)))

    def held_out(k: int) -> Floats:
        train, test = folds[k]
        left = total - parts[k] if parts else gram(train)
        solutions = np.hstack([coefficients(left, ridge) for ridge in _RIDGES])
        blocks = np.array_split(test, len(test) // _ROWS_PER_BLOCK + 1)
        return np.vstack([c.between(X[rows], centers) @ solutions for rows in blocks])

    pooled = pool_held_out(len(X), folds, thread_map(held_out, range(len(folds)), n_jobs))
    candidates = pooled.reshape(len(X), len(_RIDGES), -1)
    best = int(np.nansum(weights[:, None] * ((candidates - y[:, None]) ** 2).sum(axis=2), axis=0).argmin())
    return coefficients(total, _RIDGES[best]), candidates[:, best]


@dataclass(frozen=True)
class _ExactFit:
    """The process given all rows: the inverse of their covariance matrix, and its product with y."""

    y: Floats
    inverse: Floats
    dual: Floats

    @classmethod
    def solve(cls, matrix: Floats, y: Floats) -> _ExactFit:
        inverse = invert(matrix)[0]
        dual = inverse @ y
        # Without noise the matrix is so ill-conditioned that the inverse's rounding would be the main error.
        return cls(y, inverse, dual + inverse @ (y - matrix @ dual))

    def held_out(self, fold: tuple[Ints, Ints], independent: bool) -> Floats:
        """Predictions for a fold's test rows, by the block leave-out formula."""
        (train, test), residuals = fold, np.empty_like(self.y)
        if independent:
            pieces = [test[k::_PIECES] for k in range(_PIECES)]
        else:
            pieces = [np.setdiff1d(np.arange(len(self.y)), train)]
        for out in pieces:
            residuals[out] = np.linalg.solve(self.inverse[np.ix_(out, out)], self.dual[out])
        return self.y[test] - residuals[test]


def _learn(X: Floats, y: Floats, weights: Floats, rows: Ints, budget: Budget) -> Floats:
    """Most steps are taken on half of the rows, where they cost a sixth."""
    rows, start, n_steps = rows[: budget.n_tuning], None, budget.n_steps
    if len(rows) > 400:
        half = rows[: len(rows) // 2]
        start, n_steps = learn_logs(X[half], y[half], weights[half], n_steps), n_steps // 2
    return learn_logs(X[rows], y[rows], weights[rows], n_steps, start)


def _learn_in_each_fold(
    X: Floats,
    y: Floats,
    weights: Floats,
    folds: FoldList,
    order: Ints,
    budget: Budget,
    independent: bool,
    n_jobs: int | None,
) -> tuple[Covariance, Floats]:
    def run(fold: tuple[Ints, Ints]) -> tuple[Floats, Floats]:
        train = fold[0]
        logs = _learn(X, y, weights, order[np.isin(order, train)], budget)
        level = np.average(y[train], axis=0, weights=weights[train])
        exact = _ExactFit.solve(Covariance.from_logs(logs).among(X, weights), y - level)
        return logs, level + exact.held_out(fold, independent)

    logs, predictions = zip(*thread_map(run, folds, n_jobs), strict=True)
    return Covariance.from_logs(np.mean(logs, axis=0)), pool_held_out(len(X), folds, predictions)


@one_blas_thread()
def fit_gaussian_process(
    X: Floats,
    y: Floats,
    weights: Floats | None,
    folds: FoldList,
    *,
    independent: bool = False,
    nested: bool = False,
    budget: Budget = Budget(),
    random_state: int = 0,
    n_jobs: int | None = None,
) -> CrossFit[KernelExpansion]:
    """One covariance for all columns of `y`. X is standardised and complete; weights are precisions.

    If `nested`, or with many columns for the rows, relevances are learned inside each fold, up to 800 rows.
    Learned on all rows, they flatter the held-out error of pure noise by about 5%. If the rows are
    `independent`, each fold is held out a piece at a time where that is cheap, which comes closer to the
    final predictor's error.
    """
    X, weights = np.asarray(X, np.float64), unit_weights(weights, len(X))
    y, mean, scale = standardize(as_columns(y), weights)
    order, held_out = np.random.default_rng(random_state).permutation(len(X)), None
    nested = nested or len(X) < 40 * X.shape[1]
    if nested and len(X) < min(_MAX_NESTED, budget.n_exact) and len(folds) <= 12:
        c, held_out = _learn_in_each_fold(X, y, weights, folds, order, budget, independent, n_jobs)
    else:
        c = Covariance.from_logs(_learn(X, y, weights, order, budget))
    if len(X) <= budget.n_exact:
        exact = _ExactFit.solve(c.among(X, weights), y)
        centers, dual = X, exact.dual
        if held_out is None:
            predictions = thread_map(lambda fold: exact.held_out(fold, independent), folds, n_jobs)
            held_out = pool_held_out(len(X), folds, predictions)
    else:
        centers = np.unique(X[order[: budget.n_centers]], axis=0)
        dual, held_out = _sparse_fit(c, X, y, weights, folds, centers, n_jobs)
    low, high = X.min(axis=0), X.max(axis=0)
    scales = c.scales * (
        high > low
    )  # Nothing is known about a constant column, least of all that it matters.
    box = low - _MARGIN * (high - low), high + _MARGIN * (high - low)
    predictor = KernelExpansion(centers * scales, scales, *box, c.smooth, c.rough, dual * scale, mean)
    return CrossFit(predictor, mean + held_out * scale)


@dataclass(frozen=True)
class GaussianProcess:
    """On a `view`. See `fit_gaussian_process` for `nested`."""

    view: str = "dense"
    nested: bool = False

    def __call__(self, task: Task) -> Fit:
        fit = fit_gaussian_process(
            task.features[self.view],
            task.y,
            task.weights,
            task.folds,
            independent=task.validation.independent,
            nested=self.nested,
            budget=Budget(*(int(size * task.effort**0.5) for size in astuple(Budget()))),
            random_state=task.seed,
            n_jobs=task.n_jobs,
        )
        return fit_on(task.features.views[self.view], fit)
