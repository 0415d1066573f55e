"""Reading bags back from their shards: as they are, sampled, or summarised."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from bagwise.data.arrays import Array, Floats, Ints
from bagwise.data.bags import Bags
from bagwise.data.sampling import KEY_BITS, PointHash, as_masses, steps_through
from bagwise.data.segments import offsets_of, ranges
from bagwise.data.table import Column, Table, since
from bagwise.io.scan.census import Census
from bagwise.io.scan.partitions import Partitions
from bagwise.io.scan.shards import BAG_BITS, FileShards, Plan, Shards, values_of

_MOST_CELL_BITS = 20


@dataclass(frozen=True)
class Selection:
    """Some bags, and all that is known of them apart from their points. `numbers` are those of the census."""

    numbers: Ints
    ids: Array
    groups: Array | None
    covariates: Table | None
    id_names: tuple[str, ...] | None
    sampled: bool
    columns: tuple[Column, ...]
    latest: Floats | None = None  # of a bag that is read in pieces, as `Bags.latest_dates` gives them

    def take(self, positions: Any) -> Selection:
        groups = None if self.groups is None else self.groups[positions]
        covariates = None if self.covariates is None else self.covariates.take(positions)
        per_bag = (self.numbers[positions], self.ids[positions], groups, covariates)
        return Selection(*per_bag, self.id_names, self.sampled, self.columns)

    def bags(self, values: Floats, sizes: Ints, weights: Floats | None = None) -> Bags:
        table = Table(values, self.columns)
        bags = Bags.from_table(
            table, sizes, weights, ids=self.ids, id_names=self.id_names, sampled=self.sampled
        )
        bags.groups, bags.covariates, bags.whole_latest = self.groups, self.covariates, self.latest
        return bags

    def from_records(self, records: Array, sizes: Ints) -> Bags:
        bags = self.bags(values_of(records), sizes, _weights_of(records))
        bags.rows = records["key"] >> BAG_BITS
        return bags


def _weights_of(records: Array) -> Floats | None:
    return records["weight"].copy() if "weight" in (records.dtype.names or ()) else None


def _on_whole_bags[Result](
    function: Callable[[Bags], Result], records: Array, task: tuple[Selection, Ints, Ints]
) -> Result:
    chosen, starts, sizes = task
    if np.array_equal(starts - starts[0], offsets_of(sizes)[:-1]):
        return function(chosen.from_records(records[starts[0] : starts[-1] + sizes[-1]], sizes))
    return function(chosen.from_records(records.take(ranges(starts, sizes)), sizes))


def _mass(records: Array, _: None = None) -> float:
    weights = _weights_of(records)
    return len(records) if weights is None else float(weights.sum())


def _weighted_summary(summarise: Callable[[Bags], Floats], bag: Selection, records: Array, _: None) -> Any:
    mass = _mass(records)
    return (mass, summarise(bag.from_records(records, np.array([len(records)])))[0]) if mass else None


def _latest_dates(dates: list[int], records: Array, _: None) -> Floats:
    weights, values = _weights_of(records), values_of(records)[:, dates]
    return np.fmax.reduce(values if weights is None else values[weights > 0], initial=np.nan)


def _hash_of_ages(hashed: PointHash, dates: list[int], latest: Floats, values: Floats) -> Ints:
    values[:, dates] = since(values[:, dates], latest)
    return hashed(values)


def _keys_and_masses(hashed: Callable[[Floats], Ints], total: float, records: Array) -> tuple[Ints, Array]:
    weights = _weights_of(records)
    return hashed(values_of(records)), np.ones(len(records)) if weights is None else as_masses(
        weights / total
    )


def _histogram(weigh: Callable[[Array], Any], bits: int, records: Array, _: None) -> Array:
    keys, masses = weigh(records)
    return np.bincount(keys >> (KEY_BITS - bits), masses, 2**bits)


def _distinct(keys: Ints, masses: Floats, records: Array) -> tuple[Ints, Floats, Array]:
    """In the order of the keys, each one's mass and first record."""
    order = np.lexsort((records["key"], keys))
    firsts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    return keys[order[firsts]], np.add.reduceat(masses[order], firsts), records.take(order[firsts])


def _in_cells(weigh: Callable[[Array], Any], bits: int, cells: Ints, records: Array, _: None) -> Any:
    keys, masses = weigh(records)
    inside = np.flatnonzero(np.isin(keys >> (KEY_BITS - bits), cells, kind="table"))
    return _distinct(keys[inside], masses[inside], records.take(inside))


def _copy(records: Array, _: None) -> Array:
    return records.copy()


class Store:
    """The points of a scan. They are regrouped by bag when first needed, once for all its subsets."""

    def __init__(self, parts: Partitions, census: Census, weight: str | None) -> None:
        self.parts, self.census, self.plan = parts, census, Plan.of(census, weight)
        self._shards: Shards | None = None
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        """A copy in another process regroups the points for itself."""
        return vars(self) | {"_shards": None, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    @property
    def shards(self) -> Shards:
        with self._lock:
            if self._shards is None:
                self._shards = self._regroup()
            return self._shards

    def _regroup(self) -> Shards:
        if self.parts.client is None:
            return FileShards(self.parts, self.plan)
        from bagwise.io.scan.cluster import ClusterShards, DaskPartitions

        return ClusterShards(cast(DaskPartitions, self.parts), self.plan)

    def release(self) -> None:
        with self._lock:
            if self._shards is not None:
                self._shards.close()
            self._shards = None

    @cached_property
    def _starts(self) -> Ints:
        """Where each whole bag starts in its shard."""
        offsets = offsets_of(self.census.sizes)
        return offsets[:-1] - offsets[self.plan.bounds[self.plan.first_shard, 0]]

    def dealt(self, chosen: Selection) -> list[tuple[Ints, Selection]]:
        """Each bag that lies in several shards, after its position."""
        return [(at, chosen.take(at)) for at in np.argwhere(self.plan.n_shards[chosen.numbers] > 1)]

    def whole[Result](
        self, chosen: Selection, function: Callable[[Bags], Result], n_jobs: int | None
    ) -> Iterator[tuple[Ints, Result]]:
        """`function` of the other bags, a shard's at a time, with their positions."""
        positions = np.argsort(chosen.numbers, kind="stable")
        positions = positions[self.plan.n_shards[chosen.numbers[positions]] == 1]
        shards = self.plan.first_shard[chosen.numbers[positions]]
        firsts = np.flatnonzero(np.diff(shards, prepend=-1))
        runs = np.split(positions, firsts)[1:]
        tasks = (
            (int(shard), (some, self._starts[some.numbers], self.census.sizes[some.numbers]))
            for shard, some in zip(shards[firsts], map(chosen.take, runs), strict=True)
        )
        return zip(runs, self.shards.map(partial(_on_whole_bags, function), tasks, n_jobs), strict=True)

    def _pieces[Result](
        self, bag: Selection, function: Callable[..., Result], n_jobs: int | None
    ) -> Iterator[Result]:
        first, count = self.plan.first_shard[bag.numbers[0]], self.plan.n_shards[bag.numbers[0]]
        return self.shards.map(function, ((shard, None) for shard in range(first, first + count)), n_jobs)

    @cached_property
    def _date_columns(self) -> list[int]:
        return [j for j, column in enumerate(self.census.layout.columns) if column.kind == "date"]

    def _dated(self, bag: Selection) -> Selection:
        """A dealt bag with its latest dates, which no one piece of it knows."""
        if not self._date_columns:
            return bag
        found = self._pieces(bag, partial(_latest_dates, self._date_columns), self.parts.n_jobs)
        return replace(bag, latest=np.fmax.reduce(list(found), keepdims=True))

    def summarise_dealt(self, bag: Selection, summarise: Callable[[Bags], Floats]) -> Floats:
        bag = self._dated(bag)
        results = list(filter(None, self._pieces(bag, partial(_weighted_summary, summarise, bag), 1)))
        masses, rows = zip(*results, strict=True)
        return np.average(np.array(rows, float), axis=0, weights=masses).astype(rows[0].dtype)

    def sample_dealt(self, bag: Selection, n_points: int, hashed: PointHash, by_age: bool) -> Bags:
        """The values that `Bags.sample` would choose.

        A histogram of the points' keys shows the cell in which each step falls; then those cells are read.
        """
        size, n_jobs = int(self.census.sizes[bag.numbers[0]]), self.parts.n_jobs
        if size <= n_points:
            return _in_row_order(bag, _joined(list(self._pieces(bag, _copy, n_jobs))))
        bag, keys_of = self._dated(bag), partial(hashed)
        if by_age and bag.latest is not None:
            keys_of = partial(_hash_of_ages, hashed, self._date_columns, bag.latest)
        total = size if self.plan.weight is None else sum(self._pieces(bag, _mass, n_jobs))
        weigh, bits = partial(_keys_and_masses, keys_of, total), min(size.bit_length() - 1, _MOST_CELL_BITS)
        histogram = np.asarray(sum(self._pieces(bag, partial(_histogram, weigh, bits), n_jobs)))
        passed = np.cumsum(histogram)
        steps = steps_through(passed[-1:], n_points)[0]
        cells, cell_of_step = np.unique(np.searchsorted(passed, steps, side="right"), return_inverse=True)
        keys, masses, found = zip(
            *self._pieces(bag, partial(_in_cells, weigh, bits, cells), n_jobs), strict=True
        )
        _, merged, records = _distinct(np.concatenate(keys), np.concatenate(masses), _joined(found))
        unread = passed[cells] - np.cumsum(histogram[cells])
        records = records.take(np.searchsorted(np.cumsum(merged), steps - unread[cell_of_step], side="right"))
        if self.plan.weight is not None:  # Points were drawn in proportion to their weights.
            records["weight"] = 1
        return _in_row_order(bag, records)


def _joined(records: Any) -> Array:
    return np.concatenate([part.view(np.uint8) for part in records]).view(records[0].dtype)


def _in_row_order(bag: Selection, records: Array) -> Bags:
    return bag.from_records(records.take(np.argsort(records["key"])), np.array([len(records)]))
