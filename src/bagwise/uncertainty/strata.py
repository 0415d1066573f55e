"""Mondrian calibration: apart in ranges of the predicted scale, where one law of the scores will not do.

Rows that a model predicts exactly have tiny scores at any scale. Pooled with the rest, they would take up the
coverage that the noisy rows need.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bagwise.data.arrays import Floats, Ints
from bagwise.data.validation import design_effect
from bagwise.uncertainty.calibration import Calibration

_DEPTH, _FEWEST = 2, 10
# The χ² that a cut must reach. The best of all cuts passes it by chance a few times in a hundred.
_CLEAR = 12.0
# Scores above this quantile are those that decide a coverage.
_LARGE = 0.85
# The errors that own a root mean square may come once in this many rows.
_RARE = 500


@dataclass(frozen=True)
class Stratum:
    """The scores of one range of scales. The `pooled` ones tell what these are too few to."""

    own: Calibration
    pooled: Calibration

    @property
    def spread(self) -> float:
        """A quiet stratum may hold a rare error that it has not yet shown, so it leans to the pooled one."""
        squares, counts = np.square([self.own.spread, self.pooled.spread]), [self.own.n_effective, _RARE]
        return max(self.own.spread, float(np.sqrt(np.average(squares, weights=counts))))

    def interval(self, coverage: float, unit: str = "labels") -> Floats:
        low, high = self.pooled.interval(coverage, unit)
        if (self.own.n_effective + 1) * (1 - coverage) >= 1:
            return self.own.interval(coverage, unit)
        reach = np.abs(self.own.scores).max()
        return np.array([min(low, -reach), max(high, reach)])

    def quantiles(self, levels: Floats) -> Floats:
        return self.own.quantiles(levels)

    def exceedance(self, scores: Floats) -> Floats:
        return self.own.exceedance(scores)


type Law = Calibration | Stratum


def laws_of(strata: Sequence[Calibration], pooled: Calibration) -> tuple[Law, ...]:
    return *(Stratum(own, pooled) for own in strata), pooled


def _cuts(scales: Floats, sizes: Floats, weights: Floats, clusters: Ints, depth: int) -> list[float]:
    """For rising scales: where the scores change most clearly, and so on at each side."""
    before = np.arange(1, len(scales))
    allowed = (np.diff(scales) > 0) & (np.minimum(before, len(scales) - before) >= _FEWEST)
    if not depth or not allowed.any():
        return []
    mass, evidence = weights / weights.sum(), np.zeros(len(before))
    share = mass.cumsum()[:-1]
    ranks = np.unique(sizes, return_inverse=True)[1] / len(sizes)
    for values in (ranks, 1.0 * (sizes > np.quantile(sizes, _LARGE, weights=mass, method="inverted_cdf"))):
        centered = values - mass @ values
        variance = mass @ centered**2 * (mass @ mass) * design_effect(values, mass, clusters)
        sums = (mass * centered).cumsum()[:-1]
        evidence = np.maximum(evidence, sums**2 / (variance * share * (1 - share) + 1e-300))
    best = int(np.where(allowed, evidence, 0).argmax())
    if evidence[best] < _CLEAR or not allowed[best]:
        return []
    low, high = (
        _cuts(scales[side], sizes[side], weights[side], clusters[side], depth - 1)
        for side in (slice(best + 1), slice(best + 1, None))
    )
    return [*low, float(np.sqrt(scales[best]) * np.sqrt(scales[best + 1])), *high]


def find_edges(scales: Floats, scores: Floats, weights: Floats, clusters: Ints) -> Floats:
    """The scales, in rising order, at which the size of the held-out scores clearly changes."""
    order = np.argsort(scales, kind="stable")
    return np.array(_cuts(scales[order], np.abs(scores[order]), weights[order], clusters[order], _DEPTH))
