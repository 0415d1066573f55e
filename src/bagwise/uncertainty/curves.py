"""Distribution functions that are linear between knots, one for each item; and exact integrals of them."""

from dataclasses import dataclass

import numpy as np

from bagwise.data.arrays import Floats
from bagwise.runtime.compiled import compiled
from bagwise.uncertainty.support import Support


@compiled
def _interpolate(x: Floats, knots: Floats, values: Floats, first: bool, found: Floats) -> None:
    last = knots.shape[1] - 1
    for i in range(len(found)):
        at, along, heights, j = x[i % len(x)], knots[i % len(knots)], values[i % len(values)], 0
        for k in range(len(at)):
            j = 0 if k and at[k] < at[k - 1] else j
            while j <= last and (along[j] < at[k] or (along[j] == at[k] and not first)):
                j += 1
            if j == 0 or j > last:
                found[i, k] = heights[min(j, last)]
            else:
                share = (at[k] - along[j - 1]) / (along[j] - along[j - 1])
                found[i, k] = min(heights[j], heights[j - 1] + share * (heights[j] - heights[j - 1]))


def interpolate(x: Floats, knots: Floats, values: Floats, first: bool = False) -> Floats:
    """`np.interp` row by row, for rising values; a vector serves all rows. It is fastest where x rises.

    At equal knots it gives the last of their values, or the `first`.
    """
    arrays = [np.require(np.atleast_2d(each), float, ["C", "W"]) for each in (x, knots, values)]
    found = np.empty((max(map(len, arrays)), arrays[0].shape[1]))
    _interpolate(*arrays, first, found)
    return found


def cumulative(chances: Floats) -> Floats:
    """From the chances of the segments between knots, the levels at the knots: from exactly 0 to 1."""
    levels = np.zeros((len(chances), chances.shape[1] + 1))
    np.cumsum(chances, axis=1, out=levels[:, 1:])
    return levels / levels[:, -1:]


@dataclass(frozen=True)
class Curves:
    """The `levels` that each item's distribution function has at its `knots`.

    On the `support`'s grid the knots lie midway between labels, and a draw is rounded to the nearest of
    those. Off it, a point mass is a segment one floating-point number wide.
    """

    knots: Floats
    levels: Floats
    support: Support

    def cdf(self, thresholds: Floats) -> Floats:
        return interpolate(self.support.above(thresholds), self.knots, self.levels)

    def ppf(self, levels: Floats) -> Floats:
        values, support = interpolate(levels, self.levels, self.knots, first=True), self.support
        if not support.step:
            values = np.where(
                np.isin(values, support.below(support.masses)), np.nextafter(values, np.inf), values
            )
        return support.nearest(values).clip(support.low, support.high) + 0.0  # Not -0.0.

    def moments(self) -> Floats:
        """The mean and the standard deviation. Each segment is uniform, on the grid or off it."""
        widths, chances = np.diff(self.knots), np.diff(self.levels)
        middles = self.knots[:, :-1] + widths / 2
        mean = (chances * middles).sum(axis=1, keepdims=True).clip(self.support.low, self.support.high)
        unit = self.knots[:, -1:] - self.knots[:, :1]
        squares = ((middles - mean) / unit) ** 2 + (
            (widths / unit) ** 2 - (self.support.step / unit) ** 2
        ) / 12
        return np.c_[mean, unit[:, 0] * np.sqrt((chances * squares).sum(axis=1).clip(min=0))]

    def crps(self, y: Floats) -> Floats:
        """E|Y - y| - E|Y - Y'| / 2, for a column of labels."""
        step, widths, chances = self.support.step, np.diff(self.knots), np.diff(self.levels)
        middles, safe = self.knots[:, :-1] + widths / 2, np.where(widths > 0, widths, 1)
        # The part of each segment that lies below the label, and its mean.
        lower = (self.support.above(y) - self.knots[:, :-1]).clip(0, widths)
        distances = middles - y + 2 * lower / safe * (y - self.knots[:, :-1] - lower / 2)
        # A segment lies above those before it, and two draws from it are about a third of it apart.
        ranks = self.levels[:, :-1] + self.levels[:, 1:] - 1
        apart = ranks * (middles - y) + chances * (widths - step * (step / safe)) / 6
        return (chances * (distances - apart)).sum(axis=1, keepdims=True).clip(min=0)
