"""From a source of bags to examples that fit in memory, and from a set function to a representation."""

from dataclasses import dataclass

import numpy as np

from bagwise.data.arrays import Bools, Ints
from bagwise.data.segments import offsets_of
from bagwise.data.source import BagSource
from bagwise.data.splits import Folds
from bagwise.distribution.learned.examples import SetFunction
from bagwise.distribution.representations.base import PointMeans, Representation
from bagwise.distribution.representations.points import dense_sets, in_parts, sample_by_age, size_cap
from bagwise.distribution.representations.statistics import BagStatistics
from bagwise.kernels.runs import PointSets

_MOST_VALUES, _MOST_POINTS, _PART_VALUES = 2**26, 2**20, 2**22
# Whole bags show rare points and exact sums, so bags are left out first, down to the fewest.
_FEWEST_BAGS, _MOST_BAGS = 200, 10_000
# Past this many folds, one model serves several, as long as it keeps this share of each one's training bags.
_MANY_FOLDS, _KEPT = 6, 0.75


def _budget(statistics: BagStatistics) -> int:
    return min(_MOST_POINTS, _MOST_VALUES // len(statistics.encoder.dense_sources))


def choose_bags(statistics: BagStatistics, sizes: Ints, first: Ints) -> Ints:
    """The positions of the bags to learn from, with those that come `first` before any other."""
    rng = np.random.default_rng(statistics.seed)
    order = np.r_[rng.permutation(first), rng.permutation(np.setdiff1d(np.arange(len(sizes)), first))]
    n_whole = np.searchsorted(np.cumsum(sizes[order]), _budget(statistics), side="right")
    return np.sort(order[: np.clip(n_whole, _FEWEST_BAGS, _MOST_BAGS)])


def _canonical(sets: PointSets) -> PointSets:
    """In single precision, in an order that their values decide, and without weightless points."""
    points, weights = sets.points.astype(np.float32), sets.point_weights()
    owners, keys = (
        np.arange(len(sets)).repeat(sets.sizes),
        np.random.default_rng(0).normal(size=points.shape[1]),
    )
    order = np.lexsort((weights, np.einsum("ij,j->i", points, keys), owners))
    order = order[weights[order] > 0]
    return PointSets(points[order], offsets_of(np.bincount(owners[order])), weights[order])


def gather(source: BagSource, sample: BagSource, statistics: BagStatistics, owner: str) -> PointSets:
    """The points of the source's bags, or as many as fit. The statistics' `sample` may have enough."""
    encoder = statistics.encoder
    cap = min(size_cap(source.sizes, _budget(statistics)), int(source.sizes.max()))
    source = sample if cap <= statistics.n_points else source
    sizes = np.minimum(source.sizes, cap)
    points, parts = np.empty((sizes.sum(), len(encoder.dense_sources)), np.float32), list[PointSets]()
    filled = 0
    for part in in_parts(source, sizes * points.shape[1], _PART_VALUES):
        sets = _canonical(
            dense_sets(encoder, sample_by_age(part, cap, statistics.seed, encoder.names), owner)
        )
        points[filled : filled + len(sets.points)] = sets.points
        parts.append(sets.around(np.empty((len(sets.points), 0))))
        filled += len(sets.points)
    offsets = offsets_of(np.concatenate([part.sizes for part in parts]))
    return PointSets(points[:filled], offsets, np.concatenate([part.point_weights() for part in parts]))


@dataclass(frozen=True)
class Models:
    """Which bags each model of a set function `trains` on and `tests`, and the model `of_fold`."""

    trains: Bools
    tests: Bools
    of_fold: Ints

    @classmethod
    def of(cls, folds: Folds, positions: Ints) -> Models:
        """For the bags at these positions: a model for each fold, or each few of many; then one for all."""
        trains, tests, of_fold = list[Bools](), list[Bools](), []
        for fold in folds:
            train, test = (np.isin(positions, part) for part in fold)
            if len(folds) > _MANY_FOLDS and trains and (trains[-1] & train).sum() >= _KEPT * train.sum():
                train, test = trains.pop() & train, tests.pop() | test
            trains.append(train)
            tests.append(test)
            of_fold.append(len(trains) - 1)
        every = np.ones(len(positions), bool)
        return cls(np.array([*trains, every]), np.array([*tests, ~every]), np.array(of_fold))

    def representation(self, function: SetFunction, n_outputs: int) -> Representation:
        """New bags get the mean of the models that saw most of the examples."""
        columns = np.arange(len(self.trains) * n_outputs).reshape(-1, n_outputs)
        return Representation(
            PointMeans(function.predictor, columns.size),
            function.link,
            by_fold=tuple(columns[self.of_fold]),
            chosen=columns[self.trains.mean(axis=1) >= _KEPT].ravel(),
            predicts=True,
            is_maximum=function.is_maximum,
        )
