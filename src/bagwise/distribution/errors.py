"""How far a bag's label may lie from its prediction. Small bags are known less well."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from bagwise.data.arrays import Floats, Ints
from bagwise.data.equality import tie_codes
from bagwise.data.segments import spread_positions
from bagwise.data.splits import Folds, restrict_folds
from bagwise.distribution.training import Training
from bagwise.predictors.base import require
from bagwise.uncertainty.errors import ErrorModel, cross_fit_errors, half_size
from bagwise.uncertainty.scaled import Errors, LocationScale
from bagwise.uncertainty.shape import Shape
from bagwise.uncertainty.shape_fitting import MOST_LABELS, Held, fit_shape
from bagwise.uncertainty.support import infer_support
from bagwise.uncertainty.target import Target, luck, plan_target

# With more targets than this, the width of an interval follows the bag's size alone.
_MOST_TARGETS = 8


@dataclass(frozen=True, eq=False)
class Reach:
    """The range of the training bags' statistics, beyond which held-out errors say nothing.

    There the label may drift at `slopes` for each unit of a statistic, by up to its standard deviation.
    """

    low: Floats
    high: Floats
    slopes: Floats
    most: float

    def __post_init__(self) -> None:
        require(self.low.shape == self.high.shape == self.slopes.shape and self.most >= 0, self, "shapes")

    @classmethod
    def fit(cls, statistics: Floats, y: Floats) -> Reach:
        """A statistic's slope counts as far as it explains the label."""
        centered, spread = statistics - statistics.mean(axis=0), float(np.std(y))
        scales = np.sqrt(np.mean(centered**2, axis=0, dtype=float)).clip(min=1e-6)
        explained = ((y - y.mean()) / (spread or 1) @ centered / (len(y) * scales)) ** 2
        return cls(statistics.min(axis=0), statistics.max(axis=0), explained * spread / scales, spread)

    def drift(self, statistics: Floats) -> Floats:
        beyond = np.abs(statistics - statistics.clip(self.low, self.high))
        return (beyond * self.slopes).max(axis=1).clip(max=self.most)


@dataclass(frozen=True, eq=False)
class BagErrors:
    """One target's error is (1 + half_size / size) ** power times that of `model`, which reads features.

    So `half_size` is the size at which half of the squared error comes from sampling the points. The power
    is 1 for the rate of a total whose own noise is the same at any size.
    Nothing shows that the error goes on falling beyond the `largest` size that was held out.
    """

    half_size: float
    model: ErrorModel
    reach: Reach
    largest: float = np.inf
    power: float = 0.5

    def __post_init__(self) -> None:
        require(self.half_size >= 0 and isinstance(self.model, ErrorModel), self, "half_size or model")
        require(self.largest > 0, self, "largest")

    def errors(self, sizes: Floats, statistics: Floats, features: Floats) -> Errors:
        factors = (1 + self.half_size / sizes.clip(max=self.largest)) ** self.power
        return self.model.errors(
            self.model.scale.predict(features)[:, 0], factors, self.reach.drift(statistics) ** 2
        )


def _in_steps(predictions: Floats, residuals: Floats) -> Floats:
    """Of a tenth of the typical error.

    Leaving a bag out moves its prediction a little by its own label, which finer detail would give away.
    """
    step, center = np.nanmean(np.abs(residuals)) / 10, np.nanmedian(predictions)
    return center + np.rint((predictions - center) / step) * step if step > 0 else predictions


def _coarsened(features: Floats, residuals: Floats) -> Floats:
    """With the first, the prediction, in steps, and the same for bags whose other features are equal."""
    features = np.nan_to_num(features)
    ties = tie_codes(features[:, 1:].round(4))
    features[:, 0] = _in_steps((np.bincount(ties, features[:, 0]) / np.bincount(ties))[ties], residuals)
    return features


def learns_scale(y: Floats) -> bool:
    """Whether the scale of the errors is learned for labels of this shape."""
    return y.shape[1] <= _MOST_TARGETS


@dataclass(frozen=True)
class Trial:
    """Held-out predictions, or NaN, for the training bags at `origins` or for thinned copies of them.

    Where the labels are totals, their errors grow with the `factors`. A scale is learned from
    the `features` (n_bags, n_targets, n), if there are any.
    """

    origins: Ints
    held_out: Floats
    sizes: Floats
    statistics: Floats
    features: Floats | None = None
    factors: Floats | None = None


def _fit_trial(
    data: Training, trial: Trial, folds: Folds, k: int, target: Target, n_jobs: int | None
) -> tuple[BagErrors, Shape]:
    at, sizes, labels = trial.origins, trial.sizes, data.y.reshape(len(data.y), -1)[trial.origins, k]
    exposure, weights = None if data.exposure is None else data.exposure[at], data.weights[at]
    factors = np.ones(len(at)) if trial.factors is None else trial.factors[:, k]
    rates = labels / (1 if exposure is None else exposure)
    residuals = (rates - trial.held_out[:, k]) / factors / luck(target.half_exposure, exposure)
    powers = (0.5,) if trial.factors is None else (0.5, 1)
    _, half, power = min((*half_size(residuals, sizes, weights, p), p) for p in powers)
    units = data.validation.units
    units = units[at] if units is not None else at if len(np.unique(at)) < len(at) else None
    features = (
        np.empty((len(at), 0)) if trial.features is None else _coarsened(trial.features[:, k], residuals)
    )
    folds, of_sizes = restrict_folds(folds, at, len(data.y)), (1 + half / sizes) ** power
    fit = cross_fit_errors(
        features,
        residuals / of_sizes,
        weights,
        folds,
        groups=units,
        resolution=1e-12 * float(np.abs(rates / factors).max() or 1),
        random_state=data.seed,
        n_jobs=n_jobs,
    )
    reach = Reach.fit(trial.statistics, rates / factors)
    base = LocationScale(trial.held_out[:, k], [fit.predictor.errors(fit.held_out[:, 0], of_sizes * factors)])
    known = np.flatnonzero(~np.isnan(residuals))
    known = known[spread_positions(len(known), MOST_LABELS, data.seed)]
    outlook = target.outlook(
        base.take(known), features[known, 1:], None if exposure is None else exposure[known]
    )
    plain = trial.features is None or trial.factors is not None
    shown = _in_steps(trial.held_out[:, k], residuals * factors) if plain else features[:, 0]
    outlook.rows[:, 0] = target.means(shown[known], outlook.exposure)
    folds = restrict_folds(folds, known, len(at)) if learns_scale(trial.held_out) else []
    held = Held(
        outlook,
        labels[known],
        weights[known],
        None if units is None else units[known],
        folds,
        data.seed,
        n_jobs,
    )
    return BagErrors(half, fit.predictor, reach, float(sizes.max()), power), fit_shape(held, target.support)


def fit_bag_errors(
    data: Training, trials: Sequence[Trial], folds: Folds, support: Any, means: bool, n_jobs: int | None
) -> tuple[tuple[tuple[BagErrors, ...], ...], tuple[Target, ...]]:
    """For each trial and target its errors, and for each target its support and a shape for each trial.

    The first trial is that of all the bags as they are. See `plan_target` for `means`.
    """
    errors, targets, exposure = [], [], data.exposure
    for k, y in enumerate(data.y.reshape(len(data.y), -1).T):
        found = infer_support(y, None, data.validation.units, support)
        rates = y / (1 if exposure is None else exposure)
        target = plan_target(found, rates, trials[0].held_out[:, k], data.weights, exposure, means)
        of_trials, shapes = zip(
            *(_fit_trial(data, trial, folds, k, target, n_jobs) for trial in trials), strict=True
        )
        errors.append(of_trials)
        # A bag between two sizes has errors between theirs, and the shape of the nearer.
        for shape, smaller in pairwise(shapes):
            shape.reach[1] = np.maximum(shape.reach[1], smaller.reach[1])
        targets.append(replace(target, shapes=shapes))
    return tuple(zip(*errors, strict=True)), tuple(targets)
