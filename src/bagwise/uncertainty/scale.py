"""The size of a model's error as a function of some features."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize_scalar

from bagwise.data.arrays import Floats, Ints
from bagwise.learners.crossfit import CrossFit
from bagwise.learners.ensemble import blend_members, fit_members
from bagwise.learners.features import Features
from bagwise.learners.splines.learner import Splines, level_effects
from bagwise.learners.task import Fit, Learner, Task, with_effort
from bagwise.learners.trees.boosting import Boosting, Stopping
from bagwise.learners.trees.forest import Forest
from bagwise.predictors.algebra import Clip, Power, Product, affine, chain
from bagwise.predictors.base import Predictor

_FREE_COLUMNS = 48
# On fewer errors, curves that were chosen with a fold in sight would seem to foretell its errors.
_FEW_ERRORS = 200
_MEMBERS = ("splines", "boosting", "forest")


def _screen(features: Floats, sizes: Floats) -> Ints:
    """The leading columns, and later ones whose value or square clearly goes with the size of the error."""
    later, ranks = features[:, _FREE_COLUMNS:], sizes.argsort().argsort() - (len(sizes) - 1) / 2
    evidence = np.zeros(later.shape[1])
    for shape in (later, (later - later.mean(axis=0)) ** 2):
        centered = shape - shape.mean(axis=0)
        evidence += (ranks @ centered) ** 2 / (ranks**2 @ centered**2 + 1e-300)
    best = np.argsort(-evidence)[:_FREE_COLUMNS]
    clear = best[evidence[best] > 2 * np.log(20 * features.shape[1])]
    return np.r_[np.arange(min(_FREE_COLUMNS, features.shape[1])), _FREE_COLUMNS + clear]


def _best_power(scales: Floats, sizes: Floats, weights: Floats) -> float:
    """Near zero where the scales tell nothing about held-out errors; above one where they are too timid."""
    logs = np.log(scales) - np.average(np.log(scales), weights=weights)

    def loss(power: float) -> float:
        return len(sizes) * np.log(weights @ (sizes * np.exp(-power * logs))) + (power - 1) ** 2

    return float(minimize_scalar(loss, bounds=(0, 1.2), method="bounded").x)


def _root_mean_square(squares: Floats, forest: Learner) -> Learner:
    """A forest of squared errors leans to the larger scales, and too small a scale is the costlier fault."""

    def learn(task: Task) -> Fit | None:
        fit, root = forest(replace(task, y=squares)), chain(affine(2 / np.pi), Power(0.5))
        return None if fit is None else Fit(chain(fit.predictor, root), root.predict(fit.held_out))

    return learn


def fit_scale(task: Task, squares: Floats, n_errors: float, factors: Ints) -> CrossFit[Predictor]:
    """From each row's mean absolute error, as its label, and mean squared one, in units of the average.

    The rows are worth `n_errors` independent errors. The columns `factors` hold the codes of large
    categories.
    """
    n, values = len(task), task.features.values
    columns = _screen(values, task.y[:, 0])
    features = Features.of(values, columns)
    with_codes = replace(
        Features.of(values, np.union1d(columns, factors)), categorical=np.isin(range(features.width), factors)
    )
    levels = level_effects(replace(task, features=with_codes))[1]
    multiples = np.ones((n, 1)) if levels is None else levels.held_out
    task = replace(task, features=features, y=task.y / multiples)

    def in_rows(n_labels: float) -> int:
        return int(np.ceil(n_labels * n / n_errors))

    params = {"num_leaves": 8, "max_bin": 63, "feature_fraction": 1, "feature_fraction_bynode": 0.5}
    params |= {
        "learning_rate": 0.15 if n < 10_000 else 0.3,
        "min_data_in_leaf": in_rows(np.clip(n_errors // 30, 10, 50)),
    }
    forest = Forest(min_leaf=in_rows(np.clip(n_errors**0.5 // 4, 4, 20)), breadth=len(columns) ** 0.5 / 2)
    members: dict[str, Learner] = {
        "splines": Splines(surfaces=False, nested=n_errors < _FEW_ERRORS),
        "boosting": Boosting(params, Stopping(150, 15, 1.2e-3)),
        "forest": _root_mean_square(squares / multiples**2, with_effort(0.3, forest)),
    }
    fits = fit_members(task, members)
    # A spline can run away in a sparse corner.
    cap = Clip(high=float(task.y.max()))
    fits["splines"] = Fit(chain(fits["splines"].predictor, cap), cap.predict(fits["splines"].held_out))
    fit, floor = blend_members(task, fits, baseline=_MEMBERS), affine(1.0, max(2e-3, 0.7 / n_errors**0.5))
    finish = chain(floor, Power(_best_power(floor.predict(fit.held_out)[:, 0], task.y[:, 0], task.weights)))
    scale = chain(fit.predictor, finish)
    return CrossFit(
        scale if levels is None else Product((scale, levels.predictor)),
        multiples * finish.predict(fit.held_out),
    )
