"""Cross-fitted models of the mean label, or of the class probabilities, to take out before pairing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bagwise.data.arrays import Bools, Floats, Ints
from bagwise.learners.crossfit import CrossFit
from bagwise.learners.ensemble import Ensemble, blend_members, fit_members
from bagwise.learners.features import Features
from bagwise.learners.linear.softmax import softmax_regression
from bagwise.learners.process.fitting import GaussianProcess
from bagwise.learners.registry import stages
from bagwise.learners.splines.learner import Splines, level_effects
from bagwise.learners.task import Fit, Task, only_if, with_effort
from bagwise.learners.trees.boosting import Boosting, Stopping
from bagwise.multiobs.design.points import MANY_POINTS, DesignPoints
from bagwise.multiobs.properties.label_sets import LabelSets
from bagwise.predictors.algebra import Apply, Clip, Join, Linear, Power, Select, affine, chain, extended
from bagwise.predictors.base import Predictor

_PROBE_POINTS, _FEW_POINTS = 30_000, 2000
_MAX_DIRECTIONS, _MAX_CLASSES, _CLASSES_WITH_EFFECTS = 8, 64, 8
# No Gaussian process is tried on more columns than this.
WIDE = 100
_PROCESS = with_effort(0.5, GaussianProcess())


def share_left_by_trees(points: DesignPoints, at: Ints, residuals: Floats) -> float:
    """The share of the residuals `at` some points that a quick run of trees leaves, on one split."""
    some = np.sort(points.rng().permutation(len(at))[:_PROBE_POINTS])
    y, tested = residuals[some, None], np.isin(at[some], points.folds[-1][1])
    if tested.all() or not tested.any():
        return 0.0
    fold = np.flatnonzero(~tested), np.flatnonzero(tested)
    task = Task(points.features.take(at[some]), y, np.ones(len(y)), points.validation.take(at[some]), [fold])
    fit = Boosting({"learning_rate": 0.3, "num_leaves": 31, "min_data_in_leaf": 20}, Stopping(30, 10, 2e-3))(
        task
    )
    return float(np.mean((y - fit.held_out)[tested] ** 2) / (np.mean(y[tested] ** 2) + 1e-300))


def _best(task: Task) -> Fit:
    return min(task.earlier.values(), key=task.error)


def _oblique_process(task: Task) -> Fit | None:
    """A process along the directions of the best fit's slopes, unless the columns do about as well."""
    features, dense, guide = task.features, task.features.views["dense"], _best(task).predictor
    if "kernel" not in task.earlier or len(task) < 50 * len(dense):
        return None
    some, steps = (
        np.random.default_rng(task.seed).choice(features.values, 200),
        0.1 * np.eye(features.width)[dense],
    )
    slopes = np.hstack([guide.predict(some + step) - guide.predict(some - step) for step in steps])
    spectrum, directions = np.linalg.eigh(slopes.T @ slopes)
    if not np.sqrt(spectrum.clip(min=0)).sum() < 0.8 * np.linalg.norm(slopes, axis=0).sum():
        return None
    kept = directions[:, spectrum > 0.002 * spectrum[-1]][:, -_MAX_DIRECTIONS:]
    kept = kept / (some[:, dense] @ kept).std(axis=0).clip(min=1e-3)
    projection = chain(Select(dense), Linear(kept, np.zeros(kept.shape[1])))
    fit = _PROCESS(replace(task, features=Features.of(projection.predict(features.values))))
    return None if fit is None else Fit(chain(projection, fit.predictor), fit.held_out)


def _curved(fitted: Floats, residuals: Floats, n_bins: int = 12) -> bool:
    """Whether errors follow the fitted values, as they do for a curve in a sum of many columns."""
    bins = fitted.argsort().argsort() * n_bins // len(residuals)
    explained = (np.bincount(bins, residuals) ** 2 / np.bincount(bins).clip(min=1)).sum()
    return bool(explained > (0.01 + 3 * n_bins / len(residuals)) * (residuals @ residuals))


def _fit_mean(points: DesignPoints, task: Task) -> Ensemble:
    """After the splines, each member is fitted only if a quick probe shows something left to find."""
    n, y, splines = len(task), task.y[:, 0], task.earlier["splines"]

    def left_by_trees(values: Floats) -> float:
        return 0.0 if n < _FEW_POINTS else share_left_by_trees(points, np.arange(n), values)

    def residuals(fit: Fit) -> Floats:
        return y - task.filled(fit)[:, 0]

    terms, left = splines.detail.predictor.terms, left_by_trees(residuals(splines))
    # Many interactions are a sign of a function of many columns at once.
    n_surfaces, n_used = (
        sum(len(term.columns) > 1 for term in terms),
        len({j for term in terms for j in term.columns}),
    )
    hints = (
        n_surfaces > 2 or left < 0.99 or (n_used >= 5 and _curved(y - residuals(splines), residuals(splines)))
    )
    joint = (
        1 < len(task.features.views["dense"]) <= WIDE
        and n >= 20
        and (n_surfaces > 8 or (hints and n <= MANY_POINTS))
    )

    def rough(task: Task) -> bool:
        """What splines leave of a step is a thin strip, which trees find less easily than the step itself."""
        errors = residuals(best := _best(task))
        if (left if best is splines else left_by_trees(errors)) < 0.995:
            return True
        share = errors.var() / (y.var() + 1e-300)
        return bool(share < 0.8 and left_by_trees(y - y.mean()) < 1.03 * share)

    members = stages(
        {"kernel": only_if(lambda _: joint, _PROCESS)},
        {"oblique kernel": _oblique_process},
        {"boosting": only_if(rough, Boosting())},
        without=("splines", "forest", "lasso", "ridge"),
    )
    return blend_members(task, fit_members(task, *members), baseline=["splines"])


def _fit_classes(task: Task) -> Fit:
    """Multinomial regression, on the columns and on large categories' effects on the commonest classes."""
    found = (level_effects(replace(task, y=y[:, None]))[1] for y in task.y.T[:-1][:_CLASSES_WITH_EFFECTS])
    if not (effects := [fit for fit in found if fit is not None]):
        return softmax_regression(task)
    values = np.hstack([task.filled(fit) for fit in effects])
    standard = affine(1 / values.std(axis=0).clip(min=1e-3))
    fit = softmax_regression(replace(task, features=task.features.joined(standard.predict(values))))
    more = extended(chain(Join(tuple(each.predictor for each in effects)), standard))
    return replace(fit, predictor=chain(more, fit.predictor))


def _class_shares(sets: LabelSets) -> Floats:
    """Each point's shares of the commonest classes, most common first; the last column holds any others."""
    codes = sets.labels[:, 0].astype(np.int64)
    totals = np.bincount(codes, sets.counts)
    width = int(np.clip(np.count_nonzero(totals), 2, _MAX_CLASSES))
    columns = np.minimum(np.argsort(np.argsort(-totals, kind="stable"))[codes], width - 1)
    counts = np.bincount(sets.owners * width + columns, sets.counts, sets.n_sets * width)
    return counts.reshape(-1, width) / sets.sizes[:, None]


@dataclass(frozen=True, eq=False)
class Center:
    """A `model` of the points' mean labels, and its `values`: held out where `known`, and fitted elsewhere.

    The effects of large categories are uncertain, which adds the share `excess` to a residual's variance.
    Between the steps of a `stepped` model its values mark its own errors.
    """

    model: Predictor
    values: Floats
    known: Bools
    excess: Floats
    stepped: bool = False


class Centers:
    """The points' mean labels or shares of classes, and models of them, fitted when first asked for."""

    def __init__(self, points: DesignPoints, classes: bool, given: Center | None = None) -> None:
        self.points, self.classes, self.fitted, sets = points, classes, given, points.sets
        self.means = (
            _class_shares(sets) if classes else np.column_stack([sets.mean(y) for y in sets.labels.T])
        )
        # Whether the full model proved needless for taking the mean out.
        self.spared = False

    def _center(self, fits: Sequence[CrossFit[Any]], stepped: bool = False) -> Center:
        joint = CrossFit(
            Join(tuple(fit.predictor for fit in fits)), np.hstack([fit.held_out for fit in fits])
        )
        values = self.points.task(self.means).filled(joint)
        excess = (
            np.zeros(values.shape)
            if self.classes
            else np.column_stack([fit.detail.excess for fit in self._splines])
        )
        return Center(joint.predictor, values, ~np.isnan(joint.held_out[:, 0]), excess, stepped)

    @cached_property
    def _splines(self) -> list[Fit]:
        return [Splines()(self.points.task(y)) for y in self.means.T]

    @cached_property
    def smooth(self) -> Center:
        """The quick part of the model."""
        return self.full() if self.classes else self._center(self._splines)

    def additive(self) -> Center | None:
        """The quick part without its surfaces, if any: neighbours cannot cancel how their folds differ."""
        if self.classes or all(
            len(term.columns) == 1 for fit in self._splines for term in fit.detail.predictor.terms
        ):
            return None
        return self._center([Splines(surfaces=False)(self.points.task(y)) for y in self.means.T])

    def enough(self) -> Center:
        """The full model, unless it was spared."""
        return self.smooth if self.spared else self.full()

    def full(self) -> Center:
        """The best model."""
        if self.fitted is None and self.classes:
            self.fitted = self._center([_fit_classes(self.points.task(self.means))])
        elif self.fitted is None:
            tasks = (
                replace(self.points.task(y), earlier={"splines": fit})
                for y, fit in zip(self.means.T, self._splines, strict=True)
            )
            fits = [_fit_mean(self.points, task) for task in tasks]
            self.fitted = self._center(fits, any(fit.shares.get("boosting", 0) > 0.5 for fit in fits))
        return self.fitted

    def summary(self, power: int) -> CrossFit[Predictor] | None:
        """More features: the mean or, with a `power`, the logit of Σp^power; None if they explain nothing.

        Noise often follows the mean, and Σp² needs only recalibrating to be an agreement, however many
        columns the mean or the probabilities depend on.
        """
        center, width = self.enough(), self.means.shape[1]
        errors, spread = (
            (self.means - center.values).var(axis=0),
            (self.means - self.means[0]).var(axis=0) + 1e-300,
        )
        explained = 1 - (errors.sum() / spread.sum() if power else (errors / spread).min())
        values = (finish := power_sum(power, width)).predict(center.values)
        if explained < 0.02 or center.stepped or not (scales := (values - values[0]).std(axis=0)).all():
            return None
        standard = affine(1 / scales, -values.mean(axis=0) / scales)
        return CrossFit(chain(center.model, finish, standard), standard.predict(values))


def power_sum(power: int, n_classes: int) -> Predictor:
    """The logit of Σp^power; for power 0, the values as they are."""
    total = Linear(np.ones((n_classes, 1)), np.zeros(1))
    return chain(Power(power), total, Clip(1e-4, 1 - 1e-4), Apply("logit")) if power else chain()
