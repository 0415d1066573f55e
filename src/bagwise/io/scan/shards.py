"""Regrouping points by bag: into shards of whole bags, each small enough to work on in memory.

A bag that is too large for a shard is dealt out over several, which hold nothing else.
"""

import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import polars as pl

from bagwise.data.arrays import Array, Floats, Ints
from bagwise.data.sampling import scramble
from bagwise.data.segments import offsets_of, split_evenly
from bagwise.io.atomic import writing
from bagwise.io.scan.census import Census, Layout, read_keys, read_weights
from bagwise.io.scan.partitions import Partition, Partitions, on_threads
from bagwise.io.tables.sheet import FileError

SHARD_BYTES, SHARD_BAGS = 2**25, 2**13
# A record's key is its row in the table, followed by this many bits for its bag's place in the shard.
BAG_BITS = 16
_CHANGED = "The data changed between two passes over it. Scan it again once it stays the same."


@dataclass(frozen=True)
class Plan:
    """Where each bag goes. Shard s holds the bags from `bounds[s, 0]` up to `bounds[s, 1]`."""

    by: tuple[str, ...]
    weight: str | None
    layout: Layout
    record: np.dtype
    index: pl.DataFrame  # the bags' ids, as `read_keys` names them, and their numbers
    sizes: Ints
    stand_ins: Ints
    bounds: Ints
    first_shard: Ints  # of each bag
    n_shards: Ints  # of each bag

    @classmethod
    def of(cls, census: Census, weight: str | None) -> Plan:
        layout, sizes, keys = census.layout, census.sizes, census.keys
        fields = [("key", "i8"), ("values", layout.dtype, (len(layout.columns),))]
        record = np.dtype(fields + [("weight", "f8")] * (weight is not None))
        runs = split_evenly(offsets_of(sizes), max(1, SHARD_BYTES // record.itemsize), SHARD_BAGS)
        bounds, bags = np.array([(run.start, run.stop) for run, _ in runs]), np.arange(len(sizes))
        first, stop = (
            np.searchsorted(bounds[:, 1], bags, "right"),
            np.searchsorted(bounds[:, 0], bags, "right"),
        )
        index = pl.DataFrame({str(position): column for position, column in enumerate(keys)} | {"bag": bags})
        return cls(
            tuple(keys.columns),
            weight,
            layout,
            record,
            index,
            sizes,
            census.stand_ins,
            bounds,
            first,
            stop - first,
        )

    @property
    def columns(self) -> list[str]:
        return [*self.by, *self.layout.features, *([] if self.weight is None else [self.weight])]

    def room(self) -> Ints:
        """How many records each shard must have room for. Dealing is even to within ten deviations."""
        n_points = np.diff(offsets_of(self.sizes)[self.bounds], axis=1)[:, 0]
        n_shards = self.n_shards[self.bounds[:, 0]]
        share = n_points / n_shards
        return np.where(n_shards == 1, n_points, share + 10 * np.sqrt(share) + 50).astype(np.int64)

    def bags_of(self, part: Partition) -> Ints:
        """The number of each row's bag."""
        keys = read_keys(part, self.by)
        keys = keys.cast({name: self.index.schema[name] for name in keys.columns})
        bags = keys.join(self.index, on=keys.columns, how="left", maintain_order="left")["bag"]
        if bags.has_nulls():
            raise FileError(_CHANGED)
        return bags.to_numpy()

    def split(self, part: Partition) -> tuple[Array, Ints]:
        """A partition's records, shard after shard, and the offset of each shard's."""
        bags = self.bags_of(part)
        rows, shards = np.arange(part.start, part.start + len(bags)), self.first_shard[bags]
        records = np.empty(len(bags), self.record)
        records["key"] = rows << BAG_BITS | bags - self.bounds[:, 0][shards]
        if len(bags):
            _set_values(records, values := self.layout.values(part))
            padding = self.layout.padding(values)
            if self.weight is not None:
                records["weight"] = read_weights(part, self.weight, padding)
            if padding.any():
                kept = ~padding | (rows == self.stand_ins[bags])
                records, bags, rows, shards = records[kept], bags[kept], rows[kept], shards[kept]
        if self.n_shards.max() > 1:
            shards += (scramble(rows.view(np.uint64)) >> np.uint64(1)).view(np.int64) % self.n_shards[bags]
        order = np.argsort(shards.astype(np.min_scalar_type(len(self.bounds))), kind="stable")
        return records.take(order), offsets_of(np.bincount(shards, minlength=len(self.bounds)))

    def arrange(self, shard: int, records: Array) -> Array:
        """A shard's records bag after bag, each bag's in the order of its rows."""
        keys = records["key"].copy()
        order = np.argsort(keys, kind="stable")  # Runs from each partition are in order already.
        places = keys[order].astype(np.uint16)
        first, stop = self.bounds[shard]
        if self.n_shards[first] == 1 and not np.array_equal(np.bincount(places), self.sizes[first:stop]):
            raise FileError(_CHANGED)
        return records.take(order[np.argsort(places, kind="stable")])


def _as_bytes(values: Floats) -> Array:
    """Each row as one item, which NumPy copies several times faster than a few numbers."""
    return values.view(f"V{values.shape[1] * values.itemsize}")


def _set_values(records: Array, values: Floats) -> None:
    if values.size:
        _as_bytes(records["values"])[:] = _as_bytes(values)


def values_of(records: Array) -> Floats:
    values = records["values"]
    return np.array(_as_bytes(values)).view(values.dtype) if values.size else np.array(values)


class Shards(Protocol):
    def map[Result](
        self, function: Callable[[Array, Any], Result], tasks: Iterable[tuple[int, Any]], n_jobs: int | None
    ) -> Iterator[Result]:
        """`function(records, argument)` for each shard and argument, in order."""

    def close(self) -> None: ...


class FileShards:
    """Shards in one temporary file. It has no name, so it cannot outlive the process, however that ends."""

    def __init__(self, parts: Partitions, plan: Plan) -> None:
        self._record, self._lock = plan.record, threading.Lock()
        self._offsets = offsets_of(plan.room())
        self._counts = np.zeros(len(plan.bounds), np.int64)
        _require_space(int(self._offsets[-1]) * plan.record.itemsize)
        self._file = tempfile.TemporaryFile(prefix="bagwise-")  # noqa: SIM115
        self._close = weakref.finalize(self, self._file.close)

        def arrange(shard: int) -> None:
            self._write(self._offsets[shard], plan.arrange(shard, self._read(shard)))

        try:
            parts.fold(lambda part: self._append(*plan.split(part)), lambda _: None, plan.columns)
            if self._counts.sum() != plan.sizes.sum():
                raise FileError(_CHANGED)
            list(on_threads(arrange, range(len(plan.bounds)), parts.n_jobs))
        except BaseException:
            self.close()
            raise

    def _append(self, records: Array, offsets: Ints) -> None:
        with self._lock:
            starts = self._offsets[:-1] + self._counts
            self._counts += np.diff(offsets)
            if (self._counts > np.diff(self._offsets)).any():
                raise FileError(_CHANGED)
        for shard in np.flatnonzero(np.diff(offsets)):
            self._write(starts[shard], records[offsets[shard] : offsets[shard + 1]])

    def _write(self, start: Any, records: Array) -> None:
        with self._lock, writing(tempfile.gettempdir()):
            self._file.seek(int(start) * self._record.itemsize)
            self._file.write(records.view(np.uint8).data)
            self._file.flush()

    def _read(self, shard: int) -> Array:
        """A mapping reads only the bags that are used, and stays valid in a forked child."""
        if not self._counts[shard]:
            return np.empty(0, self._record)
        offset, shape = int(self._offsets[shard]) * self._record.itemsize, int(self._counts[shard])
        with self._lock:
            return np.asarray(np.memmap(self._file, self._record, "r", offset, shape))

    def map[Result](
        self, function: Callable[[Array, Any], Result], tasks: Iterable[tuple[int, Any]], n_jobs: int | None
    ) -> Iterator[Result]:
        return on_threads(lambda task: function(self._read(task[0]), task[1]), tasks, n_jobs)

    def close(self) -> None:
        self._close()


def _require_space(n_bytes: int) -> None:
    folder = tempfile.gettempdir()
    if n_bytes > (free := shutil.disk_usage(folder).free):
        raise OSError(
            f"Regrouping the points by bag takes {n_bytes / 1e9:,.1f} GB in {folder}, which has "
            f"{free / 1e9:,.1f} GB free. Set TMPDIR to a folder with more room, or use fewer features."
        )
