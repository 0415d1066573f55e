"""Bags in memory: flat points plus offsets."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from bagwise.data.arrays import Array, Bools, Floats, Ints
from bagwise.data.gathering import gather_bags, gather_rows, gather_weights
from bagwise.data.keys import as_keys
from bagwise.data.labels import Lineage, check_length, check_order, item_name
from bagwise.data.padding import empty_rows, without
from bagwise.data.sampling import PointHash, are_sampled, representatives
from bagwise.data.segments import in_blocks, merge_runs, offsets_of, ranges, split_evenly
from bagwise.data.table import Table, as_table, since
from bagwise.runtime.threads import thread_map

# A piece that is summarised at once has at most this many values, points and bags.
_PIECE_CELLS, _PIECE_POINTS, _PIECE_BAGS = 2**21, 2**16, 2**12


def _padding(table: Table) -> Bools:
    """A table has no need to pad, so NaN in its only column is a point whose value is missing."""
    return empty_rows(table.values) if len(table.columns) > 1 else np.zeros(len(table), bool)


def all_finite(values: Floats) -> bool:
    """By the extremes, which need no second array."""
    if values.size > _PIECE_CELLS and len(values) > 1:
        return all(thread_map(all_finite, in_blocks(values, max(1, _PIECE_CELLS // values.shape[1])), None))
    return math.isfinite(values.min(initial=0)) and math.isfinite(values.max(initial=0))


class Bags:
    """A collection of bags, each a set of points with the same columns.

    Parameters
    ----------
    points : list of arrays or frames of shape (n_i, d), or an array of shape (n_bags, n, d)
        Frames may hold text, categories, dates and missing values. A row that is all NaN or masked is padding
        and no point, unless a frame has only one column. A bag of nothing but NaN is one point without
        values.
    weights : list of arrays of shape (n_i,), optional
        A weight for each row given; a masked one marks padding. They are normalised within each bag.
    ids : array of shape (n_bags,), optional
        Names for the bags; their positions by default.
    groups : array of shape (n_bags,), optional
        Bags of one group depend on each other and are never split between training and validation.
    sampled : bool or "auto"
        False says that bags are exact mixtures and not samples. "auto" takes them as exact only if their
        weights are unequal and the median bag amounts to fewer than six points, as a compound's elements do.
    covariates : array or frame with a row per bag, optional
        Features of each bag as a whole.

    Attributes
    ----------
    points : array of shape (n_points, d)
        All the points, bag after bag. A category is held as its code and a date in seconds; see `columns`.
    offsets : array of shape (n_bags + 1,)
        Bag i is `points[offsets[i]:offsets[i + 1]]`, which `bags[i]` returns.
    weights : array of shape (n_points,) or None
    rows : array of shape (n_points,) or None
        The row that each point came from, for bags made from rows. For a list or an array that had padding,
        rows are counted through all the bags as given.
    coordinates : array of shape (n_points, 2) or None
        Where the points lie, if their files said so. They are no features.

    Examples
    --------
    >>> bags = Bags([[[0.0], [1.0]], [[5.0]]], ids=["a", "b"])
    >>> bags.sizes.tolist(), bags[[1]].ids.tolist()
    ([2, 1], ['b'])
    """

    coordinates: Floats | None = None

    def __init__(
        self,
        points: Any,
        weights: Any = None,
        ids: Any = None,
        groups: Any = None,
        sampled: bool | str = "auto",
        covariates: Any = None,
    ) -> None:
        keys = None if ids is None else as_keys(ids)
        table, sizes = gather_bags(points, keys)
        flat, masked = (None, None) if weights is None else gather_weights(weights, sizes, keys)
        finite, padding = all_finite(table.values), masked
        if not finite:
            padding = _padding(table) if table.named else empty_rows(table.values)
            padding |= False if masked is None else masked
        self._fill(table, sizes, flat, keys, None if ids is None else (), sampled, padding, None, finite)
        self.attach(groups=groups, covariates=covariates)

    @classmethod
    def from_rows(cls, X: Any, by: Any, weights: Any = None, *, sampled: bool | str = "auto") -> Self:
        """Bags from a row per point, sorted by id. Of several columns, a row without any value is no point.

        Parameters
        ----------
        X : array or frame
        by : column name, list of names, or array with an id per row
            An id of several columns is a tuple. Named columns are not features.
        weights : column name or array, optional
        sampled : bool or "auto"

        Examples
        --------
        >>> Bags.from_rows([[1.0], [2.0], [3.0]], by=["b", "a", "b"]).sizes.tolist()
        [1, 2]
        """
        table, sizes, flat, ids, id_names, rows = gather_rows(X, by, weights)
        return cls.from_table(table, sizes, flat, ids=ids, id_names=id_names, sampled=sampled, rows=rows)

    @classmethod
    def from_table(
        cls,
        table: Table,
        sizes: Ints,
        weights: Floats | None = None,
        *,
        ids: Array | None = None,
        id_names: tuple[str, ...] | None = None,
        sampled: bool | str = "auto",
        rows: Ints | None = None,
    ) -> Self:
        """Bags from points that already stand bag after bag, without copying them.

        With `rows`, they are those rows of a table as it was given, and its padding is left out.
        """
        bags = cls.__new__(cls)
        bags._fill(
            table, sizes, weights, ids, id_names, sampled, None if rows is None else _padding(table), rows
        )
        return bags

    def _fill(
        self,
        table: Table,
        sizes: Ints,
        weights: Floats | None,
        ids: Array | None,
        id_names: tuple[str, ...] | None,
        sampled: bool | str,
        padding: Bools | None,
        rows: Ints | None,
        finite: bool = False,
    ) -> None:
        self.points, self.columns, self.named = table.values, table.columns, table.named
        if padding is not None and padding.any():
            kept, sizes = without(padding, sizes)
            self.points, rows = self.points[kept], kept if rows is None else rows[kept]
            weights = None if weights is None else np.where(padding, 1.0, weights)[kept]
        self.offsets = offsets_of(sizes)
        self.ids = np.arange(len(sizes)) if ids is None else ids
        self.id_names, self.lineage = id_names, Lineage(self.ids)
        self.groups: Array | None = None
        self.covariates: Table | None = None
        self.rows = rows
        # Where these are samples or pieces, the whole bags' `latest_dates`.
        self.whole_latest: Floats | None = None
        if not (finite or all_finite(self.points)) and np.isinf(self.points).any():
            point, column = np.argwhere(np.isinf(self.points))[0]
            raise ValueError(
                f"Column {table.names[column]!r} of {self.owner_of(point)} has an infinite value. "
                "Correct it, or use NaN for a missing value."
            )
        self.weights = None if weights is None else self._normalised(weights)
        self.mean_weights = None if weights is None else np.add.reduceat(weights, self.offsets[:-1]) / sizes
        self.sampled = are_sampled(sampled, sizes, self.effective_sizes)

    def _normalised(self, weights: Floats) -> Floats:
        if (bad := ~(np.isfinite(weights) & (weights >= 0))).any():
            raise ValueError(
                f"A point of {self.owner_of(bad.argmax())} has the weight {weights[bad][0]}. "
                "Weights must be finite, and negative ones have no meaning: correct it."
            )
        totals = np.add.reduceat(weights, self.offsets[:-1])
        if not totals.all():
            culprit = item_name(int(totals.argmin()), self.ids)
            raise ValueError(f"Every weight in {culprit} is zero. Give a point some weight, or drop the bag.")
        return weights / np.repeat(totals, self.sizes)

    def attach(self, *, groups: Any = None, covariates: Any = None) -> None:
        """Set the groups or the covariates, each with an entry per bag."""
        for what, values in {"groups": groups, "covariates": covariates}.items():
            if values is not None and self.id_names is not None:
                check_order(values, self.ids, self.id_names, what, self.lineage)
        if groups is not None:
            self.groups = as_keys(groups)
            check_length(self.groups, len(self), "groups", self.ids)
        if covariates is not None:
            table = as_table(covariates)
            check_length(table.values, len(self), "covariates", self.ids)
            if not table.named:
                renamed = (
                    replace(column, name=f"covariate_{j}", alias=column.alias and f"covariate {column.alias}")
                    for j, column in enumerate(table.columns)
                )
                table = replace(table, columns=tuple(renamed))
            if shared := set(table.names) & {column.name for column in self.columns}:
                raise ValueError(f"{min(shared)!r} names both a point column and a covariate: rename one.")
            self.covariates = table

    def owner_of(self, point: Any) -> str:
        """The bag that holds a point, in words."""
        return item_name(int(np.searchsorted(self.offsets, point, side="right")) - 1, self.ids)

    @property
    def shape(self) -> tuple[int]:
        return (len(self),)

    @property
    def sizes(self) -> Ints:
        return np.diff(self.offsets)

    @property
    def effective_sizes(self) -> Floats:
        if self.weights is None:
            return self.sizes.astype(float)
        return 1 / np.add.reduceat(self.weights**2, self.offsets[:-1])

    @property
    def masses(self) -> Floats:
        """The sum of each bag's weights as they were given; without any, its size."""
        return self.sizes * (1.0 if self.mean_weights is None else self.mean_weights)

    @property
    def width(self) -> int:
        return len(self.columns) + (0 if self.covariates is None else len(self.covariates.columns))

    def point_weights(self) -> Floats:
        """Each point's weight, which is 1 / size in a bag without weights."""
        return np.repeat(1 / self.sizes, self.sizes) if self.weights is None else self.weights

    @property
    def date_columns(self) -> list[int]:
        return [j for j, column in enumerate(self.columns) if column.kind == "date"]

    def latest_dates(self) -> Floats:
        """Each bag's latest date in each of the `date_columns`. A sample has those of the whole bag."""
        if self.whole_latest is not None:
            return self.whole_latest
        dates = self.points[:, self.date_columns]
        if self.weights is not None:
            dates[self.weights == 0] = np.nan
        return (
            np.fmax.reduceat(dates, self.offsets[:-1])
            if dates.size
            else np.empty((len(self), dates.shape[1]))
        )

    def table(self) -> Table:
        """A row per point, with its bag's covariates as further columns."""
        dated = zip(self.date_columns, self.latest_dates().T, strict=True)
        latest = {self.columns[j].name: np.repeat(dates, self.sizes) for j, dates in dated} or None
        if self.covariates is None:
            return Table(self.points, self.columns, self.named, latest)
        values = np.hstack([self.points, np.repeat(self.covariates.values, self.sizes, axis=0)])
        return Table(values, self.columns + self.covariates.columns, self.named, latest)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __iter__(self) -> Iterator[Floats]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        """One bag's points for an integer; `Bags` for a slice, a mask or an array of positions."""
        if isinstance(key, tuple) and key[1:] == (Ellipsis,):  # How scikit-learn's splitters index.
            key = key[0]
        if isinstance(key, int | np.integer):
            position = range(len(self))[key]
            return self.points[self.offsets[position] : self.offsets[position + 1]]
        return self.take(np.arange(len(self))[key])

    def __repr__(self) -> str:
        weighted = "" if self.weights is None else "weighted "
        return f"Bags({len(self)} bags, {len(self.points)} {weighted}points, {len(self.columns)} columns)"

    def take(self, positions: Ints) -> Self:
        """The bags at these positions."""
        sizes = self.sizes[positions]
        part = self._subset(positions, ranges(self.offsets[positions], sizes), sizes)
        part.lineage = self.lineage.take(positions)
        return part

    def keep(self, points: Ints) -> Self:
        """The same bags with only these points, given in rising order and at least one a bag."""
        part = self._subset(slice(None), points, np.diff(np.searchsorted(points, self.offsets)))
        part.weights = None if part.weights is None else part._normalised(part.weights)
        part.whole_latest = None
        return part

    def _subset(self, bags: Any, points: Any, sizes: Ints) -> Self:
        part = copy.copy(self)
        part.points, part.offsets, part.ids = self.points[points], offsets_of(sizes), self.ids[bags]
        part.lineage = Lineage(self.lineage.ids, tuple(earlier[bags] for earlier in self.lineage.positions))
        part.weights = None if self.weights is None else self.weights[points]
        part.mean_weights = None if self.mean_weights is None else self.mean_weights[bags]
        part.whole_latest = None if self.whole_latest is None else self.whole_latest[bags]
        part.rows = None if self.rows is None else self.rows[points]
        part.coordinates = None if self.coordinates is None else self.coordinates[points]
        part.groups = None if self.groups is None else self.groups[bags]
        part.covariates = None if self.covariates is None else self.covariates.take(bags)
        return part

    def sample(
        self, n_points: int, seed: int = 0, columns: Sequence[str] | None = None, *, by_age: bool = False
    ) -> Bags:
        """Every bag cut down to at most `n_points`, chosen whatever the order of its points.

        With `by_age`, a bag keeps the same points if all its dates are shifted.
        """
        large = np.flatnonzero(self.sizes > n_points)
        if not len(large):
            return self
        by_name = self.named or any(column.alias for column in self.columns)
        hashed, sizes = PointHash.of(self.columns, columns if by_name else None, seed), self.sizes
        points, latest, dates = self.points, self.latest_dates(), self.date_columns
        if by_age and dates:
            points = points.copy()
            points[:, dates] = since(points[:, dates], np.repeat(latest, sizes, axis=0))
        chosen = representatives(points, self.offsets[large], sizes[large], self.weights, hashed, n_points)
        sizes = np.minimum(sizes, n_points)
        kept, drawn = ranges(self.offsets[:-1], sizes), ranges(offsets_of(sizes)[large], sizes[large])
        kept[drawn] = chosen.ravel()
        part = self._subset(slice(None), kept, sizes)
        part.whole_latest = latest
        if part.weights is not None:  # Points were drawn in proportion to their weights.
            part.weights[drawn] = 1 / n_points
        return part

    def summarise(
        self, summary: Callable[[Bags], Floats], n_jobs: int | None = None, *, room: int = 1
    ) -> Floats:
        """A row per bag, merged from the weighted means that `summary` gives for pieces of bags.

        The pieces are `room` times their usual size.
        """
        most = min(_PIECE_POINTS, max(256, _PIECE_CELLS // max(1, self.width)))
        runs = split_evenly(self.offsets, room * min(most, max(4096, len(self.points) // 24)), _PIECE_BAGS)
        latest = self.latest_dates()

        def of_run(bags: slice, cuts: Ints) -> Floats | None:
            piece = self._subset(bags, slice(cuts[0], cuts[-1]), np.diff(cuts))
            piece.whole_latest = latest[bags]
            size = self.offsets[bags.stop] - self.offsets[bags.start]
            if len(piece.points) == size:
                return summary(piece)
            share = len(piece.points) / size if piece.weights is None else float(piece.weights.sum())
            if piece.weights is not None and share:
                piece.weights = piece.weights / share
            return float(share) * summary(piece) if share else None

        return merge_runs(of_run, runs, self.offsets, n_jobs)
