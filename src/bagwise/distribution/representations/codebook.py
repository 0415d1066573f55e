"""A bag as the shares of its points that lie nearest to each of some typical points."""

from dataclasses import dataclass

import numpy as np
from sklearn.cluster import kmeans_plusplus

from bagwise.data.arrays import Floats, Ints
from bagwise.data.segments import in_blocks
from bagwise.distribution.representations.base import Representation, Study
from bagwise.kernels.runs import PointSets
from bagwise.predictors.base import is_array, require
from bagwise.runtime.devices import device_of

_LLOYD_STEPS = 6


def _nearest(points: Floats, centers: Floats) -> Ints:
    scores = points @ (-2 * centers.T)
    scores += (centers**2).sum(axis=1)
    return scores.argmin(axis=1)


def lloyd(points: Floats, centers: Floats, fewest: int = 1) -> Floats:
    """A few steps of k-means, which drop the centres that hold fewer points than the `fewest`."""
    for _ in range(_LLOYD_STEPS):
        members = _nearest(points, centers) == np.arange(len(centers))[:, None]
        members = members[members.sum(axis=1) >= fewest]
        centers = members @ points / members.sum(axis=1, keepdims=True, dtype=points.dtype)
    return centers


def _choose_centers(sets: PointSets, n_centers: int, seed: int) -> Floats:
    """The distinct points if they are few, as a compound's elements are; otherwise k-means centres."""
    keys = sets.points @ np.random.default_rng(seed).normal(size=sets.points.shape[1])
    _, first = np.unique(keys.round(9), return_index=True)
    if len(first) <= 4 * n_centers:
        return sets.points[first].astype(float)
    points = sets.draw(min(len(keys), 10_000, 2**20 // sets.points.shape[1] + 500), seed).astype(float)
    return lloyd(points, kmeans_plusplus(points, n_centers, random_state=seed % 2**32)[0])


@dataclass(frozen=True, eq=False)
class Codebook:
    centers: Floats

    def __post_init__(self) -> None:
        require(is_array(self.centers, np.floating, None, None), self, "centers")

    @property
    def n_components(self) -> int:
        return len(self.centers)

    def embed(self, sets: PointSets, n_jobs: int | None = None) -> Floats:
        tiles = in_blocks(sets.points, 2048 * device_of(sets.points).room ** 2)
        return sets.shares(np.hstack([_nearest(tile, self.centers) for tile in tiles]), len(self.centers))


def codebook(study: Study) -> Representation:
    return Representation(Codebook(_choose_centers(study.sets, 32 if study.width > 100 else 16, study.seed)))
