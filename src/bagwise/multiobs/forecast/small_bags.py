"""The error bars of a row model for bags smaller than it was trained on, from thinned training bags."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bagwise.data.arrays import Floats, Ints
from bagwise.data.segments import spread_positions
from bagwise.data.source import BagSource
from bagwise.distribution.brackets import bracket_sizes, bracket_weights, brackets
from bagwise.multiobs.design.plan import Design
from bagwise.multiobs.properties.label_sets import LabelSets
from bagwise.predictors.base import is_array, require
from bagwise.uncertainty.calibration import Calibration, calibrate
from bagwise.uncertainty.scaled import Errors, LocationScale
from bagwise.uncertainty.target import luck

# Errors are measured on this many bags, cut down to at most this many points.
_BAGS, _POINTS = 400, 256


@dataclass(frozen=True, eq=False)
class SmallBags:
    """For falling `sizes`, the variance that sampling adds. Each but the first has its own calibration."""

    sizes: Floats
    variances: Floats
    calibrations: tuple[Calibration, ...]

    def __post_init__(self) -> None:
        for name in ("sizes", "variances"):
            require(is_array(getattr(self, name), np.floating, len(self.calibrations) + 1), self, name)

    def widen(self, errors: Errors, sizes: Floats) -> Errors:
        added = np.interp(1 / sizes, 1 / self.sizes, self.variances) * np.maximum(1, self.sizes[-1] / sizes)
        nearest = bracket_weights(self.sizes, sizes).argmax(axis=1)
        std = LocationScale(np.zeros(len(sizes)), [errors]).std()
        wider, small = np.hypot(std, np.sqrt(added)), nearest > 0
        errors = replace(errors, scales=errors.scales * wider / std)
        return errors.replaced(small, Errors(wider[small], nearest[small] - 1, self.calibrations))


def _errors(
    labels: LabelSets, origins: Ints, held_out: Floats, shifts: Floats, rng: np.random.Generator
) -> Floats:
    """A label of each origin, less its held-out prediction and what thinning does to the fitted one.

    Thinning also undoes what the model memorised of that label. A new bag has no such part, so it goes.
    """
    residuals = labels.labels[labels.draw(origins, 1, rng)[:, 0], 0] - held_out[origins]
    centered = residuals - residuals.mean()
    return residuals - shifts + centered * (centered @ shifts) / (centered @ centered or 1)


def fit_small_bags(
    design: Design,
    held_out: Floats,
    forecast: Callable[[BagSource], LocationScale],
    half_exposure: float | None,
) -> SmallBags | None:
    """None for rows, and for bags that cannot be thinned."""
    source, seed = design.rows.source, design.validation.seed
    if source is None or len(sizes := bracket_sizes(source, _POINTS)) == 1:
        return None
    scored = np.flatnonzero(~np.isnan(held_out) & (design.labels.sizes > 0))
    positions = scored[spread_positions(len(scored), _BAGS, seed)]
    some, fitted, rng = source.take(positions), np.zeros(len(source)), np.random.default_rng(seed)
    groups = design.points if design.rows.groups is None else design.rows.groups
    variances, calibrations = [0.0], []
    with warnings.catch_warnings(action="ignore"):  # Thinned bags are unfamiliar on purpose.
        fitted[positions] = forecast(some).center
        for bracket in brackets(some.sample(8 * _POINTS, seed), positions, sizes, seed):
            at, thin = bracket.origins, forecast(bracket.bags)
            errors, std = _errors(design.labels, at, held_out, thin.center - fitted[at], rng), thin.std()
            weights = design.rows.weights[at]
            errors = errors / luck(
                half_exposure, None if design.rows.exposure is None else design.rows.exposure[at]
            )
            variances.append(max(variances[-1], np.average(errors**2 - std**2, weights=weights)))
            calibrations.append(calibrate(errors / np.hypot(std, variances[-1] ** 0.5), weights, groups[at]))
    return SmallBags(sizes, np.array(variances), tuple(calibrations))
