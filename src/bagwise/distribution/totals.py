"""Labels that are totals over a bag's points. They are learned as rates, and so extend to any size."""

from dataclasses import dataclass

import numpy as np

from bagwise.data.arrays import Bools, Floats
from bagwise.data.source import BagSource
from bagwise.learners.crossfit import HoldOut, standardize
from bagwise.learners.linear.ridge import fit_ridge
from bagwise.predictors.base import is_array, require

# A total must leave this share of a mean's error at most, by this much evidence (twice a log likelihood
# ratio).
_OF_MEAN, _EVIDENCE = 0.8, 12.0


def amounts(source: BagSource, by_weight: bool) -> Floats:
    """Each bag's number of points or, `by_weight`, the sum of the weights that they were given."""
    return np.asarray(getattr(source, "masses", source.sizes) if by_weight else source.sizes, float)


@dataclass(frozen=True, eq=False)
class Totals:
    """Where an output is `summed`, it is n · rate + a + b √n for a bag of amount n; and at least `low`.

    `offsets` has a, then b: a fixed part, and one that grows as the number of things does among their pairs.
    """

    summed: Bools
    by_weight: bool
    offsets: Floats
    low: Floats

    def __post_init__(self) -> None:
        require(is_array(self.offsets, np.floating, 2, len(self.summed)), self, "offsets")
        require(is_array(self.low, np.floating, len(self.summed)), self, "low")

    def scales(self, source: BagSource) -> Floats:
        """What each bag's rates are multiplied by."""
        return amounts(source, self.by_weight)[:, None] ** self.summed

    def _offsets(self, scales: Floats) -> Floats:
        return self.offsets[0] + self.offsets[1] * np.sqrt(scales)

    def rates(self, y: Floats, scales: Floats) -> Floats:
        return (y - self._offsets(scales)) / scales

    def apply(self, rates: Floats, scales: Floats) -> Floats:
        return (rates * scales + self._offsets(scales)).clip(min=self.low)


def error_as_total(
    features: Floats, y: Floats, n: Floats, weights: Floats, hold_out: HoldOut, margin: float
) -> Floats:
    """For each output that is a total over n, the share of a mean's held-out error that this leaves; else 1.

    The `features` are standardised means over the points, of bags with the amounts `n`. A maximum grows with
    the size's logarithm, and a total must leave less than `margin` times the error of that.
    """
    shares, n = np.ones(y.shape[1]), n[:, None] / n.mean()
    if np.ptp(n) < 1e-6:
        return shares
    weights = weights / n[:, 0] / np.mean(weights / n[:, 0])
    # The penalty should spare the size, which is one column among many.
    line, logarithm = (10 * standardize(each, weights)[0] for each in (n, np.log(n)))
    designs = features, np.hstack([features, logarithm]), np.hstack([features * n, line])
    mean, logged, total = (
        np.nansum(weights[:, None] * (y - fit_ridge(design, y, weights, hold_out).held_out) ** 2, axis=0)
        + 1e-20 * len(y) * y.var(axis=0)
        + 1e-300
        for design in designs
    )
    n_units = len(y) if hold_out.groups is None else len(np.unique(hold_out.groups))
    clear = total / mean < min(_OF_MEAN, np.exp(-_EVIDENCE / n_units))
    return np.where(clear & (total < margin * logged), total / mean, shares)
