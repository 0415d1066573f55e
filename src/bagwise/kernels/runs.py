"""Numeric bags as the compiled loops take them: in runs of bounded size."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bagwise.data.arrays import Floats, Ints
from bagwise.data.bags import Bags
from bagwise.data.loops import contiguous
from bagwise.data.segments import offsets_of, ranges, split_evenly
from bagwise.kernels import loops
from bagwise.runtime.devices import HOST, Device, device_of


@dataclass(frozen=True)
class PointSets:
    """Bags of plain numbers. Weights sum to 1 in each bag, and None makes them equal."""

    points: Floats
    offsets: Ints
    weights: Floats | None = None

    def __post_init__(self) -> None:
        offsets, n_points = self.offsets, len(self.points)
        if (
            self.points.ndim != 2
            or offsets.dtype.kind != "i"
            or (offsets.ndim, offsets[0], offsets[-1]) != (1, 0, n_points)
            or not (np.diff(offsets) > 0).all()
            or (self.weights is not None and self.weights.shape != (n_points,))
        ):
            raise ValueError("The offsets or weights of these bags do not match their points.")

    @classmethod
    def like(cls, bags: Bags, points: Floats) -> Self:
        """The bags' structure around these points."""
        return cls(points, bags.offsets, bags.weights)

    @classmethod
    def singles(cls, points: Floats) -> Self:
        """Each point as a bag of its own."""
        return cls(points, np.arange(len(points) + 1))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def sizes(self) -> Ints:
        return np.diff(self.offsets)

    def take(self, positions: Ints) -> PointSets:
        sizes = self.sizes[positions]
        points = ranges(self.offsets[positions], sizes)
        return PointSets(
            self.points[points], offsets_of(sizes), None if self.weights is None else self.weights[points]
        )

    def around(self, points: Floats) -> PointSets:
        """The same bags with other columns."""
        return PointSets(points, self.offsets, self.weights)

    def on(self, device: Device) -> PointSets:
        return self.around(device.put(self.points))

    def point_weights(self) -> Floats:
        return Run(self, slice(0, len(self)), self.offsets).weights

    def draw(self, n: int, seed: int) -> Floats:
        """n points in random order, every bag weighing the same, whatever the order within bags."""
        rng, weights = np.random.default_rng(seed), self.point_weights()
        keys = (self.points - self.points.min(axis=0)) @ rng.normal(size=self.points.shape[1])
        order = np.argsort(keys)
        mass = np.cumsum(weights[order])
        return rng.permutation(
            self.points[order[np.searchsorted(mass, (np.arange(n) + 0.4831) / n * mass[-1])]]
        )

    def runs(self, n_points: int, n_bags: int) -> list[Run]:
        return [Run(self, bags, cuts) for bags, cuts in split_evenly(self.offsets, n_points, n_bags)]

    def shares(self, codes: Floats | Ints, n_codes: int) -> Floats:
        """Each bag's weight on each of the points' codes from 0 to `n_codes` - 1. Others are ignored."""
        cells = np.asarray(np.where((codes >= 0) & (codes < n_codes), codes, n_codes), np.intp)
        cells += np.repeat(np.arange(len(self)) * (n_codes + 1), self.sizes)
        totals = np.bincount(cells, self.point_weights(), len(self) * (n_codes + 1))
        return np.asarray(totals, float).reshape(len(self), -1)[:, :-1]

    def means(self) -> Floats:
        """The weighted mean of each bag, in float64."""
        if device_of(self.points) != HOST:
            from bagwise.kernels.tiles import weighted_sums

            return weighted_sums(self.points, Run(self, slice(0, len(self)), self.offsets))
        means = np.zeros((len(self), self.points.shape[1]))
        for run in self.runs(max(256, 2**19 // max(1, self.points.shape[1])), len(self)):
            loops.add_weighted(contiguous(run.points), run.weights, run.bag_of, means[run.bags])
        return means


@dataclass(frozen=True)
class Run:
    """Some consecutive whole bags, or a stretch of a single large one."""

    sets: PointSets
    bags: slice
    cuts: Ints

    def __len__(self) -> int:
        return len(self.cuts) - 1

    @property
    def whole(self) -> bool:
        return (
            self.cuts[-1] - self.cuts[0]
            == self.sets.offsets[self.bags.stop] - self.sets.offsets[self.bags.start]
        )

    @property
    def points(self) -> Floats:
        return self.sets.points[self.cuts[0] : self.cuts[-1]]

    @property
    def offsets(self) -> Ints:
        return self.cuts - self.cuts[0]

    @property
    def bag_of(self) -> Ints:
        return np.arange(len(self)).repeat(self.cuts[1:] - self.cuts[:-1])

    @property
    def weights(self) -> Floats:
        """Each point's weight in its whole bag. It is a fresh array, so loops always see one type."""
        if self.sets.weights is not None:
            return self.sets.weights[self.cuts[0] : self.cuts[-1]].astype(float)
        bounds = self.sets.offsets[self.bags.start : self.bags.stop + 1]
        return (1 / (bounds[1:] - bounds[:-1])).repeat(self.cuts[1:] - self.cuts[:-1])
