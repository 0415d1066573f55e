"""Cross-fitted gradient boosting, stopped at the round that is best for all folds together."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bagwise.data.arrays import Bools, Floats
from bagwise.learners.crossfit import (
    CrossFit,
    FoldList,
    HoldOut,
    as_columns,
    folds_cover_rows,
    pool_held_out,
    standardize,
    unit_weights,
)
from bagwise.learners.task import Fit, Task, fit_on
from bagwise.learners.trees.boosters import BASE_PARAMS, export_booster, import_lightgbm, quieten_thread
from bagwise.predictors.trees import TreeEnsemble, average_trees, sum_trees
from bagwise.runtime.threads import thread_map

_LOSSES: dict[str, dict[str, Any]] = {
    "squared": {"objective": "l2", "metric": "rmse"},
    "gamma": {"objective": "gamma", "metric": "gamma", "max_delta_step": 2.0},
    "binary": {"objective": "cross_entropy", "metric": "cross_entropy", "max_delta_step": 4.0},
}
_ROUNDS_PER_CHECK, _MANY_ROWS = 10, 10_000


@dataclass(frozen=True)
class Stopping:
    """Stop once `patience` rounds gain less than `tolerance` (in nats a row, or as a share of the error)."""

    max_rounds: int = 1000
    patience: int = 30
    tolerance: float = 1e-4


@dataclass(frozen=True)
class _Problem:
    """Labels that float32 can hold; the answer is intercept + scale · (trees started from `start`)."""

    labels: Floats
    start: Floats
    intercept: Floats
    scale: float = 1.0


def _prepare(y: Floats, weights: Floats, loss: str) -> _Problem:
    if loss == "binary":
        share = (weights @ y + 0.5) / (len(y) + 1)
        logit = np.log([share / (1 - share)])
        return _Problem(y, logit, logit)
    if loss == "gamma":
        level = max(float(np.average(y, weights=weights)), 1e-300)
        return _Problem(np.maximum(y / level, 1e-10), np.zeros(1), np.log([level]), float(y.any()))
    labels, mean, scale = standardize(y, weights)
    return _Problem(labels, np.zeros(1), np.array([mean]), float(scale))


def _advance(booster: Any, n_rounds: int) -> list[float]:
    """The held-out loss after each of some more rounds."""
    quieten_thread()
    losses = []
    for _ in range(n_rounds):
        booster.update()
        losses.append(booster.eval_valid()[0][2])
    return losses


def _best_round(
    boosters: list[Any], masses: Floats, params: Mapping[str, Any], stopping: Stopping, n_jobs: int | None
) -> int:
    def pooled(losses: Floats) -> list[float]:
        if params["metric"] == "rmse":
            return list(np.log(masses @ losses**2 + 1e-30) / 2)
        return list(masses @ losses)

    curve = pooled(np.array([[booster.eval_valid()[0][2]] for booster in boosters]))
    while (n_left := stopping.max_rounds + 1 - len(curve)) > 0:
        n_rounds = min(n_left, _ROUNDS_PER_CHECK)
        curve += pooled(np.array(thread_map(lambda b, n=n_rounds: _advance(b, n), boosters, n_jobs)))  # type: ignore[misc]
        earlier = curve[: -stopping.patience]
        if earlier and not min(curve) < min(earlier) - stopping.tolerance:
            break
    return int(np.nanargmin(curve))


def _boost(
    X: Floats,
    data: Any,
    problem: _Problem,
    folds: FoldList,
    stopping: Stopping,
    refit: bool,
    n_jobs: int | None,
) -> CrossFit[TreeEnsemble]:
    lightgbm, params = import_lightgbm(), data.params

    def start(fold: tuple[Any, Any]) -> Any:
        booster = lightgbm.Booster(params, data.subset(fold[0].tolist()))
        return booster.add_valid(data.subset(fold[1].tolist()), "held out")

    def export(booster: Any) -> TreeEnsemble:
        trees = export_booster(booster, n_rounds)
        return replace(trees, leaves=trees.leaves * problem.scale, intercept=problem.intercept)

    boosters = [start(fold) for fold in folds]
    weights = data.get_weight()
    masses = np.array([len(test) if weights is None else weights[test].sum() for _, test in folds], float)
    n_rounds = _best_round(boosters, masses / masses.sum(), params, stopping, n_jobs)
    models = thread_map(export, boosters, n_jobs)
    predictions = thread_map(lambda k: models[k].predict(X[folds[k][1]]), range(len(folds)), n_jobs)
    if refit:
        final = lightgbm.Booster(params, data)
        for _ in range(n_rounds):
            final.update()
        models = [export(final)]
    return CrossFit(average_trees(models), pool_held_out(len(X), folds, predictions))


def _side_by_side(fits: list[CrossFit[TreeEnsemble]]) -> CrossFit[TreeEnsemble]:
    """One ensemble with an output for each single-output fit."""
    parts = [
        replace(fit.predictor, intercept=fit.predictor.intercept * unit, outputs=fit.predictor.outputs + k)
        for k, (fit, unit) in enumerate(zip(fits, np.eye(len(fits)), strict=True))
    ]
    return CrossFit(sum_trees(parts, np.ones(len(fits))), np.hstack([fit.held_out for fit in fits]))


def fit_boosting(
    X: Floats,
    y: Floats,
    weights: Floats | None,
    folds: FoldList,
    *,
    loss: str = "squared",
    categorical: Bools | None = None,
    params: Mapping[str, Any] | None = None,
    stopping: Stopping = Stopping(),
    random_state: int = 0,
    n_jobs: int | None = None,
) -> CrossFit[TreeEnsemble]:
    """Boosted trees for each column of `y`, under positive weights. `params` are LightGBM's own.

    Outputs are raw scores: the label for "squared", its logarithm for "gamma" (y >= 0),
    and a logit for "binary" (y in [0, 1]).
    The predictor averages the folds' models, unless the folds leave rows unused.
    """
    weights = unit_weights(weights, len(X))
    settings = {"learning_rate": 0.1, "min_data_in_leaf": int(np.clip(len(X) // 25, 2, 20))}
    settings |= {**BASE_PARAMS, **_LOSSES[loss], "min_data_in_bin": 1, "seed": random_state, **(params or {})}
    refit = not folds_cover_rows(len(X), folds)
    fits = []
    for column in as_columns(y).T:
        problem = _prepare(column, weights, loss)
        data = import_lightgbm().Dataset(
            X,
            problem.labels.astype(np.float32),
            weight=None if np.ptp(weights) == 0 else weights,
            init_score=np.full(len(X), problem.start[0]),
            categorical_feature=[] if categorical is None else np.flatnonzero(categorical).tolist(),
            params=settings,
        )
        fits.append(_boost(X, data.construct(), problem, folds, stopping, refit, n_jobs))
    return fits[0] if len(fits) == 1 else _side_by_side(fits)


@dataclass(frozen=True)
class Boosting:
    """Many rows take longer steps, and many columns are sampled, unless LightGBM's `params` say otherwise."""

    params: Mapping[str, Any] = field(default_factory=dict)
    stopping: Stopping | None = None

    def __call__(self, task: Task) -> Fit:
        columns, n, effort = task.features.views["plain"], len(task), task.effort
        params = {
            "learning_rate": np.clip(0.1 * (n / 3000) ** 0.2, 0.1, 0.25) / max(1, effort),
            "num_leaves": int(np.clip(np.sqrt(n) / 2.5, 4, 127)),
            "min_data_in_leaf": int(np.clip(n // 20, 1, 5 + min(n // 1000, 15))),
            "feature_fraction": min(1, 4 / np.sqrt(len(columns))),
            "max_bin": 255 if len(columns) <= 20 else 63,
            "bin_construct_sample_cnt": 40_000,
        }
        fit = fit_boosting(
            task.features["plain"],
            task.y,
            task.weights,
            task.folds,
            loss={"identity": "squared", "log": "gamma", "logit": "binary"}[task.link],
            categorical=task.features.categorical[columns],
            params=params | dict(self.params),
            stopping=self.stopping
            or Stopping(int(350 * effort), 20 if n < _MANY_ROWS else 10, 1.5e-3 / effort),
            random_state=task.seed,
            n_jobs=task.n_jobs,
        )
        return fit_on(columns, fit, task.link, HoldOut(folds=task.folds))
