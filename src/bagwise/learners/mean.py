"""The mean of a label: a Gaussian process, splines, a forest and boosted trees, blended by validation."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bagwise.data.arrays import Bools, Floats, Ints
from bagwise.data.equality import tie_codes
from bagwise.learners.blending import blend_weights, fit_constant, fit_credibility, turns
from bagwise.learners.boosting import Stopping, fit_boosting
from bagwise.learners.crossfit import CrossFit, FoldList, alongside, pool_held_out, unit_weights
from bagwise.learners.forest import fit_forest
from bagwise.learners.gaussian_process import Budget, fit_gaussian_process
from bagwise.learners.predictors import KernelExpansion, TreeEnsemble, is_array, require, sum_trees
from bagwise.learners.spline_terms import Spline
from bagwise.learners.splines import fit_splines
from bagwise.runtime.threads import thread_map

MEMBERS = ("kernel", "splines", "forest", "boosting")
_SMALL, _LARGE, _VERY_LARGE = 1500, 4000, 10_000
_FEWEST_FOR_SPLINES, _WIDEST_FOR_SPLINES = 40, 32
_LEAST_SHARE = 0.02
# The logarithm of a doubt levels off below these shares of its average.
_DOUBT_FLOORS = np.array([0.3, 0.1])


def _with_moments(forest: TreeEnsemble, n_parts: int) -> TreeEnsemble:
    """Two outputs for each of some equal runs of the trees: their mean, and their mean square."""
    n_trees = len(forest.roots)
    values, size = forest.intercept + n_trees * forest.leaves, n_trees // n_parts
    return replace(
        forest,
        intercept=np.zeros(2 * n_parts),
        outputs=2 * (np.arange(n_trees, dtype=np.int32) // size),
        leaves=np.hstack([values, values**2]) / size,
    )


def _doubts(smooth: Floats, moments: Floats) -> Floats:
    """How far each run of trees is from the process, and its trees from each other: (n_rows, n_parts, 2)."""
    means, squares = moments[:, ::2], moments[:, 1::2]
    # Rounding must not pass for a difference between the trees.
    return np.stack(
        [np.abs(means - smooth), np.sqrt((squares * (1 - 1e-12) - means**2).clip(min=0))], axis=-1
    )


def _log_doubts(smooth: Floats, moments: Floats, typical: Floats) -> Floats:
    return np.log(_doubts(smooth, moments) / typical + _DOUBT_FLOORS).mean(axis=1)


@dataclass(frozen=True, eq=False)
class MeanModel:
    """`offset` plus the `MEMBERS` in these `weights`, for labels of order one. An unused one may be None.

    The forest gives the moments of each fold's trees, so that a new row's doubts are averages of just such
    doubts as the held-out rows had. `typical` holds the held-out averages of the two.
    """

    process: KernelExpansion
    splines: Spline | None
    forest: TreeEnsemble
    boosting: TreeEnsemble | None
    weights: Floats
    typical: Floats
    offset: float = 0.0

    def __post_init__(self) -> None:
        require(isinstance(self.process, KernelExpansion), self, "process")
        require(isinstance(self.splines, Spline | None), self, "splines")
        require(isinstance(self.forest, TreeEnsemble) and len(self.forest.intercept) % 2 == 0, self, "forest")
        require(isinstance(self.boosting, TreeEnsemble | None), self, "boosting")
        require(is_array(self.weights, np.floating, len(MEMBERS)), self, "weights")
        require(is_array(self.typical, np.floating, 2) and self.typical.min() > 0, self, "typical")

    def predict(self, plain: Floats, dense: Floats, n_jobs: int | None = 1, *, doubts: bool = True) -> Floats:
        """A column with the mean; with `doubts`, two more with the logarithms of doubts about it."""
        members = (self.process, self.splines, self.forest, self.boosting)
        needed = (self.weights > 0) | [doubts, False, doubts, False]
        smooth, curves, moments, boosted = (
            member.predict(X, n_jobs) if member is not None and need else np.zeros((len(X), 1))
            for member, X, need in zip(members, (dense, dense, plain, plain), needed, strict=True)
        )
        mean = (
            np.column_stack([smooth, curves, moments[:, ::2].mean(axis=1), boosted]) @ self.weights[:, None]
        )
        mean += self.offset
        return np.hstack([mean, _log_doubts(smooth, moments, self.typical)]) if doubts else mean


@dataclass(frozen=True)
class MeanFit(CrossFit[MeanModel]):
    """`held_out` has all three of the model's outputs; `smooth` is the process's, held out if possible."""

    smooth: Floats


@dataclass(frozen=True)
class Task:
    """One standardised target, with the encoder's two views of its rows.

    Each entry of y is the mean of `counts` labels, which vary around it with variance `within`.
    See `fit_gaussian_process` for `independent`. The folds keep `units` together.
    """

    plain: Floats
    categorical: Bools
    dense: Floats
    sources: Ints
    y: Floats
    weights: Floats
    counts: Floats
    within: float
    folds: FoldList
    independent: bool
    seed: int
    units: Ints | None = None

    @property
    def lean(self) -> bool:
        """Whether there is so much data that time matters more than a further member."""
        return bool(len(self.y) * self.counts.sum() >= _VERY_LARGE**2 and len(self.y) >= _LARGE)

    @property
    def hurried(self) -> bool:
        """Whether even boosting must be brief. Wide tables gain more from it, and are given more rows."""
        return self.lean and bool(self.counts.sum() >= (20_000 if self.plain.shape[1] < 16 else 60_000))

    @property
    def suits_splines(self) -> bool:
        n_rows, n_columns = len(self.y), int((self.sources >= 0).sum())
        return n_rows >= _FEWEST_FOR_SPLINES and n_columns <= _WIDEST_FOR_SPLINES and not self.lean

    def precisions(self, between: float) -> Floats:
        """The weight of each mean, if a model's own error has the variance `between`."""
        share = max(between / (between + self.within), 0.005) if between > 0 else 0.005
        return unit_weights(self.weights * self.counts / (1 + (self.counts - 1) * share), len(self.y))


def _fit_process(task: Task, n_jobs: int) -> CrossFit[KernelExpansion]:
    return fit_gaussian_process(
        task.dense,
        task.y,
        task.weights * task.counts,
        task.folds,
        independent=task.independent,
        budget=Budget(n_tuning=500, n_steps=30, n_centers=550) if task.lean else Budget(),
        random_state=task.seed,
        n_jobs=n_jobs,
    )


def _fit_forest(task: Task, n_jobs: int) -> CrossFit[TreeEnsemble]:
    (n_rows, n_columns), X, folds = task.plain.shape, task.plain, task.folds
    forest = fit_forest(
        X,
        task.y,
        task.precisions(task.within / 4 or 1),
        folds,
        n_trees=max(40 if task.lean else 150 if n_rows < _LARGE else 80, 8 * len(folds)),
        max_features=min(0.75, 2.5 / np.sqrt(n_columns)),
        min_leaf=1 + n_rows // 15_000,
        random_state=task.seed,
        n_jobs=n_jobs,
    )
    jobs = zip(forest.by_fold(), folds, strict=True)
    moments = thread_map(lambda job: _with_moments(job[0], 1).predict(X[job[1][1]]), jobs, n_jobs)
    return CrossFit(_with_moments(forest.predictor, len(folds)), pool_held_out(n_rows, folds, moments))


def _fit_splines(task: Task, weights: Floats, n_jobs: int | None) -> CrossFit[Spline]:
    def fit(rows: Ints | slice, folds: FoldList) -> CrossFit[Spline]:
        # Rows at one point share whatever no curve explains, so they are not several witnesses to a curve.
        points = tie_codes(X := task.dense[rows])
        blocks = points if points.max() + 1 < len(X) else None
        return fit_splines(X, task.y[rows], weights[rows], folds, sources=task.sources, blocks=blocks)

    if len(task.y) > _SMALL:
        return fit(slice(None), task.folds)
    # On few rows, terms that were chosen with a fold in sight would flatter its predictions.
    tested = thread_map(
        lambda fold: fit(fold[0], []).predictor.predict(task.dense[fold[1]]), task.folds, n_jobs
    )
    return CrossFit(fit(slice(None), []).predictor, pool_held_out(len(task.y), task.folds, tested))


def _boost(
    task: Task, y: Floats, weights: Floats, n_jobs: int | None, **params: float
) -> CrossFit[TreeEnsemble]:
    n_rows, large = len(y), len(y) >= _LARGE
    params |= {
        "learning_rate": 0.15 if task.hurried else 0.12 if large else 0.1,
        "num_leaves": int(np.clip(np.sqrt(n_rows) / 2.5, 4, 127)),
        "min_data_in_leaf": int(np.clip(n_rows // 20, 1, 10 if large else 5)),
    }
    return fit_boosting(
        task.plain,
        y,
        weights,
        task.folds,
        categorical=task.categorical,
        params=params,
        stopping=Stopping(250, 10, 1e-3) if task.hurried else Stopping(300 if large else 400, 20, 1.5e-3),
        random_state=task.seed,
        n_jobs=n_jobs,
    )


def _fit_boosting(
    task: Task, start: Floats, share: float, weights: Floats, n_jobs: int | None
) -> list[CrossFit[TreeEnsemble]]:
    """Cautious trees that correct a `share` of the process and, where affordable, bold ones from scratch."""
    fits = [_boost(task, task.y - share * start, weights, n_jobs, feature_fraction_bynode=0.7, lambda_l2=5)]
    stalled = len(fits[0].predictor.roots) < 40 * len(task.folds) and 0.1 < share < 0.95
    return [*fits, _boost(task, task.y, weights, n_jobs)] if stalled or not task.hurried else fits


def _evened(weights: Floats, y: Floats, mean: Floats, doubts: Floats) -> Floats:
    """Weights under which errors count about in proportion to their expected size, as in a likelihood."""
    known = np.flatnonzero(~np.isnan(mean))
    clues, sizes, some = (
        np.column_stack([mean, doubts])[known],
        np.abs(y - mean)[known],
        1 + len(known) // 3000,
    )
    if len(known) < 50 or not sizes.any():
        return weights
    sizes = sizes / sizes.mean() + 0.01
    pilot = fit_splines(clues[::some], sizes[::some], None, [], link="log", surfaces=False).predictor
    variances, evened = np.exp(2 * pilot.predict(clues)[:, 0]), weights.copy()
    evened[known] /= variances / variances.mean() + 0.15
    return evened


def _shares(candidates: Floats, task: Task, weights: Floats, doubts: Floats) -> CrossFit[Floats]:
    """The candidates' shares of the blend, and its predictions under shares that were chosen without them.

    A candidate that would cost more time than it is worth gets none.
    """
    y, evened = (
        task.y,
        _evened(weights, task.y, candidates @ blend_weights(candidates, task.y, weights), doubts),
    )

    def on(rows: Ints | slice) -> Floats:
        shares = blend_weights(candidates[rows], y[rows], evened[rows])
        return np.where(shares > _LEAST_SHARE, shares / shares[shares > _LEAST_SHARE].sum(), 0)

    folds = turns(task.folds, ~np.isnan(candidates[:, 0]))
    blends = [candidates[test] @ on(train)[:, None] for train, test in folds]
    return CrossFit(on(slice(None)), pool_held_out(len(y), folds, blends))


def _merged(fits: list[CrossFit[TreeEnsemble]], shares: Floats) -> TreeEnsemble | None:
    used = [fit.predictor for fit, share in zip(fits, shares, strict=True) if share]
    return sum_trees(used, shares[shares > 0] / shares.sum()) if used else None


def fit_mean(task: Task, n_jobs: int | None = None) -> MeanFit:
    """The blend that does best on held-out rows, drawn to the constant as far as it may be chance.

    Boosting starts from the share of the process's prediction that it earns against the forest: where the
    function is smooth the trees only correct it, and stop early.
    """
    process, forest = alongside(partial(_fit_process, task), partial(_fit_forest, task), n_jobs)
    y, smooth, first = task.y, process.held_out[:, 0], np.hstack([process.held_out, forest.held_out[:, :1]])
    weights = task.precisions(float(np.nanmean((y - smooth) ** 2 - task.within / task.counts)))
    share = blend_weights(first, y, weights)[0]
    # Rows that a forward split never holds out start from the fitted process instead.
    start, unseen = smooth.copy(), np.isnan(smooth)
    start[unseen] = process.predictor.predict(task.dense[unseen], n_jobs)[:, 0]
    boosted = _fit_boosting(task, start, share, weights, n_jobs)
    splines = _fit_splines(task, weights, n_jobs) if task.suits_splines else None
    columns = np.hstack([first, *(fit.held_out for fit in (*boosted, splines) if fit is not None)])
    mixing = np.eye(columns.shape[1])
    mixing[0, 2] = share
    typical = np.nanmean(_doubts(process.held_out, forest.held_out), axis=(0, 1)) + 1e-9
    doubts = _log_doubts(process.held_out, forest.held_out, typical)
    blend, constant = (
        _shares(columns @ mixing, task, weights, doubts),
        fit_constant(y[:, None], weights, task.folds),
    )
    trust = fit_credibility(blend.held_out, constant.held_out, y[:, None], weights, task.folds, task.units)
    shares = trust.predictor * mixing @ blend.predictor
    of_trees, of_splines = shares[2 : 2 + len(boosted)], shares[2 + len(boosted) :].sum()
    model = MeanModel(
        process.predictor,
        splines.predictor if splines is not None and of_splines else None,
        forest.predictor,
        _merged(boosted, of_trees),
        np.array([shares[0], of_splines, shares[1], of_trees.sum()]),
        typical,
        float((1 - trust.predictor) * constant.predictor[0]),
    )
    return MeanFit(model, np.column_stack([trust.held_out, doubts]), start)
