"""The members of a blend: which learner reads which views of the bags, and how hard it tries."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit

from bagwise.data.arrays import Floats, Ints
from bagwise.data.progress import report
from bagwise.data.splits import Folds, restrict_folds
from bagwise.distribution.bag_kernel import OuterRidge, fit_outer_ridge
from bagwise.distribution.task import Task
from bagwise.distribution.views import Views
from bagwise.kernels.features import typical_bandwidth
from bagwise.kernels.formulas import Exponential
from bagwise.learners.boosting import Stopping, fit_boosting
from bagwise.learners.crossfit import CrossFit, pool_held_out
from bagwise.learners.forest import ForestFit, fit_forest
from bagwise.learners.gaussian_process import Budget, fit_gaussian_process
from bagwise.learners.lasso import fit_lasso
from bagwise.learners.lumpy import Hurdle, MedianVote, median_vote, natural_bounds
from bagwise.learners.predictors import Linear, Predictor, is_array, require
from bagwise.learners.ridge import HoldOut, fit_ridge
from bagwise.runtime.threads import thread_map

# Beyond these numbers of bags a member costs more than it earns; boosting needs the fewest to be of use.
_MOST_FOR_OUTER, _MOST_FOR_FOREST, _FEWEST_FOR_BOOSTING = 20_000, 100_000, 400
_MOST_PROCESS_COLUMNS = 96


@dataclass(frozen=True, eq=False)
class Member:
    """A predictor, and the columns of `Views.rows` that it reads."""

    name: str
    columns: Ints
    predictor: Predictor | OuterRidge | MedianVote | Hurdle

    def __post_init__(self) -> None:
        require(is_array(self.columns, np.integer, None), self, "columns")
        require(isinstance(self.predictor, Predictor | OuterRidge | MedianVote | Hurdle), self, "predictor")

    def predict(self, rows: Floats, n_jobs: int | None) -> Floats:
        return self.predictor.predict(rows[:, self.columns], n_jobs)


@dataclass(frozen=True)
class MemberFit(CrossFit[Member]):
    """With the held-out predictions as `HoldOut.recentred` gives them."""

    recentred: Floats


Fits = list[MemberFit]


@dataclass(frozen=True)
class _Fitter:
    views: Views
    rows: Floats
    task: Task

    def _named(self, name: str, columns: Ints, fit: CrossFit[Any], by: HoldOut | None = None) -> Fits:
        """`by` says how rows were held out, for a learner that starts from its training rows' mean."""
        recentred = fit.held_out if by is None else by.recentred(fit.held_out, self.task.y, self.task.weights)
        return [MemberFit(Member(name, columns, fit.predictor), fit.held_out, recentred)]

    def ridge(self, name: str, **shares: float) -> Fits:
        """Each view is scaled so that its total variance is the square of its share."""
        parts, task = [self.views.columns(view) for view in shares], self.task
        columns = np.concatenate(parts)
        design = self.rows.take(columns, axis=1)
        variances = np.split(design[:5000].var(axis=0), np.cumsum([len(part) for part in parts])[:-1])
        factors = [
            share / np.sqrt(v.sum() + 1e-10) for share, v in zip(shares.values(), variances, strict=True)
        ]
        scales = np.repeat(factors, [len(part) for part in parts])
        design *= scales
        fit = fit_ridge(design, task.y, task.weights, task.hold_out)
        linear = Linear(fit.predictor.coefficients * scales[:, None], fit.predictor.intercept)
        return self._named(name, columns, CrossFit(linear, fit.held_out), task.hold_out)

    def outer(self, name: str, view: str) -> Fits:
        columns, task, kernel = self.views.columns(view), self.task, Exponential()
        X, n_landmarks = self.rows[:, columns], int(400 * task.effort)
        # So wide an exponential kernel is nearly the distance itself, and needs no search for its bandwidth.
        bandwidth = 2 * typical_bandwidth(kernel, X[:: -(-len(X) // 200)])
        ridge = partial(fit_ridge, y=task.y, weights=task.weights, hold_out=task.hold_out)
        outer, fit = fit_outer_ridge(X, kernel, bandwidth, ridge, 2 * n_landmarks, n_landmarks, task.seed)
        member = CrossFit(OuterRidge(outer, fit.predictor), fit.held_out)
        return self._named(name, columns, member, task.hold_out)

    def lasso(self, name: str) -> Fits:
        columns, task = self._table, self.task
        fit = fit_lasso(self.rows[:, columns], task.y, task.weights, task.folds, task.groups)
        return self._named(name, columns, fit, HoldOut(folds=task.folds))

    def process(self, name: str, *kinds: str) -> Fits:
        task, columns = self.task, self.views.columns("statistics")[self.views.features.of_kind(*kinds)]
        if not 0 < len(columns) <= min(_MOST_PROCESS_COLUMNS, len(task.y)) or len(task.y) > _MOST_FOR_FOREST:
            return []
        fit = fit_gaussian_process(
            self.rows[:, columns],
            task.y,
            task.weights,
            task.folds,
            independent=task.groups is None and not task.hold_out.folds,
            nested=True,
            budget=Budget(*(int(size * task.effort**0.5) for size in (500, 30, 1500, 700))),
            random_state=task.seed,
            n_jobs=task.n_jobs,
        )
        return self._named(name, columns, fit)

    def _forest(
        self, X: Floats, y: Floats, weights: Floats, folds: Folds, share: float, leaf: int
    ) -> ForestFit:
        n, task = len(X), self.task
        return fit_forest(
            X,
            y,
            weights,
            folds,
            n_trees=int(share * task.effort * np.clip(12_000 / np.sqrt(n), 60, 400)),
            max_features=min(1 / 3, 8 / np.sqrt(X.shape[1])),
            min_leaf=leaf * (1 + n // 20_000),
            refit=leaf == 1 and n <= _MOST_FOR_OUTER,
            random_state=task.seed + leaf,
            n_jobs=task.n_jobs,
        )

    def deep_forest(self, name: str) -> Fits:
        columns, task = self._table, self.task
        X = self.rows[:, columns]
        fit = self._forest(X, task.y, task.weights, task.fine_folds, 1, leaf=1)
        fits = self._named(name, columns, fit, HoldOut(folds=task.fine_folds))
        if not task.classify:
            fits += self._named(f"{name}, median", columns, median_vote(fit, X, task.fine_folds))
        return fits

    def smooth_forest(self, name: str) -> Fits:
        columns, task = self.views.columns("statistics"), self.task
        fit = self._forest(self.rows[:, columns], task.y, task.weights, task.fine_folds, 0.6, leaf=5)
        return self._named(name, columns, fit, HoldOut(folds=task.fine_folds))

    def _boosting(self, X: Floats, y: Floats, loss: str) -> CrossFit[Any]:
        n, task = len(X), self.task
        params = {
            "num_leaves": int(np.clip(np.sqrt(n) / 2, 4, 63)),
            "learning_rate": 0.1 / max(1, task.effort),
            "feature_fraction": min(0.5, 3 / np.sqrt(X.shape[1])),
            "extra_trees": n < 1500,
            "max_bin": 63,
            "min_data_in_leaf": 5 + n // 2000,
            "bagging_fraction": min(1, 50_000 / n),
            "bagging_freq": 1,
        }
        stopping = Stopping(int(300 * task.effort), 20, 2e-3 / task.effort)
        options: dict[str, Any] = {"random_state": task.seed, "n_jobs": task.n_jobs}
        return fit_boosting(
            X, y, task.weights, task.folds, loss=loss, params=params, stopping=stopping, **options
        )

    def boosting(self, name: str) -> Fits:
        fit = self._boosting(self.rows[:, self._table], self.task.y, "squared")
        return self._named(name, self._table, fit, HoldOut(folds=self.task.folds))

    def hurdle(self, name: str) -> Fits:
        """For one target with a single pile, and plenty of labels both in it and off it."""
        task, bounds = self.task, natural_bounds(self.task.y)
        if task.classify or task.y.shape[1] > 1 or np.isfinite(bounds).sum() != 1:
            return []
        pile = float(bounds[np.isfinite(bounds)][0])
        beyond = task.y[:, 0] != pile
        off, X = np.flatnonzero(beyond), self.rows[:, self._table]
        folds = restrict_folds(task.folds, off, len(X))
        if len(off) < 50 or len(folds) < len(task.folds):
            return []
        logit = self._boosting(X, beyond.astype(float), "binary")
        distance = self._forest(X[off], task.y[off] - pile, task.weights[off], folds, 0.6, leaf=1)
        pairs = zip(distance.by_fold(), task.folds, strict=True)
        distances = pool_held_out(len(X), task.folds, [trees.predict(X[test]) for trees, (_, test) in pairs])
        fit = CrossFit(
            Hurdle(pile, logit.predictor, distance.predictor), pile + expit(logit.held_out) * distances
        )
        return self._named(name, self._table, fit)

    @property
    def _table(self) -> Ints:
        return np.concatenate([self.views.columns(view) for view in ("statistics", "shares", "components")])


def fit_members(views: Views, rows: Floats, task: Task, only: Collection[str] | None = None) -> Fits:
    """Every member that suits this many bags, or `only` those of them, with held-out predictions."""
    fitter, n = _Fitter(views, rows, task), len(rows)
    spreads, outer = len(views.features.of_kind("spread")) > 0, n <= _MOST_FOR_OUTER
    boost = n * task.effort >= _FEWEST_FOR_BOOSTING
    # Each is a name, whether to try it, and how. The first list takes a thread each; the second all in turn.
    side_by_side: list[tuple[str, bool, Callable[[str], Fits]]] = [
        ("ridge on all views", True, partial(fitter.ridge, statistics=1, embedding=1, focus=1, shares=0.5)),
        ("kernel ensemble", outer, partial(fitter.ridge, embedding=1)),
        ("outer kernel on the ensemble", outer, partial(fitter.outer, view="embedding")),
        ("outer kernel on statistics", outer, partial(fitter.outer, view="statistics")),
        ("outer kernel on shares", outer, partial(fitter.outer, view="root shares")),
        ("kernels on telling columns", views.focus is not None, partial(fitter.ridge, focus=1)),
        ("ridge on statistics", True, partial(fitter.ridge, statistics=1)),
        ("lasso", n <= _MOST_FOR_FOREST, fitter.lasso),
    ]
    in_turn: list[tuple[str, bool, Callable[[str], Fits]]] = [
        ("process on means", True, lambda name: fitter.process(name, "mean", "log size")),
        ("process on spreads too", spreads, lambda name: fitter.process(name, "mean", "spread", "log size")),
        ("deep forest", n <= _MOST_FOR_FOREST, fitter.deep_forest),
        ("smooth forest", n <= _MOST_FOR_FOREST, fitter.smooth_forest),
        ("boosting", boost, fitter.boosting),
        ("hurdle", n <= _MOST_FOR_FOREST, fitter.hurdle),
    ]

    def run(entry: tuple[str, bool, Callable[[str], Fits]]) -> Fits:
        name, suits, fit = entry
        if not suits or (only is not None and name not in only):
            return []
        report(task.verbose, f"Fitting {name}")
        return fit(name)

    fitted = [*thread_map(run, side_by_side, task.n_jobs if outer else 1), *map(run, in_turn)]
    return [fit for fits in fitted for fit in fits]
