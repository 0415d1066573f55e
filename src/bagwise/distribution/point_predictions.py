"""From the scores of points to predictions that the labels' support allows."""

import numpy as np

from bagwise.data.arrays import Bools, Floats
from bagwise.data.outliers import natural_bounds
from bagwise.kernels.runs import PointSets

_BISECTIONS = 60


def point_support(y: Floats, summed: Bools) -> Floats:
    """For each output, the lower and then the upper end of what a point may be given.

    Labels without a negative one are amounts, and shares if none passes 1. A total is often positive though
    its parts are not, unless it is a count or often zero.
    """
    (low, high), amounts = natural_bounds(y), (y >= 0).all(axis=0)
    counts = (low == 0) | (y == y.round()).all(axis=0)
    low = np.where(summed, np.where(amounts & counts, 0, -np.inf), np.where(amounts, low.clip(min=0), low))
    high = np.where(summed, np.inf, np.where(amounts & (y <= 1).all(axis=0), high.clip(max=1), high))
    return np.array([low, high])


def within(scores: PointSets, support: Floats) -> Floats:
    """The nearest values in the support that keep each bag's mean: the scores, shifted and cut off."""
    means, values = scores.means().clip(*support), scores.points
    reach = np.maximum.reduceat(np.abs(values - means.repeat(scores.sizes, axis=0)), scores.offsets[:-1])
    shifts = np.zeros(means.shape)
    for step in 0.5 ** np.arange(_BISECTIONS if (values != values.clip(*support)).any() else 0):
        moved = (values + shifts.repeat(scores.sizes, axis=0)).clip(*support)
        shifts += step * reach * np.sign(means - scores.around(moved).means())
    return (values + shifts.repeat(scores.sizes, axis=0)).clip(*support)
