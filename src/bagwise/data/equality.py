"""Which rows are equal, exactly or up to the rounding that exporting a table brings."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from bagwise.data.arrays import Array, Bools, Floats, Ints
from bagwise.runtime.compiled import compiled

_N_DIRECTIONS, _N_PROBES, _N_TWINS = 4, 1000, 3
_ROWS_PER_SEARCH, _MOST_SLABS = 20_000, 16
# Rounding is by steps of at most this share of a column's spread; anything coarser is another measurement.
_COARSEST = 0.01
# A value has its last two digits zero, and so passes for a rounded one, by this chance.
_CHANCE = 0.01
# Where a missing value lies, in spreads from its column's centre: any place that values rarely take.
_MISSING = -7.31
_MIX = np.uint64(0x9E3779B97F4A7C15)
_ROWS_PER_BLOCK = 4096


@compiled
def _mix_rows(bits: Ints, hashes: Ints) -> None:
    for row in range(len(bits)):
        mixed = np.uint64(0)
        for cell in bits[row]:
            mixed ^= cell
            for _ in range(2):
                mixed = (mixed ^ (mixed >> np.uint64(32))) * _MIX
        hashes[row] = mixed


def row_hashes(values: Floats) -> Ints:
    """A 64-bit hash of each row, NaN included. Model files hold these, so the formula must not change."""
    hashes = np.zeros(len(values), np.uint64)
    for start in range(0, len(values), _ROWS_PER_BLOCK):
        # Adding zero turns -0.0 into 0.0.
        block = values[start : start + _ROWS_PER_BLOCK].astype(np.float64, order="C") + 0.0
        block[np.isnan(block)] = np.nan
        _mix_rows(block.view(np.uint64), hashes[start : start + _ROWS_PER_BLOCK])
    return hashes


def tie_codes(values: Floats) -> Ints:
    """Codes that rows share where they are exactly equal: from 0, in order of appearance."""
    return in_order(row_hashes(values))


def in_order(keys: Ints) -> Ints:
    """Codes from 0 in order of first appearance, so that no result hangs on a hash."""
    if np.diff(np.sort(keys)).all():  # Ten times as quick as finding their positions.
        return np.arange(len(keys))
    _, first, codes = np.unique(keys, return_index=True, return_inverse=True)
    return first.argsort().argsort()[codes]


def first_of(codes: Ints) -> Ints:
    """For each code from 0, the position of the first item that has it."""
    first = np.empty(codes.max() + 1, np.int64)
    first[codes[::-1]] = np.arange(len(codes))[::-1]
    return first


@dataclass(frozen=True, eq=False)
class Sketch:
    """A few random mixtures of the columns, in units of their spreads: near rows have near sketches.

    Whole numbers, and so the codes of categories, are exact. Their unit is 1.
    """

    center: Floats
    spread: Floats
    directions: Floats

    def __post_init__(self) -> None:
        if not self.center.shape == self.spread.shape == self.directions.shape[:1]:
            raise ValueError("A sketch needs a centre, a spread and a direction for each column.")

    @classmethod
    def fit(cls, values: Floats) -> Sketch:
        center, spread = np.zeros(values.shape[1]), np.ones(values.shape[1])
        for j, column in enumerate(values[:: 1 + len(values) // _N_PROBES].T):
            if len(levels := np.unique(column[~np.isnan(column)])):
                low, center[j], high = levels[[len(levels) // 10, len(levels) // 2, -1 - len(levels) // 10]]
                spread[j] = 1 if (levels == levels.round()).all() else high - low or abs(high)
        directions = np.random.default_rng(0).normal(size=(len(center), _N_DIRECTIONS))
        return cls(center, spread, directions / np.sqrt(max(1, directions.size)))

    def __call__(self, values: Floats) -> Floats:
        blocks = np.array_split(values, 1 + len(values) // _ROWS_PER_BLOCK)
        scaled = (((block - self.center) / self.spread).clip(-1e100, 1e100) for block in blocks)
        return np.vstack([np.where(np.isnan(block), _MISSING, block) @ self.directions for block in scaled])


def search_tree(sketches: Floats) -> KDTree:
    return KDTree(sketches, leafsize=32, balanced_tree=False, compact_nodes=False)


def _rounds_to(fine: Floats, coarse: Floats, spread: Floats) -> Bools:
    """Whether each value is the other, in single precision or with at least two decimals cut off."""

    def close(a: Floats, b: Floats) -> Bools:
        return np.abs(a - b) <= 1e-14 * np.abs(b)

    with np.errstate(all="ignore"):
        same = close(fine, coarse) | (fine.astype(np.float32) == coarse) | (np.isnan(fine) & np.isnan(coarse))
        fewest = np.ceil(-np.log10(_COARSEST * spread)).clip(min=0)
        for scale in 10 ** (fewest + np.arange(12)[:, None]):
            cut = close(np.rint(fine * scale) / scale, coarse)
            same |= cut & ~close(np.rint(fine * scale * 10) / (scale * 10), fine)
    return same


def _twins(values: Floats, spread: Floats, tree: KDTree, rows: Ints, exact: Ints | None) -> tuple[Ints, Ints]:
    """Pairs of one of `rows` and a row that it rounds to or from, which is far nearer than the others are."""
    distances, nearest = tree.query(tree.data[rows], _N_TWINS + 2)
    anchors, ranks = np.nonzero((3 * distances < distances[:, -1:]) & (nearest != rows[:, None]))
    first, second = rows[anchors], nearest[anchors, ranks]
    if exact is not None:
        first, second = first[exact[first] == exact[second]], second[exact[first] == exact[second]]
    for j in range(values.shape[1]):
        if len(differ := np.flatnonzero(values[first, j] != values[second, j])):
            a, b, kept = values[first[differ], j], values[second[differ], j], np.ones(len(first), bool)
            kept[differ] = _rounds_to(a, b, spread[[j]]) | _rounds_to(b, a, spread[[j]])
            first, second = first[kept], second[kept]
    return first, second


def _shows_rounding(values: Floats, spread: Floats, sketches: Floats, within: Ints | None) -> bool:
    """Whether more rows have a rounded twin than chance explains. Of many, some thin slabs are searched."""
    n_parts, heights = min(_MOST_SLABS, 1 + len(values) // _ROWS_PER_SEARCH), sketches[:, 0]
    slabs = np.floor((heights - heights[0]) * _MOST_SLABS / (heights.std() or 1)).astype(np.int64) % n_parts
    some = np.flatnonzero(slabs == np.bincount(slabs).argmax())
    probes = np.arange(0, len(some), 1 + len(some) // _N_PROBES)
    found = _twins(
        values[some], spread, search_tree(sketches[some]), probes, None if within is None else within[some]
    )
    by_chance = _CHANCE * len(probes)
    return bool(len(np.unique(found[0])) / 2 > by_chance + 3 * np.sqrt(by_chance))


def equal_rows(values: Array, within: Ints | None = None) -> Ints:
    """Codes that rows share where they are equal up to rounding: from 0, in order of appearance.

    Rounding counts only where more rows show it than chance explains. Rows must share a code of `within`.
    """
    values = np.asarray(values, np.float64)
    whole = values if within is None else np.column_stack([values, within])
    codes = tie_codes(whole)
    first, sketch = first_of(codes), Sketch.fit(whole)
    if len(first) < len(codes):
        values, whole, within = values[first], whole[first], None if within is None else within[first]
    if not _shows_rounding(values, sketch.spread, sketches := sketch(whole), within):
        return codes
    pairs = _twins(values, sketch.spread, search_tree(sketches), np.arange(len(first)), within)
    links = coo_array((np.ones(len(pairs[0]), bool), pairs), shape=(len(first), len(first)))
    return in_order(connected_components(links, directed=False)[1][codes])
