"""A bounded sample of rows that keeps neighbours and replicates together.

Taking one row in 200 would leave almost no replicates, and put each row's nearest neighbour far away. So
space is cut into small cells, and whole cells are taken, in a pseudo-random order.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import polars as pl

from bagwise.data.arrays import Array, Floats, Ints
from bagwise.data.sampling import scramble
from bagwise.data.segments import offsets_of, ranges
from bagwise.data.splits import Folds, make_folds
from bagwise.data.table import as_table
from bagwise.distribution.representations.points import size_cap
from bagwise.io.scan.partitions import type_family
from bagwise.multiobs.design.points import MANY_POINTS

# A row shares its cell with about this many others that are not its replicates.
CELL_ROWS = 32
# Of a crowded cell, this many rows stay, or more where there are few cells.
_FEWEST_KEPT = 256
# A cell is known to be crowded once the pilot has this many of its rows.
_CROWDED = 4
_FEWEST_FOR_FOLDS = 30
ROW, CELL, TURN, DRAW = "\0row", "\0cell", "\0turn", "\0draw"


def row_draws(rows: Array, seed: int) -> Array:
    """A pseudo-random number for each row number or cell."""
    return scramble(scramble(rows.astype(np.uint64)) + scramble(np.array([seed % 2**64], np.uint64) + 1))


def _hash(column: pl.Series) -> Array:
    """Equal for equal values, whichever type a partition holds them in."""
    lost = np.zeros(len(column), np.uint64)
    if column.dtype.is_integer():  # What a float would round away tells large ids apart.
        rounding = column.cast(pl.Int128) - column.cast(pl.Float64).cast(pl.Int128)
        lost = rounding.cast(pl.Int64, strict=False).fill_null(0).to_numpy().view(np.uint64)
    if type_family(column.dtype) == "numbers":
        column = column.cast(pl.Float64).fill_nan(None) + 0.0
    elif column.dtype.is_temporal() and column.dtype != pl.Time:
        return _hash(pl.Series(as_table(column.to_frame()).values[:, 0]))
    elif type_family(column.dtype) == "text":
        column = column.cast(pl.String)
    return np.where(column.is_null().to_numpy(), np.uint64(0), column.hash().to_numpy() + scramble(lost))


@dataclass(frozen=True)
class Grid:
    """Cells that share the values of the columns `exact`, and lie between two `edges` of the others."""

    exact: tuple[str, ...]
    measured: tuple[str, ...]
    edges: dict[str, Floats]  # by column of the table that the `measured` columns give

    def cells(self, frame: pl.DataFrame) -> Array:
        cells = np.zeros(frame.height, np.uint64)
        for name in self.exact:
            cells = scramble(cells + _hash(frame[name]) + np.uint64(1))
        if self.edges:
            table = as_table(frame[list(self.measured)])
            values = dict(zip(table.names, table.values.T, strict=True))
            missing = np.full(frame.height, np.nan)
            for name, edges in self.edges.items():
                cells = _refined(cells, values.get(name, missing), edges)
        return cells


def _refined(cells: Array, values: Floats, edges: Floats) -> Array:
    """The cells cut at these edges. A value on an edge is a common one, and gets a bin of its own."""
    above = np.searchsorted(edges, values)
    bins = np.where(np.isnan(values), 0, 1 + 2 * above + (np.append(edges, np.nan)[above] == values))
    return scramble(cells + bins.astype(np.uint64))


def _pairs(cells: Array) -> int:
    counts = np.unique(cells, return_counts=True)[1]
    return int(counts @ (counts - 1))


def plan_grid(pilot: pl.DataFrame, features: Sequence[str], n_rows: int) -> Grid:
    """Halve the columns in turn, at their quantiles, until the cells of all `n_rows` rows are small.

    How often two rows of the `pilot` share a cell tells the cells' size, whatever the columns' dependence.
    """
    exact = tuple(name for name in features if type_family(pilot[name].dtype) in ("text", "Binary", "Null"))
    measured = tuple(name for name in features if name not in exact)
    if not measured:
        return Grid(exact, (), {})
    table, cells = as_table(pilot[list(measured)]), Grid(exact, (), {}).cells(pilot)
    allowed = _pairs(Grid(tuple(features), (), {}).cells(pilot)) + CELL_ROWS * pilot.height**2 / n_rows
    edges: dict[str, Floats] = {}
    for halvings, j in product(range(1, n_rows.bit_length()), range(len(table.columns))):
        if _pairs(cells) <= allowed:
            break
        values = table.values[:, j].astype(float)
        if len(known := np.sort(values[~np.isnan(values)])):
            cuts = edges[table.columns[j].name] = _quantiles(known, 2**halvings)
            cells = _refined(cells, values, cuts)
    return Grid(exact, measured, edges)


def _quantiles(ordered: Floats, n_bins: int) -> Floats:
    places = np.arange(1, n_bins) / n_bins * (len(ordered) - 1)
    return np.unique(np.interp(places, np.arange(len(ordered)), ordered))


@dataclass(frozen=True)
class CellSampler:
    """Keeps the `n_rows` rows whose cells have the first turns. Results for parts of a table merge exactly.

    A crowded cell keeps only `most` rows, and comes earlier in proportion, so that all rows have about the
    same chance.
    """

    grid: Grid
    n_rows: int
    most: int
    crowded: Array  # sorted cells
    haste: Floats
    seed: int

    @classmethod
    def plan(cls, pilot: pl.DataFrame, grid: Grid, n_total: int, n_rows: int, seed: int) -> CellSampler:
        cells, counts = np.unique(grid.cells(pilot), return_counts=True)
        most = max(min(_FEWEST_KEPT, n_rows // 20 + 1), size_cap(counts * n_total // pilot.height, n_rows))
        crowded = counts >= _CROWDED
        haste = np.maximum(1, counts[crowded] * n_total / pilot.height / most)
        return cls(grid, n_rows, most, cells[crowded], haste, seed)

    def of_rows(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The sample of a frame whose rows are numbered in its column ROW."""
        cells = self.grid.cells(frame)
        turns = row_draws(cells, self.seed).astype(float)
        if len(self.crowded):
            places = np.searchsorted(self.crowded, cells).clip(max=len(self.crowded) - 1)
            turns /= np.where(self.crowded[places] == cells, self.haste[places], 1)
        added = {CELL: cells, TURN: turns, DRAW: row_draws(frame[ROW].to_numpy(), self.seed + 1)}
        return self.merge([frame.with_columns(pl.Series(name, values) for name, values in added.items())])

    def merge(self, frames: list[pl.DataFrame]) -> pl.DataFrame:
        frame = stacked(frames)
        turns = frame[TURN].to_numpy()
        order = np.argsort(turns)
        sizes = np.diff(np.flatnonzero(np.diff(turns[order], prepend=-1, append=np.inf)))
        kept = np.diff(offsets_of(np.minimum(sizes, self.most)).clip(max=self.n_rows))
        starts, cut = offsets_of(sizes)[:-1], (kept > 0) & (kept < sizes)
        # Of a cell that is cut short, the rows with the first draws stay.
        places = ranges(starts[cut], sizes[cut])
        rows = order[places]
        order[places] = rows[np.lexsort((frame[DRAW].to_numpy()[rows], turns[rows]))]
        return frame[np.sort(order[ranges(starts, kept)])]


def neighborhood_folds(cells: Ints, n_folds: int | None, seed: int) -> Folds | int | None:
    """A `cv` for a sample in these neighbourhoods. Where they are few, they are replicates, and need none."""
    if len(np.unique(cells)) < _FEWEST_FOR_FOLDS:
        return n_folds
    default = 3 if len(cells) > MANY_POINTS else 5
    return make_folds(len(cells), groups=cells, cv=n_folds, n_folds=default, random_state=seed)


def stacked(frames: list[pl.DataFrame]) -> pl.DataFrame:
    """Frames under each other. A part without rows may have made-up types."""
    if not frames:
        raise ValueError("There are no rows.")
    return pl.concat([frame for frame in frames if frame.height] or frames[:1], how="vertical_relaxed")
