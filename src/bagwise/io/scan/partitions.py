"""A table that is read a part at a time, and the running of a function on every part."""

import re
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from types import MappingProxyType
from typing import Any, Self
from uuid import UUID

import polars as pl

from bagwise.data.table import local_times
from bagwise.io.tables.names import offer
from bagwise.io.tables.sheet import FileError
from bagwise.runtime.forks import require_polars
from bagwise.runtime.threads import resolve_n_jobs

PARTITION_BYTES, PARTITION_ROWS = 2**25, 2**20
FAN_IN = 8
# Each thread holds a few copies of a partition, and Polars has threads of its own within each.
_MOST_THREADS = 4


@dataclass(frozen=True)
class Partition:
    """Some rows, the number of the first in the whole table, and a way to name each one's place."""

    frame: pl.DataFrame
    start: int
    locate: Callable[[int], str]

    def refuse(self, bad: pl.Series, name: str, problem: str) -> None:
        """Raise an error for the first row where `bad` is true, if there is one."""
        if bad.any():
            raise FileError(f"{self.locate(bad.arg_true()[0])}, column {name!r}: {problem}")


# A function that gives a partition, and its argument, which in a Dask frame is yet to be computed.
Read = tuple[Callable[[Any], Partition], Any]


class PartedTable(ABC):
    """A table that can be read in parts.

    `schema` has Null for a type that only reading will show. `uneven` has a message for each column that
    some parts lack. The `index` is a column that is used only where it is named. As features, the
    `categorical` columns are categories, though they may hold numbers.
    """

    name: str = "The frame"
    index: str | None = None
    categorical: frozenset[str] = frozenset()
    schema: Mapping[str, pl.DataType]
    uneven: Mapping[str, str] = MappingProxyType({})
    widths: Mapping[str, float]  # bytes per row, by column

    @property
    @abstractmethod
    def n_rows(self) -> int: ...

    @abstractmethod
    def reads(self, columns: Sequence[str]) -> Iterable[Read]: ...


def in_order[Item](submit: Callable[[Item], Any], items: Iterable[Item], ahead: int) -> Iterator[Any]:
    """The results of futures, of which only a few exist at a time."""
    pending: deque[Any] = deque()
    try:
        for item in items:
            pending.append(submit(item))
            if len(pending) > ahead:
                yield pending[0].result()
                pending.popleft()
        while pending:
            yield pending[0].result()
            pending.popleft()
    finally:
        for future in pending:
            future.cancel()


def reading_threads(n_jobs: int | None) -> int:
    return min(resolve_n_jobs(n_jobs), _MOST_THREADS)


def on_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], n_jobs: int | None
) -> Iterator[Result]:
    """`function` of each item, in order, without holding many items or results."""
    if (n_threads := reading_threads(n_jobs)) == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(n_threads) as pool:
        yield from in_order(lambda item: pool.submit(function, item), items, n_threads)


class Partitions:
    """A table in parts, worked on by this process's threads."""

    def __init__(self, table: PartedTable, n_jobs: int | None = None) -> None:
        self.table, self.n_jobs = table, n_jobs

    @property
    def client(self) -> Any:
        """Dask's, on a cluster."""
        return None

    @property
    def schema(self) -> Mapping[str, pl.DataType]:
        return self.table.schema

    @property
    def n_rows(self) -> int:
        return self.table.n_rows

    @property
    def n_bytes(self) -> int:
        """About how much memory the whole table would take."""
        return int(self.n_rows * sum(self.table.widths.values()))

    def require(self, names: Iterable[str], role: str) -> None:
        if missing := [name for name in names if name not in self.schema]:
            hint = offer(str(missing[0]), list(self.schema))
            raise FileError(f"{self.table.name} has no column {missing[0]!r} ({role}). {hint}")

    def require_everywhere(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self.table.uneven:
                raise FileError(self.table.uneven[name])

    def features(self, named: str | Sequence[str] | None, taken: Collection[str | None]) -> list[str]:
        """The features that were `named`; by default, all columns but those `taken` for other roles."""
        if named is None:
            chosen = [name for name in self.schema if name not in taken and name != self.table.index]
            self.require_everywhere(chosen)
            return chosen
        self.require(chosen := as_names(named), "a feature")
        if misused := [name for name in chosen if name in taken]:
            raise ValueError(f"Column {misused[0]!r} has another role: take it out of features.")
        return chosen

    def map[Result](
        self, function: Callable[[Partition], Result], columns: Sequence[str], n_jobs: int | None = 1
    ) -> Iterator[Result]:
        """`function` of each partition, in order."""
        require_polars()
        return on_threads(lambda read: function(read[0](read[1])), self.table.reads(columns), n_jobs)

    def fold[Result](
        self,
        function: Callable[[Partition], Result],
        merge: Callable[[list[Result]], Result],
        columns: Sequence[str],
    ) -> Result:
        """`function` of each partition, merged a few at a time."""
        results: list[Result] = []
        for result in self.map(function, columns, self.n_jobs):
            results = [merge(results), result] if len(results) == FAN_IN else [*results, result]
        return merge(results)

    def close(self) -> None:
        """Give up whatever was opened for these partitions."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def as_feature(categorical: Collection[str], column: pl.Series) -> pl.Series:
    """Polars has no categories of numbers, so those become text."""
    is_coded = column.name in categorical and column.dtype.is_numeric()
    return column.cast(pl.String).str.strip_suffix(".0") if is_coded else column


def categoricals(frame: Any) -> frozenset[str]:
    """The names of the categorical columns of a pandas or Dask frame."""
    return frozenset(str(name) for name, dtype in frame.dtypes.items() if dtype == "category")


def from_pandas(frame: Any) -> pl.DataFrame:
    """Polars has no type for periods, for zones at a fixed offset or for UUIDs, so those are converted."""
    plain = {}
    for name, column in frame.items():
        if re.search(r"^period|[-+]\d\d:\d\d", str(column.dtype)):
            plain[name] = local_times(column).array
        elif column.dtype == object and any(isinstance(value, UUID) for value in column.dropna().head(1)):
            plain[name] = column.map(str, na_action="ignore")
    return pl.from_pandas(frame.assign(**plain))


def as_names(names: str | Sequence[str] | None) -> list[str]:
    listed = [] if names is None else [names] if isinstance(names, str | int) else names
    return list(dict.fromkeys(map(str, listed)))


def bytes_per_row(head: pl.DataFrame) -> dict[str, float]:
    return {column.name: max(1, column.estimated_size() / max(1, len(column))) for column in head}


def rows_per_partition(widths: Mapping[str, float], columns: Iterable[str]) -> int:
    width = sum(widths.get(name, 8) for name in columns)
    return max(1, min(PARTITION_ROWS, int(PARTITION_BYTES / max(1, width))))


def numbered_partition(start: int, frame: pl.DataFrame) -> Partition:
    return Partition(frame, start, lambda row: f"Row {start + row}")


class LazyTable(PartedTable):
    """A Polars query, which is run once for each pass."""

    def __init__(self, frame: pl.LazyFrame, categorical: frozenset[str] = frozenset()) -> None:
        self.frame, self.schema, self.categorical = frame, frame.collect_schema(), categorical
        self.widths = bytes_per_row(frame.head(100).collect(engine="streaming"))

    @cached_property
    def n_rows(self) -> int:
        return self.frame.select(pl.len()).collect(engine="streaming").item()

    def reads(self, columns: Sequence[str]) -> Iterator[Read]:
        start, size = 0, rows_per_partition(self.widths, columns)
        for batch in self.frame.select(pl.selectors.by_name(columns)).collect_batches(chunk_size=size):
            yield partial(numbered_partition, start), batch
            start += batch.height


def type_family(dtype: pl.DataType) -> str:
    """What a column holds, in words. Types of one family can share a column."""
    if dtype.is_numeric() or dtype == pl.Boolean:
        return "numbers"
    if dtype in (pl.String, pl.Categorical, pl.Enum):
        return "text"
    if dtype in (pl.Date, pl.Datetime):
        zone = getattr(dtype, "time_zone", None)
        return f"dates in {zone}" if zone else "dates"
    return "lists" if dtype in (pl.List, pl.Array) else str(dtype.base_type())


def common_type(dtypes: Iterable[pl.DataType]) -> pl.DataType:
    """The type that holds all values of these, which are of one family."""
    distinct = set(dtypes)
    if type_family(next(iter(distinct))) == "text" and len(distinct) > 1:
        return pl.String()
    return pl.concat([pl.DataFrame(schema={"": dtype}) for dtype in distinct], how="vertical_relaxed").dtypes[
        0
    ]
