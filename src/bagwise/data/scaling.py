"""Standardising numeric columns, after taming those with very long tails."""

from dataclasses import dataclass

import numpy as np

from bagwise.data.arrays import Bools, Floats
from bagwise.data.loops import rescaled

_MAX_SKEWNESS = 2.5
_MAX_KURTOSIS = 15.0
# Scaled values are held within this bound, so that their squares stay finite in single precision.
_BOUND = 1e8


@dataclass(frozen=True)
class Scaling:
    """(t(x) - center) * factor for each column, with a missing value read as `fill`.

    t is asinh((x - pivot) / width) where `width` is positive, and x itself elsewhere.
    """

    pivot: Floats
    width: Floats
    center: Floats
    factor: Floats
    fill: Floats
    bound: Floats

    def __post_init__(self) -> None:
        arrays = (self.pivot, self.width, self.factor, self.fill, self.bound)
        if self.center.ndim != 1 or any(array.shape != self.center.shape for array in arrays):
            raise ValueError("A scaling needs one value of each kind per column.")

    def apply(self, values: Floats) -> Floats:
        if values.shape[1] != len(self.center):
            raise ValueError(f"Expected {len(self.center)} columns to scale, not {values.shape[1]}.")
        tamed = _tamed(values, self.pivot, self.width) if self.width.any() else values
        return rescaled(tamed, self.center, self.factor, self.fill, self.bound, values.dtype)


def fit_scaling(values: Floats, weights: Floats | None, in_own_units: Bools) -> Scaling:
    """Columns `in_own_units` only get their missing values filled. A constant column is scaled to zero."""
    n_columns = values.shape[1]
    pivot, width, mean, std = np.zeros((4, n_columns))
    for j in range(n_columns):
        column = values[:, j].astype(float)
        present = ~np.isnan(column)
        column, mass = column[present], None if weights is None else weights[present]
        if not len(column) or column.min() == column.max():
            mean[j] = column[0] if len(column) else 0.0
            continue
        mean[j], std[j] = _mean_and_std(column, mass)
        if not in_own_units[j] and _has_long_tail((column - mean[j]) / std[j], mass):
            pivot[j], width[j] = _most_normal_asinh(column, mass)
            mean[j], std[j] = _mean_and_std(_tamed(column[:, None], pivot[[j]], width[[j]])[:, 0], mass)
    return Scaling(
        pivot=pivot,
        width=width,
        center=np.where(in_own_units, 0.0, mean),
        factor=np.where(in_own_units, 1.0, np.divide(1, std, out=np.zeros(n_columns), where=std > 0)),
        fill=np.where(in_own_units, mean, 0.0),
        bound=np.where(in_own_units, np.finfo(float).max, _BOUND),
    )


def _tamed(values: Floats, pivot: Floats, width: Floats) -> Floats:
    result = values.astype(float, order="C")
    if (long := width > 0).any():
        result[:, long] = np.arcsinh((result[:, long] - pivot[long]) / width[long])
    return result


def _mean_and_std(column: Floats, mass: Floats | None) -> tuple[float, float]:
    mean = np.average(column, weights=mass)
    reach = np.abs(column - mean).max()  # Dividing by it first keeps squares in range.
    return float(mean), reach * np.sqrt(np.average(((column - mean) / reach) ** 2, weights=mass))


def _has_long_tail(standard: Floats, mass: Floats | None) -> bool:
    square = standard * standard
    skewness, kurtosis = (np.average(square * other, weights=mass) for other in (standard, square))
    return bool(abs(skewness) > _MAX_SKEWNESS or kurtosis > _MAX_KURTOSIS)


def _most_normal_asinh(column: Floats, mass: Floats | None) -> tuple[float, float]:
    """The pivot and width under which the column is likeliest to be normal; width 0 to leave it alone."""
    # The offset keeps levels off the exact steps of the distribution, where rounding would pick a side.
    levels = (np.arange(500) + 0.4831) / 500
    quantiles = np.quantile(column, levels, weights=mass, method="inverted_cdf")
    if len(np.unique(quantiles)) <= 2:
        return 0.0, 0.0
    best = (np.inf, 0.0, 0.0)
    for pivot in np.unique(quantiles[[0, 10, 50, 125, 250, 375, 450, 489, 499]]):
        offsets = quantiles - pivot
        distances = np.abs(offsets[offsets != 0])
        # The likelihood grows without limit as the width shrinks onto tied values, so it has a floor.
        widths = np.geomspace(np.quantile(distances, 0.1), distances.max(), 12)[:, None]
        loss = np.log(np.arcsinh(offsets / widths).std(axis=1)) + np.log(np.hypot(offsets, widths)).mean(
            axis=1
        )
        best = min(best, (loss.min(), pivot, widths[loss.argmin(), 0]))
    return best[1], best[2]
