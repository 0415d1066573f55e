"""The same passes on Dask, which schedules them, shuffles the points, and redoes what a lost worker held."""

import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import dask
import dask.dataframe as dd
import distributed
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

from bagwise.data.arrays import Array
from bagwise.io.scan.partitions import (
    FAN_IN,
    PartedTable,
    Partition,
    Partitions,
    Read,
    categoricals,
    from_pandas,
    in_order,
    numbered_partition,
    reading_threads,
)
from bagwise.io.scan.shards import Plan
from bagwise.io.tables.sheet import FileError

_CONNECT_SECONDS = 10


@contextmanager
def _sending() -> Iterator[None]:
    """A large model or list of ids goes in the graph on purpose: scattered data dies with its worker."""
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
        yield


def _from_pandas(start: int, frame: pd.DataFrame) -> Partition:
    try:
        return numbered_partition(start, from_pandas(frame))
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise FileError(f"A column mixes values of several types ({error}). Give it one type.") from None


class Connection:
    """A client, or none. One that is opened here is closed here. A copy in another process connects anew."""

    def __init__(self, scheduler: Any, security: Any = None) -> None:
        self.client, self._close = scheduler, None
        if scheduler is None or isinstance(scheduler, distributed.Client):
            return
        try:
            self.client = distributed.Client(
                scheduler, timeout=_CONNECT_SECONDS, set_as_default=False, security=security
            )
        except (OSError, ValueError) as error:
            raise ConnectionError(
                f"No Dask scheduler answers at {scheduler} ({error}). Start one with `dask scheduler`, "
                "and give the address that it prints."
            ) from None
        self._close = weakref.finalize(self, self.client.close)

    def __reduce__(self) -> tuple[Any, ...]:
        """Without a cluster that another process can reach, the copy works on its own threads."""
        address = getattr(getattr(self.client, "scheduler", None), "address", "inproc")
        return Connection, (None,) if address.startswith("inproc") else (address, self.client.security)

    def close(self) -> None:
        if self._close is not None:
            self._close()


def _compute(connection: Connection, n_jobs: int | None, *tasks: Any) -> tuple[Any, ...]:
    """Run tasks on a client's workers or, without one, on Dask's threads in this process."""
    if (client := connection.client) is None:
        return dask.compute(*tasks, scheduler="threads", num_workers=reading_threads(n_jobs))
    with _sending():
        futures = client.compute(list(tasks))
    try:
        return tuple(client.gather(futures))
    except BaseException:
        client.cancel(futures)
        raise


class DaskTable(PartedTable):
    """A Dask frame. Its declared types may be wrong, so only the partitions' own count."""

    def __init__(self, frame: Any, connection: Connection, n_jobs: int | None) -> None:
        if frame.index.name is not None and frame.index.name not in frame.columns:
            self.index, frame = str(frame.index.name), frame.reset_index()
        if not all(isinstance(name, str) for name in frame.columns):
            frame = frame.rename(columns={name: str(name) for name in frame.columns})
        self.frame, self._compute = frame, partial(_compute, connection, n_jobs)
        self.categorical = categoricals(frame)
        self.schema, self.widths = dict.fromkeys(frame.columns, pl.Null()), dict.fromkeys(frame.columns, 8)

    @cached_property
    def _lengths(self) -> list[int]:
        parts = self.frame[list(self.schema)[:1]].to_delayed()
        return list(self._compute(*map(dask.delayed(len), parts)))

    @property
    def n_rows(self) -> int:
        return sum(self._lengths)

    def reads(self, columns: Sequence[str]) -> Iterator[Read]:
        start = 0
        for part, length in zip(self.frame[list(columns)].to_delayed(), self._lengths, strict=True):
            if length:
                yield partial(_from_pandas, start), part
            start += length


def _apply[Result](
    function: Callable[[Partition], Result], read: Callable[[Any], Partition], source: Any
) -> Result:
    return function(read(source))


class DaskPartitions(Partitions):
    """Partitions as Dask's tasks."""

    def __init__(self, table: PartedTable, connection: Connection, n_jobs: int | None = None) -> None:
        super().__init__(table, n_jobs)
        self._connection = connection

    @property
    def client(self) -> Any:
        return self._connection.client

    def tasks(self, function: Callable[[Partition], Any], columns: Sequence[str]) -> list[Any]:
        shared = dask.delayed(partial(function), name=_key("function"))
        return [dask.delayed(_apply)(shared, read, source) for read, source in self.table.reads(columns)]

    def map[Result](
        self, function: Callable[[Partition], Result], columns: Sequence[str], n_jobs: int | None = 1
    ) -> Iterator[Result]:
        tasks = self.tasks(function, columns)
        size = FAN_IN if self.client is None else _ahead(self.client)
        for start in range(0, len(tasks), size):
            yield from _compute(self._connection, self.n_jobs, *tasks[start : start + size])

    def fold[Result](
        self,
        function: Callable[[Partition], Result],
        merge: Callable[[list[Result]], Result],
        columns: Sequence[str],
    ) -> Result:
        tasks, merged = self.tasks(function, columns), dask.delayed(merge)
        while len(tasks) > FAN_IN:
            tasks = [merged(tasks[start : start + FAN_IN]) for start in range(0, len(tasks), FAN_IN)]
        return _compute(self._connection, self.n_jobs, merged(tasks))[0]

    def close(self) -> None:
        self._connection.close()


def _key(name: str) -> str:
    return f"{name}-{uuid.uuid4().hex}"


def _ahead(client: Any) -> int:
    """Enough tasks to keep every worker busy, and few enough for their results to fit in memory."""
    return 4 * max(1, sum(client.nthreads().values()))


def on_cluster(table: PartedTable, scheduler: Any) -> DaskPartitions:
    return DaskPartitions(table, Connection(scheduler))


def from_dask(frame: Any, scheduler: Any, n_jobs: int | None) -> DaskPartitions:
    """Like Dask itself, this uses the default client where there is one."""
    default = getattr(dask.base.get_scheduler(collections=[frame]), "__self__", None)
    if scheduler is None and isinstance(default, distributed.Client):
        scheduler = default
    connection = Connection(scheduler)
    return DaskPartitions(DaskTable(frame, connection, n_jobs), connection, n_jobs)


def _packed(records: Array, offsets: Array) -> pd.DataFrame:
    """A row for each shard, with its records as one value, which Dask moves without looking inside."""
    shards = np.flatnonzero(np.diff(offsets))
    bounds = np.append(offsets[shards], offsets[-1]) * records.itemsize
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(records.view(np.uint8))]
    blobs = pa.Array.from_buffers(pa.large_binary(), len(shards), buffers)
    return pd.DataFrame({"shard": shards, "records": pd.arrays.ArrowExtensionArray(blobs)})


def _pack(plan: Plan, part: Partition) -> pd.DataFrame:
    return _packed(*plan.split(part))


def _unpack(plan: Callable[[], Plan], shard: int, frame: pd.DataFrame) -> Array:
    return plan().arrange(shard, np.frombuffer(b"".join(frame["records"]), plan().record))


def _same(value: Any) -> Any:
    return value


def _call[Result](function: Callable[[Array, Any], Result], records: Array, argument: Any) -> Result:
    return function(records, argument)


class ClusterShards:
    """Shards that the workers hold, in memory or on their disks."""

    def __init__(self, parts: DaskPartitions, plan: Plan) -> None:
        self._client, last = parts.client, len(plan.bounds) - 1
        meta = _packed(np.empty(0, plan.record), np.zeros(1, np.int64))
        packed = dd.from_delayed(parts.tasks(partial(_pack, plan), plan.columns), meta, verify_meta=False)
        shuffled = packed.set_index("shard", divisions=[*range(last + 1), last + 1], shuffle_method="p2p")
        shared = dask.delayed(partial(_same, plan), name=_key("plan"))
        tasks = [
            dask.delayed(_unpack)(shared, shard, part) for shard, part in enumerate(shuffled.to_delayed())
        ]
        with _sending():
            self._futures = self._client.compute(tasks)

    def map[Result](
        self, function: Callable[[Array, Any], Result], tasks: Iterable[tuple[int, Any]], n_jobs: int | None
    ) -> Iterator[Result]:
        def submit(*call: Any) -> Any:
            with _sending():
                return self._client.submit(*call, pure=False)

        shared = submit(partial(_same, function))
        yield from in_order(
            lambda task: submit(_call, shared, self._futures[task[0]], task[1]), tasks, _ahead(self._client)
        )

    def close(self) -> None:
        self._futures = []
