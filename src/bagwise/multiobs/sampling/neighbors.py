"""Nearest neighbours and maximum matchings on a k-d tree, in time near n log n."""

from functools import cached_property

import numpy as np

from bagwise.data.arrays import Bools, Floats, Ints
from bagwise.multiobs.sampling import loops
from bagwise.runtime.threads import thread_map

_LEAF_SIZE = 32
_QUERIES_PER_TASK = 8192
# An exact search visits most of the tree once there are many columns. Past `_EXACT_COLUMNS`, the searches
# of one call share `_EXACT_WORK` coordinate differences, and each may still visit `_MIN_LEAVES` leaves.
_EXACT_COLUMNS = 6
_EXACT_WORK = 10**9
_MIN_LEAVES = 24


def _scratch(k: int) -> loops.Scratch:
    return np.empty(k), np.empty(k, np.int64), np.empty(66), np.empty(66, np.int64), np.zeros(_LEAF_SIZE)


def _limit(radius: float) -> float:
    """The squared distance below which points are at most `radius` apart, allowing for rounding."""
    return float(radius) ** 2 * (1 + 1e-15) + 1e-300


def _split(points: Floats, leaf_size: int, rng: np.random.Generator | None) -> tuple[Ints, Ints]:
    n_leaves = 2 ** int(np.ceil(np.log2(max(1, len(points) / leaf_size))))
    order = np.arange(len(points)) if rng is None else rng.permutation(len(points))
    spans = np.zeros((2 * n_leaves - 1, 3), np.int64)
    spans[0, 1] = len(points)
    loops.split_nodes(points, order, spans, np.empty(len(points)))
    return order, spans


def spatial_order(points: Floats) -> Ints:
    """An order in which points that are close are close in space."""
    return _split(np.require(points, np.float64, ["C", "W"]), _LEAF_SIZE, None)[0]


class NeighborTree:
    """A balanced k-d tree; `order` lists the points so that those close in it are close in space.

    Pass `rng` unless the points are shuffled already: their order, which may follow the label, breaks ties.
    """

    def __init__(self, points: Floats, rng: np.random.Generator | None = None) -> None:
        self.points = np.require(points, np.float64, ["C", "W"])
        self.order, self._spans = _split(self.points, _LEAF_SIZE, rng)
        ordered = self.points.take(self.order, axis=0)
        self._tree = (np.ascontiguousarray(ordered.T), self._spans, np.stack(self._extremes(ordered), axis=1))

    @cached_property
    def positions(self) -> Ints:
        """Where each point stands in `order`."""
        positions = np.empty_like(self.order)
        positions[self.order] = np.arange(len(positions))
        return positions

    def _extremes(self, values: Floats | Ints) -> list[Floats]:
        """The least and the greatest of the sorted `values` in each node."""
        extremes = []
        for reduce in (np.minimum, np.maximum):
            levels = [reduce.reduceat(values, self._spans[len(self._spans) // 2 :, 0], axis=0)]
            while len(levels[0]) > 1:
                levels.insert(0, reduce(levels[0][::2], levels[0][1::2]))
            extremes.append(np.concatenate(levels))
        return extremes

    def _budget(self, n_queries: int) -> int:
        width = self.points.shape[1]
        if width <= _EXACT_COLUMNS:
            return len(self._spans)
        return max(_MIN_LEAVES, _EXACT_WORK // (max(1, n_queries) * width * _LEAF_SIZE))

    def _open_marks(self) -> loops.Marks:
        return np.full(len(self.points), loops.OPEN), np.full(len(self._spans), loops.OPEN)

    def _outside_queries(self, queries: Floats) -> tuple[Floats, Ints, Ints]:
        homes = np.arange(len(queries)) * len(self.points) // len(queries)
        return np.require(queries, np.float64, ["C", "W"]), np.full(len(queries), loops.USED), homes

    def _find(
        self,
        marks: loops.Marks,
        queries: tuple[Floats, Ints, Ints],
        k: int,
        radius: float,
        budget: int,
        n_jobs: int | None,
    ) -> tuple[Floats, Ints]:
        n_queries, limit = len(queries[0]), _limit(radius)
        distances, found = np.full((n_queries, k), np.inf), np.full((n_queries, k), -1)

        def search(start: int) -> None:
            part = slice(start, start + _QUERIES_PER_TASK)
            some = tuple(array[part] for array in queries)
            loops.find_nearest(
                self._tree, marks, some, limit, budget, _scratch(k), distances[part], found[part]
            )

        thread_map(search, range(0, n_queries, _QUERIES_PER_TASK), n_jobs)
        return np.sqrt(distances, out=distances), np.append(self.order, -1)[found]

    def nearest(self, queries: Floats, n_jobs: int | None = 1) -> tuple[Floats, Ints]:
        """The distance to, and the number of, the point nearest to each query."""
        budget = self._budget(len(queries))
        distances, found = self._find(
            self._open_marks(), self._outside_queries(queries), 1, np.inf, budget, n_jobs
        )
        return distances[:, 0], found[:, 0]

    def neighbors(
        self,
        rows: Ints,
        k: int,
        groups: Ints | None = None,
        *,
        radius: float = np.inf,
        quick: bool = False,
        n_jobs: int | None = 1,
    ) -> tuple[Floats, Ints]:
        """Distances to, and numbers of, the k other points nearest to each of `rows`, outside its group.

        Both have shape (len(rows), k), nearest first; infinity and -1 stand for neighbours that do not exist.
        A `quick` search keeps to the smallest budget.
        """
        point_marks = self.order if groups is None else groups.astype(np.int64)[self.order]
        low, high = self._extremes(point_marks)
        marks = (point_marks, np.where(low == high, low, loops.MIXED))
        homes = self.positions[rows]
        queries = (self.points.take(rows, axis=0), point_marks[homes], homes)
        return self._find(
            marks, queries, k, radius, _MIN_LEAVES if quick else self._budget(len(rows)), n_jobs
        )

    def match(self, anchors: Floats, radius: float) -> tuple[Ints, Bools]:
        """A point of its own for each anchor, with as many as possible within `radius`; and which those are.

        The others take a near point among those left. Searches are fastest with anchors in spatial order.
        """
        queries, limit, budget = self._outside_queries(anchors), _limit(radius), self._budget(len(anchors))
        matches, taken = np.full(len(anchors), -1), self._open_marks()
        loops.match_greedily(self._tree, taken, queries, limit, budget, _scratch(1), matches)
        work = np.full((3, len(self.points)), -1)
        work[0, matches[matches >= 0]] = np.flatnonzero(matches >= 0)
        seen = self._open_marks()
        loops.augment_matching(self._tree, taken, seen, queries, limit, budget, _scratch(1), matches, work)
        within = matches >= 0
        loops.match_greedily(self._tree, taken, queries, np.inf, _MIN_LEAVES, _scratch(1), matches)
        return self.order[matches], within
