"""Bags whose points stay in files or on a cluster."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from operator import methodcaller
from typing import Any, Self

import numpy as np
import polars as pl

from bagwise.data.aggregates import Reduction, as_reduction, reduced, weighted_median
from bagwise.data.arrays import Array, Floats, Ints
from bagwise.data.bags import Bags
from bagwise.data.labels import Lineage
from bagwise.data.sampling import PointHash, are_sampled
from bagwise.data.segments import offsets_of, ranges, split_evenly
from bagwise.data.table import Table
from bagwise.io.scan import per_bag
from bagwise.io.scan.census import take_census
from bagwise.io.scan.opening import open_partitions
from bagwise.io.scan.parquet import Prepare
from bagwise.io.scan.partitions import Partitions, as_names
from bagwise.io.scan.store import Selection, Store

MOST_LOADED_BYTES = 2**32
_BLOCK_BYTES, _BLOCK_BAGS = 2**26, 2**14


class ScannedBags:
    """Bags that are read as they are needed. `scan_bags` makes them, and whatever takes `Bags` takes them.

    Indexing with a slice, a mask or positions gives a subset without reading anything. The temporary file, or
    the workers' copy of the points, goes when the last subset does, or on leaving a `with` block.

    Attributes
    ----------
    ids : array of shape (n_bags,)
        Sorted, as those of `Bags.from_rows` are.
    sizes : array of shape (n_bags,)
    keys : polars.DataFrame
        The ids as columns.

    Examples
    --------
    >>> points = pl.LazyFrame({"site": ["b", "a", "b"], "depth": [1.0, 2.0, 3.0]})
    >>> with scan_bags(points, by="site") as bags:
    ...     bags[[1]].load().points.tolist()
    [[1.0], [3.0]]
    """

    def __init__(
        self, parts: Partitions, by: list[str], features: list[str], weight: str | None, sampled: bool | str
    ) -> None:
        census = take_census(parts, by, features, weight)
        self._store = Store(parts, census, weight)
        self._numbers: Ints = np.arange(len(census.ids))
        self.ids, self.columns = census.ids, census.layout.columns
        self.id_names: tuple[str, ...] | None = tuple(by)
        self.lineage = Lineage(self.ids)
        self.sampled = are_sampled(sampled, census.sizes, census.effective_sizes)
        self.groups: Array | None = None
        self.covariates: Table | None = None

    @property
    def _selection(self) -> Selection:
        per_bag = (self._numbers, self.ids, self.groups, self.covariates)
        return Selection(*per_bag, self.id_names, self.sampled, self.columns)

    @property
    def keys(self) -> pl.DataFrame:
        return self._store.census.keys[self._numbers]

    @property
    def shape(self) -> tuple[int]:
        return (len(self),)

    @property
    def width(self) -> int:
        return len(self.columns) + (0 if self.covariates is None else len(self.covariates.columns))

    @property
    def sizes(self) -> Ints:
        return self._store.census.sizes[self._numbers]

    @property
    def effective_sizes(self) -> Floats:
        return self._store.census.effective_sizes[self._numbers]

    @property
    def masses(self) -> Floats:
        return self._store.census.masses[self._numbers]

    def __len__(self) -> int:
        return len(self._numbers)

    def __repr__(self) -> str:
        weighted = "" if self._store.plan.weight is None else "weighted "
        return (
            f"ScannedBags({len(self)} bags, {self.sizes.sum()} {weighted}points, {len(self.columns)} columns)"
        )

    def __iter__(self) -> Iterator[Floats]:
        return chain.from_iterable(self.blocks())

    def __getitem__(self, key: Any) -> Any:
        """One bag's points for an integer; `ScannedBags` for a slice, a mask or an array of positions."""
        if isinstance(key, tuple) and key[1:] == (Ellipsis,):  # How scikit-learn's splitters index.
            key = key[0]
        positions = np.arange(len(self))[key]
        return self.take(positions) if positions.ndim else self.take(positions[None]).load().points

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Free the regrouped points of this scan and its subsets, and a connection that it opened."""
        self._store.release()
        self._store.parts.close()

    def attach(self, *, groups: Any = None, covariates: Any = None) -> None:
        """Set the groups or the covariates, each with an entry per bag."""
        stand_in = self._selection.bags(np.empty((len(self), 0)), np.ones(len(self), int))
        stand_in.lineage = self.lineage
        stand_in.attach(groups=groups, covariates=covariates)
        self.groups, self.covariates = stand_in.groups, stand_in.covariates

    def take(self, positions: Ints) -> Self:
        """The bags at these positions."""
        part, chosen = copy.copy(self), self._selection.take(positions)
        part._numbers, part.ids, part.lineage = chosen.numbers, chosen.ids, self.lineage.take(positions)
        part.groups, part.covariates = chosen.groups, chosen.covariates
        return part

    def per_bag(self, name: str, aggregate: str | None = None) -> pl.Series:
        """Any column's one value in each bag, or its "mean", "median", "min", "max" or "sum".

        Point weights count as they do for `labeled_bags`.
        """
        if aggregate == "median":
            return pl.Series(name, self._reduced(name, weighted_median), pl.Float64)
        return per_bag.merged(self._store, self._numbers, name, aggregate)

    def reduce(self, name: str, function: Callable[[Array], Any]) -> list[Any]:
        """`function` of any column's known values in each bag, without weightless points; or None."""
        return self._reduced(name, as_reduction(function))

    def _reduced(self, name: str, reduction: Reduction) -> list[Any]:
        parts, plan = self._store.parts, self._store.plan
        parts.require([name], "to aggregate")
        alone = ScannedBags(parts, list(plan.by), as_names([name, *as_names(plan.weight)]), None, True)
        names = np.array(alone.columns[0].categories, object)
        with suppress(ValueError):  # A categorical of numbers.
            names = names.astype(float) if name in parts.table.categorical else names

        def of_bag(points: Floats) -> Any:
            known = points[~np.isnan(points[:, 0])].astype(float)
            values = names[known[:, 0].astype(int)] if len(names) else known[:, 0]
            return reduced(reduction, values, np.ones(len(known)) if plan.weight is None else known[:, -1])

        try:
            return [of_bag(points) for points in alone.take(self._numbers)]
        except TypeError as error:
            raise ValueError(f"Column {name!r} cannot be aggregated in this way ({error}).") from None
        finally:
            alone._store.release()

    def load(self) -> Bags:
        """These bags in memory, if their points take 4 GiB at most."""
        return self.sample(int(self.sizes.max(initial=1)))

    def blocks(self) -> Iterator[Bags]:
        """The bags in order and in memory, some tens of megabytes or else one bag at a time."""
        most = max(1, _BLOCK_BYTES // self._store.plan.record.itemsize)
        runs = split_evenly(offsets_of(np.minimum(self.sizes, most)), most, _BLOCK_BAGS)
        return (self.take(np.arange(run.start, run.stop)).load() for run, _ in runs)

    def sample(
        self, n_points: int, seed: int = 0, columns: Sequence[str] | None = None, *, by_age: bool = False
    ) -> Bags:
        """Every bag, in memory, cut down to the points that `Bags.sample` would keep."""
        store, chosen, sizes = self._store, self._selection, np.minimum(self.sizes, n_points)
        offsets = offsets_of(sizes)
        _refuse_huge(int(offsets[-1]), store.plan.record.itemsize)
        values = np.empty((offsets[-1], len(self.columns)), store.census.layout.dtype)
        rows = np.empty(len(values), np.int64)
        weights = None if store.plan.weight is None else np.empty(len(values))
        latest = np.empty((len(self), sum(column.kind == "date" for column in self.columns)))
        hashed = PointHash.of(self.columns, columns, seed)
        whole = store.whole(
            chosen, methodcaller("sample", n_points, seed, columns, by_age=by_age), store.parts.n_jobs
        )
        dealt = ((at, store.sample_dealt(bag, n_points, hashed, by_age)) for at, bag in store.dealt(chosen))
        for positions, part in chain(whole, dealt):
            assert part.rows is not None
            places = ranges(offsets[positions], sizes[positions])
            values[places], rows[places], latest[positions] = part.points, part.rows, part.latest_dates()
            if weights is not None:
                weights[places] = part.weights
        bags = chosen.bags(values, sizes)
        bags.rows, bags.weights, bags.lineage = rows, weights, self.lineage
        bags.mean_weights = None if weights is None else self.masses / self.sizes
        bags.whole_latest = latest if (sizes < self.sizes).any() else None
        return bags

    def summarise(self, summary: Callable[[Bags], Floats], n_jobs: int | None = None) -> Floats:
        """A row per bag, merged from the weighted means that `summary` gives for pieces of bags."""
        store, chosen = self._store, self._selection
        # One shard at a time, on all threads, keeps memory from growing with their number.
        summarise = partial(Bags.summarise, summary=summary, n_jobs=1 if store.parts.client else n_jobs)
        dealt = ((at, store.summarise_dealt(bag, summarise)[None]) for at, bag in store.dealt(chosen))
        merged = np.empty((len(self), 0))
        for positions, rows in chain(store.whole(chosen, summarise, 1), dealt):
            if not merged.size:
                merged = np.empty((len(self), rows.shape[1]), rows.dtype)
            merged[positions] = rows
        return merged


def _refuse_huge(n_points: int, width: int) -> None:
    if n_points * width > MOST_LOADED_BYTES:
        raise ValueError(
            f"This needs {n_points:,} points in memory at once ({n_points * width / 2**30:,.1f} GiB), and a "
            f"scan loads {MOST_LOADED_BYTES / 2**30:.0f} GiB at most. Work on some bags at a time, as with "
            "bags[:100] or bags.blocks(), or on fewer points, as with bags.sample(1000)."
        )


def check_roles(parts: Partitions, by: list[str], weight: str | None) -> None:
    if not by:
        raise ValueError("Name the column of the bag's id with by.")
    if weight in by:
        raise ValueError(f"Column {weight!r} is both the id and the weight: choose another for one of them.")
    parts.require(by, "the bag's id")
    parts.require(as_names(weight), "the weights")
    parts.require_everywhere([*by, *as_names(weight)])


def scan_bags(
    data: Any,
    by: str | Sequence[str],
    features: Sequence[str] | None = None,
    weight: str | None = None,
    *,
    sampled: bool | str = "auto",
    scheduler: Any = None,
    prepare: Prepare | None = None,
    n_jobs: int | None = None,
) -> ScannedBags:
    """Bags from a table with a row per point that need not fit in memory. Rows may come in any order.

    This counts each bag's points and finds the categories. On first use the points are regrouped by bag: in a
    temporary file about as large as they would be in memory, or by a shuffle on the cluster. Models then give
    the results that they would on `Bags.from_rows` of the whole table.

    Parameters
    ----------
    data : path, list of paths, Dask DataFrame or Polars LazyFrame
        A path or an `s3://` URL names a Parquet file or folder, or has wildcards. Folders like `year=2024`
        are columns.
    by : str or list of str
        The column or columns of the bag's id.
    features : list of str, optional
        By default, all other columns. If one of them is the label, use `scan_labeled_bags`.
    weight : str, optional
        The column of point weights.
    sampled : bool or "auto"
        As for `Bags`.
    scheduler : str or dask.distributed.Client, optional
        The cluster to work on, whose workers must see the files at the same paths or URLs. A Dask frame goes
        to Dask's default client if there is one.
    prepare : callable, optional
        `prepare(frame, file, first_row)` gives the Polars frame to use for each run of a Parquet file's rows.
        It may add, rename and convert columns.
    n_jobs : int, optional
        Threads for reading; by default, as many as BLAS may use, up to four.

    Examples
    --------
    >>> points = pl.LazyFrame({"site": ["b", "a", "b"], "depth": [1.0, 2.0, 3.0]})
    >>> bags = scan_bags(points, by="site")
    >>> bags.ids.tolist(), bags.sizes.tolist()
    (['a', 'b'], [1, 2])
    """
    parts, keys = open_partitions(data, scheduler=scheduler, prepare=prepare, n_jobs=n_jobs), as_names(by)
    check_roles(parts, keys, weight)
    if not (chosen := parts.features(features, [*keys, weight])):
        raise ValueError("No column is left to use as a feature: add one to the table.")
    return ScannedBags(parts, keys, chosen, weight, sampled)
