"""Learning which columns, in which proportions, make neighbours' labels most alike."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from bagwise.data.arrays import Array, Floats, Ints
from bagwise.multiobs.sampling.contrasts import Contrast, clear_excess, stencils, try_contrast
from bagwise.multiobs.sampling.neighbors import NeighborTree

_SCREENED_COLUMNS = 100
_SCREEN_WORK = 5_000_000
_SEARCH_POINTS = 16_000
_PROBES = 1500
_MAX_COLUMNS = 8
_MAX_TRIALS = 40


def most_neighbors(n: int, groups: Ints | None) -> int:
    """How many neighbours outside its group every one of n points has."""
    return n - (1 if groups is None else int(np.bincount(groups).max()))


def scaled(points: Floats, scales: Floats) -> Floats:
    """The columns that count, in their proportions."""
    return points[:, scales > 0] * scales[scales > 0]


class _Grids:
    """The variance of the values within the cells of a grid on a few columns, about three points a cell."""

    def __init__(self, points: Floats, values: Floats) -> None:
        self._values = np.ascontiguousarray((values - values.mean(axis=0)).T)
        self.total = float((self._values**2).sum())
        self._ranks, self._n_levels, self._n = np.empty(points.T.shape), [], len(points)
        for ranks, column in zip(self._ranks, points.T, strict=True):
            levels, level = np.unique(column, return_inverse=True)
            ranks[:] = (level + 0.5) / len(levels)
            self._n_levels.append(len(levels))
        self._bins: dict[tuple[int, int], Ints] = {}

    def _cells(self, columns: tuple[int, ...]) -> Ints:
        """A column with few values leaves its share of the cells to the others."""
        cells: Array = np.zeros(1, np.int64)
        n_cells = self._n / 3
        for k, column in enumerate(sorted(columns, key=self._n_levels.__getitem__)):
            side = min(self._n_levels[column], max(2, round(n_cells ** (1 / (len(columns) - k)))))
            if (column, side) not in self._bins:
                self._bins[column, side] = (self._ranks[column] * side).astype(np.int32)
            cells, n_cells = cells * side + self._bins[column, side], n_cells / side
        return cells

    def share_left(self, columns: tuple[int, ...]) -> float:
        n, cells = self._n, self._cells(columns)
        counts = np.bincount(cells)
        between = sum(
            np.bincount(cells, values) ** 2 @ (1 / np.maximum(counts, 1)) for values in self._values
        )
        freedom = n - np.count_nonzero(counts)
        return float((1 - between / self.total) * (n - 1) / freedom) if freedom and self.total else 1.0


def screen_columns(points: Floats, values: Floats) -> list[tuple[float, tuple[int, ...]]]:
    """The best column, pair and triple, each after the share of the values' variance that it leaves.

    Pairs are tried whole, because a mean can be rough in two columns and show nothing in either alone.
    """
    d = points.shape[1]
    n_subsets = min(d, _SCREENED_COLUMNS) ** 2 * values.shape[1]
    step = 1 + len(points) // int(np.clip(_SCREEN_WORK // n_subsets, 8192, 65536))
    grids = _Grids(points[::step], values[::step])
    singles = sorted((grids.share_left((column,)), (column,)) for column in range(d))
    columns = sorted(column for _, (column,) in singles[:_SCREENED_COLUMNS])
    pairs = sorted((grids.share_left(pair), pair) for pair in combinations(columns, 2))
    extended = {tuple(sorted({*pair, c})) for _, pair in pairs[:3] for c in columns if c not in pair}
    triples = combinations(columns, 3) if d <= 12 and values.shape[1] < 3 else extended
    return singles[:1] + pairs[:1] + sorted((grids.share_left(triple), triple) for triple in triples)[:1]


@dataclass(frozen=True, eq=False)
class _Attempt:
    scales: Floats
    squares: Floats
    nearest: Ints


class _Search:
    """Tries proportions on a sample of the points, by the least average of a few contrasts."""

    def __init__(
        self, points: Floats, values: Floats, sizes: Floats, groups: Ints | None, rng: np.random.Generator
    ):
        kept = rng.permutation(len(points))[:_SEARCH_POINTS]
        self.points, self.values, self.sizes = points[kept], values[kept], sizes[kept]
        self.groups = None if groups is None or not np.ptp(groups[kept]) else groups[kept]
        self.probes, self.n_trials = np.arange(min(len(kept), _PROBES)), 0

    def attempt(self, scales: Floats) -> _Attempt:
        self.n_trials += 1
        tree = NeighborTree(scaled(self.points, scales))
        options = stencils(tree.points.shape[1], most_neighbors(len(self.points), self.groups), few=True)
        k = max(option.n_neighbors for option in options)
        nearest = tree.neighbors(self.probes, k, self.groups, quick=True)[1]
        contrasts = [Contrast.around(tree, self.probes, nearest, option) for option in options]
        squares = [try_contrast(contrast, self.values, self.sizes).squares for contrast in contrasts]
        return _Attempt(scales, min(squares, key=np.mean), nearest[:, :4])

    def _suspects(self, best: _Attempt) -> Ints:
        """Unused columns in which neighbours that differ more have labels that differ more."""
        gaps = np.abs(self.values[self.probes, None] - self.values[best.nearest]).sum(axis=2).ravel()
        offsets = np.abs(self.points[self.probes, None] - self.points[best.nearest]).reshape(len(gaps), -1)
        evidence = (
            (gaps - gaps.mean()) @ offsets / (offsets.std(axis=0) * gaps.std() * len(gaps) ** 0.5 + 1e-300)
        )
        ranked = np.argsort(-evidence)
        return ranked[(best.scales[ranked] == 0) & (evidence[ranked] > 3)]

    def moves(self, best: _Attempt) -> Iterator[Floats]:
        used, units = np.flatnonzero(best.scales), np.eye(1, len(best.scales))[0]
        suspects = self._suspects(best)[: _MAX_COLUMNS - len(used)]
        additions = [suspects[[i]] for i in range(min(2, len(suspects)))] + [suspects] * (len(suspects) > 1)
        for columns in additions:
            for scale in (1.0, 0.25):
                yield best.scales + scale * best.scales.max() * sum(np.roll(units, c) for c in columns)
        for column in used[: 0 if len(used) == 1 else None]:
            for factor in (0.0, 0.35):
                yield best.scales * (1 + (factor - 1) * np.roll(units, column))


def learn_scales(
    points: Floats, values: Floats, sizes: Floats, groups: Ints | None, rng: np.random.Generator
) -> list[Floats]:
    """Promising proportions of the columns for the distance, best first; zero leaves a column out."""
    d, screened = points.shape[1], screen_columns(points, values)
    starts = [np.isin(np.arange(d), columns).astype(float) for _, columns in sorted(screened)]
    search = _Search(points, values, sizes, groups, rng)
    best = min(
        map(search.attempt, starts + [np.ones(d)] * (3 < d <= _MAX_COLUMNS)), key=lambda a: a.squares.mean()
    )
    plain = ((search.values - search.values.mean(axis=0))[search.probes] ** 2).sum(axis=1) * search.sizes[
        search.probes
    ]
    promising = clear_excess(plain, best.squares) > 0 or min(screened)[0] < 0.92
    if not promising and len(points) > _SEARCH_POINTS:
        return [np.ones(d) if d <= 3 else starts[0]]
    while promising and search.n_trials < _MAX_TRIALS:
        rival = min(map(search.attempt, search.moves(best)), key=lambda a: a.squares.mean(), default=best)
        promising = clear_excess(best.squares, rival.squares, 1.5) > 0
        best = rival if promising else best
    # The search saw a sample, in which finer detail is lost.
    others = starts[:1] + [np.ones(d)] * (d <= 3 and len(points) > _SEARCH_POINTS)
    return list({tuple(scales): scales for scales in [best.scales / best.scales.max(), *others]}.values())
