"""How far a bag's label may lie from its prediction. Small bags are known less well."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar

from bagwise.data.arrays import Floats, Ints
from bagwise.data.equality import tie_codes
from bagwise.learners.crossfit import FoldList
from bagwise.predictors.base import require
from bagwise.uncertainty.distribution import Errors
from bagwise.uncertainty.errors import ErrorModel, cross_fit_errors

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
    def fit(cls, statistics: Floats, y: Floats) -> "Reach":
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


def _half_size(residuals: Floats, sizes: Floats, weights: Floats, power: float) -> tuple[float, float]:
    """Its loss and value, by a Laplace likelihood with a slight pull towards the smallest size."""
    known = ~np.isnan(residuals)
    misses, sizes, mass = np.abs(residuals[known]), sizes[known], weights[known] / weights[known].sum()
    if np.ptp(sizes) == 0 or not misses.any():
        return 0.0, 0.0
    start = np.log(sizes.min())

    def loss(log_half: float) -> float:
        scales = (1 + np.exp(log_half) / sizes) ** power
        return (
            len(mass) * (np.log(mass @ (misses / scales)) + mass @ np.log(scales))
            + (log_half - start) ** 2 / 50
        )

    best = minimize_scalar(loss, bounds=(start - 6, np.log(sizes.max()) + 4), method="bounded")
    return float(best.fun), float(np.exp(best.x))


def _coarsened(features: Floats, residuals: Floats) -> Floats:
    """With the first feature, the prediction, in steps of a tenth of the typical error.

    Leaving a bag out moves its prediction a little by its own label, which finer detail would give away.
    So would a difference between bags whose other features are equal.
    """
    features, step = np.nan_to_num(features), np.nanmean(np.abs(residuals)) / 10
    ties = tie_codes(features[:, 1:].round(4))
    features[:, 0] = (np.bincount(ties, features[:, 0]) / np.bincount(ties))[ties]
    if step > 0:
        center = np.median(features[:, 0])
        features[:, 0] = center + np.rint((features[:, 0] - center) / step) * step
    return features


def learns_scale(y: Floats) -> bool:
    """Whether the scale of the errors is learned for labels of this shape."""
    return y.shape[1] <= _MOST_TARGETS


def fit_bag_errors(
    held_out: Floats,
    y: Floats,
    weights: Floats,
    sizes: Floats,
    statistics: Floats,
    groups: Ints | None,
    features: Floats | None = None,
    folds: FoldList = (),
    seed: int = 0,
    n_jobs: int | None = None,
    summed: bool = False,
) -> tuple[BagErrors, ...]:
    """For each column of `y`. The scale of `features` (n_bags, n_targets, n) is learned on `folds`."""
    fitted = []
    for k, residuals in enumerate((y - held_out).T):
        _, half_size, power = min(
            (*_half_size(residuals, sizes, weights, p), p) for p in (0.5, 1)[: 1 + summed]
        )
        model = cross_fit_errors(
            np.empty((len(y), 0)) if features is None else _coarsened(features[:, k], residuals),
            residuals / (1 + half_size / sizes) ** power,
            weights,
            folds,
            groups=groups,
            resolution=1e-12 * float(np.abs(y[:, k]).max() or 1),
            random_state=seed,
            n_jobs=n_jobs,
        )
        fitted.append(
            BagErrors(half_size, model.predictor, Reach.fit(statistics, y[:, k]), float(sizes.max()), power)
        )
    return tuple(fitted)
