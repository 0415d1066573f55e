"""What a representation is, and what it may be drawn or learned from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from bagwise.data.arrays import Bools, Floats, Ints
from bagwise.kernels.runs import PointSets
from bagwise.predictors.algebra import chain
from bagwise.predictors.base import Predictor, predict_in_blocks


class Pooling(Protocol):
    """Weighted means over a bag's points, which therefore merge over pieces of the bag."""

    @property
    def n_components(self) -> int: ...

    def embed(self, sets: PointSets, n_jobs: int | None = None) -> Floats: ...


@dataclass(frozen=True, eq=False)
class PointMeans:
    """Each bag's means of the `n_components` outputs of a predictor of its points."""

    predictor: Predictor
    n_components: int

    def embed(self, sets: PointSets, n_jobs: int | None = None) -> Floats:
        return sets.around(predict_in_blocks(self.predictor, sets.points)).means()


@dataclass(frozen=True)
class Zeros:
    """What stands in for a representation that no member reads."""

    n_components: int

    def embed(self, sets: PointSets, n_jobs: int | None = None) -> Floats:
        return np.zeros((len(sets), self.n_components))


@dataclass(frozen=True, eq=False)
class Representation:
    """A bag as the `link` of some pooled values: the logarithm of mean exponentials is a log-sum-exp.

    Learners of tables read its columns or, if it is `wide`, their leading principal components. One that was
    learned from the labels stays out of the table. It has the columns `by_fold` that were learned from each
    fold's training bags, and those `chosen` for the final fit; by default, all. If it `predicts`, those
    are scores for the outputs, one model after another.
    """

    pooling: Pooling
    link: Predictor = field(default_factory=chain)
    wide: bool = False
    by_fold: tuple[Ints, ...] | None = None
    chosen: Ints | None = None
    predicts: bool = False
    is_maximum: bool = False


@dataclass(frozen=True, eq=False)
class Labelled:
    """A bounded part of the training bags, as dense points, with their labels `y`, `weights` and `units`.

    `residuals` are what a linear model of the statistics leaves of the labels. `trains` marks each fold's
    training bags.
    """

    sets: PointSets
    y: Floats
    residuals: Floats
    weights: Floats
    units: Ints | None
    trains: Sequence[Bools]


@dataclass(frozen=True, eq=False)
class Study:
    """A fair sample of the dense points, and an affordable `width`. A row model has no `labelled`."""

    sets: PointSets
    width: int
    seed: int
    labelled: Labelled | None = None


# It returns None where it has nothing to offer.
type Planner = Callable[[Study], Representation | None]
