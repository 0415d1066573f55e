"""What a model knows of one target beyond its mean and the scale of its errors."""

from dataclasses import dataclass

import numpy as np

from bagwise.data.arrays import Floats, Ints
from bagwise.predictors.base import is_array, require
from bagwise.uncertainty.distribution import PredictiveDistribution
from bagwise.uncertainty.errors import half_size
from bagwise.uncertainty.scaled import LocationScale
from bagwise.uncertainty.shape import Outlook, Shape
from bagwise.uncertainty.support import Support


@dataclass(frozen=True)
class Forecast:
    """The `base` law of each item's rate; `features` for its shape; and which of the shapes it has."""

    base: LocationScale
    features: Floats
    shape_of: Ints


@dataclass(frozen=True, eq=False)
class Target:
    """The labels' `support`, and their `shapes` for each kind of item. Predicted rates keep within `rates`.

    With exposures, a label is its rate times its exposure, and half of a rate's squared error is the luck of
    an exposure of `half_exposure`. Without, that is None.
    """

    support: Support
    rates: Floats
    half_exposure: float | None
    shapes: tuple[Shape, ...] = ()

    def __post_init__(self) -> None:
        require(is_array(self.rates, np.floating, 2), self, "rates")
        require(self.half_exposure is None or self.half_exposure >= 0, self, "half_exposure")

    def means(self, rates: Floats, exposure: Floats | None) -> Floats:
        means = rates.clip(*self.rates) * (1 if exposure is None else exposure)
        return means.clip(self.support.low, self.support.high)

    def outlook(self, base: LocationScale, features: Floats, exposure: Floats | None) -> Outlook:
        exposure = np.ones(len(features)) if exposure is None else exposure
        totals = base.times(exposure, exposure * luck(self.half_exposure, exposure))
        logs = np.log(np.c_[totals.std().clip(min=1e-300), exposure])
        return Outlook(totals, exposure, np.column_stack([self.means(base.center, exposure), logs, features]))

    def distribution(
        self, forecast: Forecast, exposure: Floats | None, n_jobs: int | None
    ) -> PredictiveDistribution:
        outlook = self.outlook(forecast.base, forecast.features, exposure)
        return PredictiveDistribution(outlook, self.support, self.shapes, forecast.shape_of, n_jobs)


def luck(half_exposure: float | None, exposure: Floats | None) -> Floats | float:
    """How many times as large a rate's error is as it would be at an endless exposure."""
    return 1.0 if half_exposure is None or exposure is None else np.sqrt(1 + half_exposure / exposure)


def _floor(rates: Floats, held_out: Floats, weights: Floats, bound: float) -> float:
    """A mean on a bound would claim certainty. The lowest predictions are raised to their labels' mean."""
    if not np.isfinite(bound) or held_out.min() > bound:
        return bound if not np.isfinite(bound) else float(bound + held_out.min()) / 2
    order = np.argsort(held_out, kind="stable")
    means = np.cumsum((weights * rates)[order]) / np.cumsum(weights[order])
    following = np.append(held_out[order][1:], np.inf)
    k = int(np.argmax((means <= following) & (following > bound)))
    return float(means[k] + (min(following[k], rates.max()) - means[k]) / (k + 2))


def plan_target(
    support: Support, rates: Floats, held_out: Floats, weights: Floats, exposure: Floats | None, means: bool
) -> Target:
    """Without shapes yet, from rates and their held-out predictions (NaN for none), if those are `means`."""
    known = ~np.isnan(held_out)
    rates, held_out, weights, half = rates[known], held_out[known], weights[known], None
    bounds = np.array([support.low, support.high])
    if exposure is not None:  # Only a bound at zero holds for a rate as it does for a total.
        bounds, exposure = np.where(bounds == 0, 0, [-np.inf, np.inf]), exposure[known]
        half = _half_exposure(rates - held_out, exposure, weights)
        weights = weights * exposure
    if means:
        bounds = np.array(
            [
                s * _floor(s * rates, s * held_out, weights, s * b)
                for s, b in zip((1, -1), bounds, strict=True)
            ]
        )
    return Target(support, np.sort(bounds), half)


def _half_exposure(residuals: Floats, exposure: Floats, weights: Floats) -> float:
    """Where exposures are all alike, most of the error is taken to be luck."""
    return half_size(residuals, exposure, weights, 0.5, order=2)[1] or 4 * float(exposure.mean())
