"""Whether a bag is like the training bags, as a conformal p-value."""

from dataclasses import dataclass

import numpy as np
from sklearn.utils.extmath import randomized_svd

from bagwise.data.arrays import Floats, Ints
from bagwise.data.segments import spread_positions
from bagwise.data.splits import restrict_folds
from bagwise.data.validation import Validation
from bagwise.predictors.base import is_array, require

_MOST_BAGS, _MOST_AXES = 3000, 10
# Points have unit spread in each column. A statistic that varies less than this is not held to it.
_LEAST_SPREAD = 0.02
_FAR = 3.0


@dataclass(frozen=True, eq=False)
class Usual:
    """The `center` and `scale` of some statistics, and the `axes` along which they have `spreads`."""

    center: Floats
    scale: Floats
    axes: Floats
    spreads: Floats
    kinds: Ints

    def __post_init__(self) -> None:
        require(is_array(self.axes, np.floating, len(self.spreads) - 1, len(self.center)), self, "axes")

    @classmethod
    def fit(cls, statistics: Floats, kinds: Ints) -> Usual:
        center, scale = statistics.mean(axis=0), np.hypot(statistics.std(axis=0), _LEAST_SPREAD)
        z = (statistics - center) / scale
        axes = randomized_svd(z, max(1, min(_MOST_AXES, len(z) // 8, z.shape[1])), random_state=0)[2]
        # The last spread is that of all other directions.
        squares = np.r_[((z @ axes.T) ** 2).mean(axis=0), ((z - z @ axes.T @ axes) ** 2).mean()]
        return cls(center, scale, axes, np.sqrt(squares + 0.01), kinds)

    def distances(self, statistics: Floats) -> Floats:
        """Logarithms of the distance of the furthest statistic of each kind, and of the Mahalanobis distance.

        The kinds are kept apart as a rare value moves a mean far more than a median.
        """
        z = ((statistics - self.center) / self.scale).clip(-1e9, 1e9)
        along = z @ self.axes.T
        squares = ((along / self.spreads[:-1]) ** 2).sum(axis=1) + ((z - along @ self.axes) ** 2).sum(
            axis=1
        ) / self.spreads[-1] ** 2
        furthest = [np.abs(z[:, self.kinds == kind]).max(axis=1) for kind in np.unique(self.kinds)]
        return np.log(np.column_stack([*furthest, np.sqrt(squares)]) + 0.5)


@dataclass(frozen=True, eq=False)
class Familiarity:
    """A bag's score is the greatest of its distances from the `usual`, each less its `middle`, in `units`.

    The training bags had these sorted `scores` when they were held out.
    """

    usual: Usual
    middle: Floats
    units: Floats
    scores: Floats

    def __post_init__(self) -> None:
        require(
            is_array(self.scores, np.floating, None) and self.units.shape == self.middle.shape, self, "scores"
        )

    def _scores(self, statistics: Floats) -> Floats:
        return ((self.usual.distances(statistics) - self.middle) / self.units).max(axis=1)

    def p_values(self, statistics: Floats) -> Floats:
        n = len(self.scores)
        return (1 + n - np.searchsorted(self.scores, self._scores(statistics) - 1e-9)) / (1 + n)

    def count_far(self, statistics: Floats) -> int:
        """The bags that are several times as far out as any training bag was."""
        farthest = self.middle + self.units * self.scores[-1]
        return int((self.usual.distances(statistics) > farthest + np.log(_FAR)).any(axis=1).sum())


def fit_familiarity(statistics: Floats, kinds: Ints, validation: Validation) -> Familiarity:
    """From a row of statistics for each bag."""
    some = spread_positions(len(statistics), _MOST_BAGS, validation.seed)
    statistics, folds = statistics[some], restrict_folds(validation.folds(10), some, validation.n_items)
    usual = Usual.fit(statistics, kinds)
    held_out = [Usual.fit(statistics[train], kinds).distances(statistics[test]) for train, test in folds]
    distances = np.vstack(held_out or [usual.distances(statistics)])
    middle, high = np.quantile(distances, [0.5, 0.9], axis=0)
    units = (high - middle).clip(min=0.05)
    return Familiarity(usual, middle, units, np.sort(((distances - middle) / units).max(axis=1)))
