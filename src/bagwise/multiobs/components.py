"""The ensemble that regresses a statistic's targets on the features."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar

from bagwise.data.arrays import Floats
from bagwise.learners.crossfit import CrossFit, standardize
from bagwise.learners.ensemble import blend_members, fit_members
from bagwise.learners.process.fitting import GaussianProcess
from bagwise.learners.registry import stages
from bagwise.learners.splines.fitting import dependence
from bagwise.learners.splines.learner import Splines
from bagwise.learners.task import Fit, Learner, Task, fit_on
from bagwise.learners.trees.boosting import Boosting, Stopping
from bagwise.multiobs.design.points import MANY_POINTS
from bagwise.multiobs.properties.statistics import POSITIVE, SHARE
from bagwise.multiobs.targets.centers import WIDE
from bagwise.predictors.algebra import Clip, Power, affine, chain, constant
from bagwise.predictors.base import Predictor

# The dispersion of squared normal noise is 2. It is lower for replicates, and higher for heavy tails.
_PRECISE, _HEAVY = 1.2, 4.0
_TOP_TARGETS = 20


def loss_for(values: Floats, bounds: tuple[float, float]) -> str:
    """One whose link keeps predictions within the bounds, if there is one and the targets allow it."""
    if bounds == POSITIVE and -values[values < 0].sum() < 0.01 * values.sum():
        return "gamma"
    return "log" if bounds == SHARE else "squared"


def _dispersion(task: Task) -> float:
    """Pearson's for the splines, in the units of LightGBM's gains, raised where a block errs together."""
    y, weights = task.y[:, 0], task.weights / task.weights.mean()
    fitted = task.earlier["splines"].held_out[:, 0]
    if task.link == "logit":
        scales = np.sqrt(fitted * (1 - fitted) + 1e-3)
    else:
        scales = fitted if task.link == "log" else standardize(y, weights)[2] + 1e-300
    errors = weights * np.nan_to_num((y - fitted) / scales)
    return float(errors @ errors / (weights @ ~np.isnan(fitted))) * dependence(errors, task.blocks)


def _steps(task: Task) -> Fit:
    """Trees that take a split almost whole, but only if no search of pure noise would find one as good.

    Gradual trees fit noise while they climb a step.
    """
    if task.loss == "log" and (task.y.min() < 0 or task.y.max() > 1):  # LightGBM's needs true shares.
        task = replace(task, loss="squared")
    n, width = len(task), len(task.features.views["plain"])
    params = {
        "num_leaves": 8,
        "min_data_in_leaf": int(np.clip(n // 25, 5, 40)),
        "learning_rate": 0.7,
        "min_gain_to_split": _dispersion(task) * (9 + 2 * np.log(width * np.log(n + 2) / 4)),
        "max_delta_step": 1.0,
        "max_bin": 1023 if width <= 20 else 63,
    }
    return Boosting(params, Stopping(30, 5, 1e-4))(task)


_USUAL: list[dict[str, Learner]] = [{"splines": Splines()}, {"steps": _steps}]


def _process(task: Task) -> Fit | None:
    """For precise targets that depend on many columns: a process for their logarithm, by one scoring step."""
    splines, width = task.earlier["splines"], len(task.features.views["dense"])
    if task.loss != "gamma" or not 100 <= len(task) <= MANY_POINTS or width > WIDE:
        return None
    if len(splines.detail.predictor.terms) <= 3 or _dispersion(task) >= _PRECISE:
        return None
    start = task.filled(blend_members(task, task.earlier, baseline=["splines"])).clip(
        min=1e-6 * task.y.mean()
    )
    working = np.log(start) + np.minimum(task.y / start - 1, 8)
    fit = GaussianProcess()(replace(task, y=working, effort=1.3))
    return fit_on(task.features.views["dense"], fit.detail, "log")


def _through_roots(task: Task) -> Fit | None:
    """For heavy tails: a power of a model of the targets' roots, which those disturb far less."""
    if task.loss != "gamma" or len(task) > MANY_POINTS or (noise := _dispersion(task)) <= _HEAVY:
        return None
    rooted = replace(task, y=np.sqrt(task.y), earlier={})
    roots = blend_members(rooted, fit_members(rooted, *_USUAL), baseline=["splines"])
    known = ~np.isnan(roots.held_out[:, 0])
    y, weights, logs = task.y[known, 0], task.weights[known], np.log(roots.held_out[known, 0])
    middle = np.average(logs, weights=weights)

    def level(power: float) -> float:
        return np.log(np.average(y * np.exp(-power * (logs - middle)), weights=weights) + 1e-300)

    # The power is 2 where the noise keeps its shape, and 1 where only the share of zeros varies.
    power = minimize_scalar(lambda p: len(y) / noise * level(p) + 2 * (p - 2) ** 2, bounds=(0, 3)).x
    back = chain(affine(np.exp(-middle)), Power(float(power)), affine(np.exp(level(power))))
    return Fit(chain(roots.predictor, back), back.predict(roots.held_out))


def _ceiling(fit: CrossFit[Any], y: Floats) -> float:
    """A few times the usual target where predictions are highest: a log link can run away in a corner."""
    known = np.flatnonzero(~np.isnan(fit.held_out[:, 0]))
    top = np.sort(y[known[np.argsort(fit.held_out[known, 0])[-_TOP_TARGETS:]]])
    return max(
        2.5 * float(top[: 1 + len(top) * 17 // 20].mean()), 2 * float(np.quantile(fit.held_out[known], 0.99))
    )


def fit_component(task: Task, bounds: tuple[float, float]) -> CrossFit[Predictor]:
    """A model of the expectation of the task's labels, which lies within the `bounds`."""
    low, high = max(bounds[0], float(task.y.min())), min(bounds[1], float(task.y.max()))
    if low >= high:
        level = float(np.clip(task.y[0, 0], *bounds))
        return CrossFit(constant(level), np.full(task.y.shape, level))
    task = replace(task, loss=loss_for(task.y, bounds))
    if task.loss == "gamma":
        task, low = replace(task, y=task.y.clip(min=0)), 0.0
    members = stages(
        *_USUAL,
        {"kernel": _process, "roots": _through_roots},
        without=("boosting", "forest", "lasso", "ridge"),
    )
    fits = fit_members(task, *members)
    baseline = ["roots"] if "roots" in fits else [name for name in ("splines", "kernel") if name in fits]
    fit = blend_members(task, fits, baseline=baseline, bounds=(low, high))
    clip = Clip(low, min(high, _ceiling(fit, task.y[:, 0])) if task.loss == "gamma" else high)
    return CrossFit(chain(fit.predictor, clip), clip.predict(fit.held_out))
