"""The encoder's passes over every value. NumPy would need a dozen, each slow on few columns."""

from typing import Any

import numpy as np

from bagwise.data.arrays import Floats
from bagwise.runtime.compiled import compiled
from bagwise.runtime.devices import HOST, device_of


def contiguous(values: Floats) -> Floats:
    """The one layout that loops are compiled for."""
    return np.require(values, requirements=["C", "W"])


@compiled
def all_within(values: Floats, low: Floats, high: Floats) -> bool:
    """Whether there is no missing value and every value lies within its column's bounds."""
    inside = True
    for i in range(values.shape[0]):
        for j in range(values.shape[1]):
            inside &= (values[i, j] >= low[j]) & (values[i, j] <= high[j])
    return inside


@compiled
def _rescale(
    values: Floats, center: Floats, factor: Floats, fill: Floats, bound: Floats, out: Floats
) -> None:
    for i in range(values.shape[0]):
        for j in range(values.shape[1]):
            x = (values[i, j] - center[j]) * factor[j]
            x = x if x == x else fill[j]
            x = x if x < bound[j] else bound[j]
            out[i, j] = x if x > -bound[j] else -bound[j]


def rescaled(
    values: Floats, center: Floats, factor: Floats, fill: Floats, bound: Floats, dtype: Any
) -> Floats:
    """(values - center) * factor in float64, held within ±bound, with `fill` for missing values."""
    if device_of(values) != HOST:
        scaled = (values - center) * factor
        return np.where(np.isnan(scaled), fill, scaled).clip(-bound, bound).astype(dtype)
    out = np.empty(values.shape, dtype)
    _rescale(contiguous(values), center, factor, fill, bound, out)
    return out
