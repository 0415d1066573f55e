"""What set functions are learned from, and what they are."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from sklearn.utils.extmath import randomized_svd

from bagwise.data.arrays import Bools, Floats, Ints
from bagwise.data.segments import spread_positions
from bagwise.kernels.runs import PointSets
from bagwise.learners.crossfit import standardize
from bagwise.predictors.algebra import Whitening, chain
from bagwise.predictors.base import Predictor, predict_in_blocks

_N_AXES, _POINTS_FOR_AXES = 48, 4000


def whitening(points: Floats, ridge: float) -> Whitening:
    """It damps the directions in which common points differ most, so that a rare kind stands out.

    The `ridge`, a share of the mean variance, is added to each. The result has a mean variance of one.
    """
    some = np.asarray(points[:: 1 + len(points) // _POINTS_FOR_AXES], float)
    center, d = some.mean(axis=0), points.shape[1]
    mean_variance = max(some.var(axis=0).mean(), 1e-12)
    standard = (some - center) / np.sqrt(mean_variance)
    _, values, axes = randomized_svd(standard, min(_N_AXES, *standard.shape), n_iter=2, random_state=0)
    variances = values**2 / len(some)
    kept = np.sqrt((variances[-1] + ridge) / (variances + ridge))
    left = max(d - variances @ (1 - kept**2), 1e-12) / d
    single = (each.astype(np.float32) for each in (center, axes.T.copy(), 1 - kept))
    return Whitening(next(single), float(np.float32(mean_variance * left) ** -0.5), *single)


def correlations(a: Floats, b: Floats, masses: Floats) -> Floats:
    """Along the first axis, under masses that sum to one."""
    a, b = (each - (masses * each).sum(axis=0) for each in (a, b))
    products, first, second = ((masses * each).sum(axis=0) for each in (a * b, a * a, b * b))
    return products / np.sqrt(first * second + 1e-30)


@dataclass(frozen=True)
class View:
    """A `predictor` of points, and its `values` for those of the examples."""

    predictor: Predictor
    values: Floats


@dataclass(frozen=True)
class SetFunction:
    """A bag's scores are the `link` of its means of a `predictor` of its points.

    Both have a column for each model and output, in that order. A score rises with its label.
    """

    predictor: Predictor
    link: Predictor = field(default_factory=chain)
    is_maximum: bool = False

    def scores(self, sets: PointSets) -> Floats:
        return self.link.predict(sets.around(predict_in_blocks(self.predictor, sets.points)).means())


@dataclass(frozen=True, eq=False)
class Examples:
    """Bags of dense points in a canonical order, with labels `y` that are amounts or `classes`' indicators.

    A set function has several models. Each learns from the bags in its row of `trains` and is judged on those
    in its row of `tests`; the last learns from all. `residuals` are what a linear model of the statistics
    leaves of the labels, or NaN. `sources` has the input column behind each of the points' columns.
    """

    sets: PointSets
    y: Floats
    residuals: Floats
    weights: Floats
    trains: Bools
    tests: Bools
    sources: Ints
    classes: bool = False
    effort: float = 1.0
    seed: int = 0

    def at_most(self, n_bags: int) -> Examples:
        """A random part."""
        if n_bags >= len(self.y):
            return self
        some = spread_positions(len(self.y), n_bags, self.seed)
        return replace(
            self,
            sets=self.sets.take(some),
            y=self.y[some],
            residuals=self.residuals[some],
            weights=self.weights[some],
            trains=self.trains[:, some],
            tests=self.tests[:, some],
        )

    @cached_property
    def masses(self) -> Floats:
        """Each model's weights on the bags, which sum to one: shape (n_bags, n_models)."""
        masses = self.trains.T * self.weights[:, None]
        return (masses / masses.sum(axis=0).clip(min=1e-300)).astype(np.float32)

    @cached_property
    def standard(self) -> Floats:
        """The labels, with mean 0 and variance 1."""
        return standardize(self.y, self.weights)[0].astype(np.float32)

    def held_out(self, scores: Floats) -> Floats:
        """From a set function's scores, each bag's by the models that test it; NaN for none."""
        sums = np.einsum("bmo,mb->bo", scores.reshape(len(scores), len(self.tests), -1), self.tests)
        return sums / np.where(counts := self.tests.sum(axis=0), counts, np.nan)[:, None]

    def add_something(self, scores: Floats, least: float, least_z: float) -> bool:
        """Whether held-out scores do as well as what left the `residuals`, or explain some of those.

        The correlation that shows it must be `least` or more, and `least_z` times its standard error.
        """
        held_out = self.held_out(scores)
        if (known := ~np.isnan(held_out + self.residuals).any(axis=1)).sum() < 4:
            return False
        masses = self.weights[known, None] / self.weights[known].sum()
        new, y, left, old = (
            standardize(each[known], masses[:, 0])[0]
            for each in (held_out, self.y, self.residuals, self.y - self.residuals)
        )
        # Held-out predictions of a model that has learned nothing mirror the labels, and share nothing.
        shared, alone = correlations(new, old, masses).clip(min=0), correlations(new, y, masses)
        partial = correlations(new - old * shared, left, masses)
        noise = np.linalg.norm(masses)
        level = alone > correlations(old, y, masses) - noise * (1 - alone**2)
        return bool(
            np.maximum(partial, alone * level).max() > max(least, (least_z + np.log(y.shape[1]) / 2) * noise)
        )
