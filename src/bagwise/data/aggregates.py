"""Ways to reduce the labels of a bag's points to one."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bagwise.data.arrays import Array, Floats
from bagwise.data.encoder import listed

# A function of a bag's values and of their weights, which are all positive.
type Reduction = Callable[[Array, Floats], Any]


def weighted_median(values: Array, weights: Floats) -> Any:
    """With whole weights, `np.median` of that many copies of each value."""
    order = np.argsort(values)
    passed = np.cumsum(weights[order]) / weights.sum()
    # Where exactly half the weight lies on each side, the margin keeps rounding from choosing one.
    return np.mean(values[order[np.searchsorted(passed, [0.5 - 1e-10, 0.5 + 1e-10])]])


_NAMED: dict[str, Reduction] = {
    "mean": lambda values, weights: np.average(values, weights=weights),
    "median": weighted_median,
    "min": lambda values, _: np.min(values),
    "max": lambda values, _: np.max(values),
    "sum": lambda values, _: np.sum(values),
}


def as_reduction(aggregate: str | Callable[[Array], Any]) -> Reduction:
    if callable(aggregate):
        return lambda values, _: aggregate(values)
    if aggregate not in _NAMED:
        raise ValueError(f"aggregate must be a function or one of {listed([*_NAMED])}, not {aggregate!r}.")
    return _NAMED[aggregate]


def reduced(reduction: Reduction, values: Array, weights: Floats) -> Any:
    """The reduction of the values that have weight; None if there are none."""
    counted = weights > 0
    return np.asarray(reduction(values[counted], weights[counted])).item() if counted.any() else None
