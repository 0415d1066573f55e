"""Choosing a bag's points by their values alone, so that neither their order nor their place matters.

Points are put in the order of a hash of their values and taken at even steps of weight. Equal points stand
together in that order, so each value keeps its share of the sample.
"""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from bagwise.data.arrays import Array, Floats, Ints
from bagwise.data.loops import contiguous
from bagwise.data.segments import offsets_of, ranges
from bagwise.data.table import Column
from bagwise.runtime.compiled import compiled
from bagwise.runtime.threads import thread_map

KEY_BITS = 48
# Bags are sorted together, about this many points at a time, with their number in the keys' free bits.
_RUN_POINTS = 2**13
# Even high-entropy alloys have about five main elements, and a sample so small can hardly be thinned.
_TOO_MANY_COMPONENTS = 6
_SHIFT, _FIRST, _SECOND = np.uint64(32), np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93)


def scramble(bits: Array) -> Array:
    """A one-to-one hash of unsigned 64-bit integers."""
    bits = (bits ^ (bits >> _SHIFT)) * _FIRST
    bits = (bits ^ (bits >> _SHIFT)) * _SECOND
    return bits ^ (bits >> _SHIFT)


_scramble = compiled(scramble)


@compiled
def _hash_rows(
    points: Floats, positions: Ints, starts: Ints, names: Floats, salts: Array, keys: Array
) -> None:
    for i in range(points.shape[0]):
        key = np.uint64(0)
        for j in range(positions.shape[0]):
            x = np.float64(points[i, positions[j]]) + 0.0
            if x != x:
                x = np.float64(np.inf)
            elif starts[j] >= 0:
                x = names[starts[j] + int(x)]
            key += _scramble(np.float64(x).view(np.uint64) ^ salts[j])
        keys[i] = key >> np.uint64(64 - KEY_BITS)


@dataclass(frozen=True)
class PointHash:
    """A hash of the columns at `positions`. Codes change from table to table, so a category's name counts."""

    positions: Ints
    starts: Ints  # of each column's entries in `names`; -1 for a number
    names: Floats
    salts: Array

    @classmethod
    def of(cls, columns: tuple[Column, ...], wanted: Iterable[str] | None, seed: int) -> PointHash:
        """The hash of the columns `wanted`, in that order; of all, if it names none of them."""
        place = {column.name: j for j, column in enumerate(columns)}
        positions = [place[name] for name in wanted or () if name in place] or list(range(len(columns)))
        counts = np.array([len(columns[j].categories) for j in positions], np.int64)
        names = [zlib.crc32(name.encode()) for j in positions for name in columns[j].categories]
        salts = scramble(
            np.arange(len(counts), dtype=np.uint64) + scramble(np.array([seed % 2**64], "u8") + 1)
        )
        starts = np.where(counts > 0, offsets_of(counts)[:-1], -1)
        return cls(np.array(positions, np.int64), starts, np.array(names, float), salts)

    def __call__(self, points: Floats) -> Ints:
        keys = np.empty(len(points), np.uint64)
        _hash_rows(contiguous(points), self.positions, self.starts, self.names, self.salts, keys)
        return keys.view(np.int64)


def are_sampled(setting: bool | str, sizes: Ints, effective_sizes: Floats) -> bool:
    """Whether bags are samples, and not exact mixtures.

    Samples taken for mixtures get intervals that are too narrow, and the reverse costs next to nothing. So
    "auto" finds a mixture only in bags with unequal weights on very few points.
    """
    if setting not in (True, False, "auto"):
        raise ValueError(f"sampled must be True, False or 'auto', not {setting!r}.")
    if setting != "auto":
        return bool(setting)
    return bool(np.allclose(effective_sizes, sizes) or np.median(effective_sizes) >= _TOO_MANY_COMPONENTS)


def as_masses(weights: Floats) -> Ints:
    """Normalised weights as whole numbers, whose sums do not depend on the order of adding."""
    return np.rint(weights * 2.0**KEY_BITS).astype(np.int64)


def steps_through(totals: Ints, n: int) -> Ints:
    """For each total, n even steps from 0 up to it. The first point to pass a step is chosen."""
    return ((np.arange(n) + 0.5) / n * totals[:, None]).astype(np.int64)


def representatives(
    points: Floats, starts: Ints, sizes: Ints, weights: Floats | None, hashed: PointHash, n: int
) -> Ints:
    """The rows of n points from each of these bags, in rising order: shape (n_bags, n)."""
    chosen = np.empty((len(sizes), n), np.int64)
    cuts = np.flatnonzero(np.diff(offsets_of(sizes)[:-1] // _RUN_POINTS, prepend=-1, append=-1))

    def choose(run: slice) -> None:
        rows, offsets = ranges(starts[run], sizes[run]), offsets_of(sizes[run])
        adjacent = rows[-1] - rows[0] == len(rows) - 1
        keys = hashed(points[rows[0] : rows[-1] + 1] if adjacent else points.take(rows, axis=0))
        keys |= np.repeat(np.arange(len(offsets) - 1) << KEY_BITS, sizes[run])
        rows = rows[np.argsort(keys)]
        if weights is None:
            picks = offsets[:-1, None] + steps_through(sizes[run], n)
        else:
            passed = offsets_of(as_masses(weights[rows]))
            steps = passed[offsets[:-1], None] + steps_through(np.diff(passed[offsets]), n)
            picks = np.searchsorted(passed[1:], steps, side="right")
        chosen[run] = np.sort(rows[picks], axis=1)

    thread_map(choose, map(slice, cuts[:-1], cuts[1:], strict=True), None)
    return chosen
