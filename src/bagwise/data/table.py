"""Any array or data frame as one matrix of floats, with a description of each column."""

import datetime
import uuid
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import narwhals as nw
import numpy as np
from scipy.sparse import issparse

from bagwise.data.arrays import Array, Floats, Ints
from bagwise.data.keys import exact_values, factorize, is_missing, unmasked
from bagwise.runtime.threads import thread_map

KINDS = ("number", "category", "date")
AGE, EVENT, WITHIN = "age", "event", "within"


@dataclass(frozen=True)
class Column:
    """A number; a category, held as its position in `categories`; or a date, held as seconds since 1970.

    In a frame whose d columns are numbered 0 to d - 1, `alias` is the number, by which other frames match it.
    A number has the `unit` "s" if it was a duration or a time of day. Under "h", those are taken in hours.
    Under `AGE` it is the days from a date to a bag's cutoff, and under `EVENT` so for the date of the event.
    A category under `WITHIN` names the inner bags.
    """

    name: str
    kind: str = "number"
    categories: tuple[str, ...] = ()
    alias: str = ""
    unit: str = ""

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise ValueError(f"Column {self.name!r} has the unknown kind {self.kind!r}.")


@dataclass(frozen=True)
class Table:
    """Rows of floats with NaN for missing values. Columns that are not `named` are matched by position.

    Where the rows are points, `latest` has for each column of dates the latest one in each row's bag.
    """

    values: Floats
    columns: tuple[Column, ...]
    named: bool = True
    latest: dict[str, Floats] | None = None

    def __len__(self) -> int:
        return len(self.values)

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def take(self, rows: Any) -> Table:
        latest = self.latest and {name: dates[rows] for name, dates in self.latest.items()}
        return replace(self, values=self.values[rows], latest=latest)


def as_frame(X: Any) -> nw.DataFrame | None:
    """`X` behind the narwhals interface, or None if it is not a data frame."""
    if isinstance(X, np.ndarray | list | tuple):
        return None
    # Narwhals is not shown a Dask frame, about which it would warn.
    is_dask = not isinstance(X, nw.DataFrame | nw.LazyFrame) and nw.dependencies.is_dask_dataframe(X)
    frame = None if is_dask else nw.from_native(X, pass_through=True)
    if is_dask or isinstance(frame, nw.LazyFrame):
        raise TypeError(
            "A lazy frame has no rows yet: collect or compute it, or read it with scan_bags or scan_rows."
        )
    return frame if isinstance(frame, nw.DataFrame) else None


def as_table(X: Any, wanted: Collection[str] | None = None, order: Ints | None = None) -> Table:
    """Convert an array or a frame, with its rows in this `order`. Of named columns, only those `wanted`."""
    frame = None if isinstance(X, Table) else as_frame(X)
    if frame is None:
        table = X if isinstance(X, Table) else _from_array(X)
        return (
            table if order is None else replace(table, values=table.values.take(order, axis=0), latest=None)
        )
    # Such numbers are what a frame gets from an array, so against an array or other names they say nothing.
    numbered = {*frame.columns} == {*range(len(frame.columns))}
    parts = []
    for series in frame.iter_columns():
        name = str(series.name)
        if numbered:
            found = _from_series(f"x{name}", series)
            parts += [
                (replace(column, alias=column.name.removeprefix("x")), values) for column, values in found
            ]
        elif wanted is None or name in wanted or f"{name}[0]" in wanted:
            parts += _from_series(name, series)
    return _assemble(parts, len(frame), not numbered, order)


def since(dates: Floats, origin: Floats) -> Floats:
    """Seconds from an origin, to the microsecond: below that, dates in seconds since 1970 are rounding."""
    return np.round(dates - origin, 6)


def recode(values: Floats, have: Column, want: Column) -> Floats:
    """One column's values in the codes of another. Categories that `want` lacks become NaN."""
    if have.kind == want.kind == "category":
        position = {category: code for code, category in enumerate(want.categories)}
        return _look_up(values, [position.get(category, np.nan) for category in have.categories])
    if have.kind == want.kind or np.isnan(values).all():
        return values / 3600 if (have.unit, want.unit) == ("s", "h") else values
    if (have.kind, want.kind) == ("number", "category"):
        numbers, codes = np.unique(values, return_inverse=True)
        by_number = {_number_or_nan(category): code for code, category in enumerate(want.categories)}
        if len(by_number) < len(want.categories) and (np.abs(numbers) >= 2.0**53).any():
            raise ValueError(
                f"Column {want.name!r} holds categories that are too large to tell apart as numbers. "
                "Convert it to text or to a categorical, as it was in training."
            )
        return np.array([by_number.get(number, np.nan) for number in numbers.tolist()])[codes]
    if (
        want.kind == "number"
        and have.categories
        and all(c.removeprefix("-").isdecimal() for c in have.categories)
    ):
        return _look_up(values, list(map(float, have.categories)))  # A categorical of integers.
    found = f"text such as {have.categories[0]!r}" if have.categories else f"{have.kind}s"
    expected = "categories" if want.kind == "category" else f"{want.kind}s"
    raise ValueError(f"Column {want.name!r} holds {found} where {expected} are expected: convert it.")


def stack_tables(tables: Sequence[Table]) -> Table:
    """Tables with the same columns, one under another, with their categories united."""
    first = tables[0]
    if all(table.columns == first.columns for table in tables):
        return replace(first, values=np.concatenate([table.values for table in tables]))
    parts = []
    for name in first.names:
        pieces = [(t.values[:, j], t.columns[j]) for t in tables for j in [t.names.index(name)]]
        filled = [column for values, column in pieces if not np.isnan(values).all()] or [pieces[0][1]]
        categories = sorted({category for column in filled for category in column.categories})
        united = (
            replace(filled[0], kind="category", categories=tuple(categories)) if categories else filled[0]
        )
        if any(column.kind != united.kind for column in filled):
            kinds = " and ".join(sorted({column.kind for column in filled}))
            raise ValueError(f"Column {name!r} changes its type ({kinds}): give it one type throughout.")
        parts.append((united, np.concatenate([recode(values, have, united) for values, have in pieces])))
    return _assemble(parts, sum(map(len, tables)), first.named)


def _look_up(codes: Floats, entries: Sequence[float]) -> Floats:
    return np.array([*entries, np.nan])[np.nan_to_num(codes, nan=-1).astype(np.intp)]


def _number_or_nan(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan


def _assemble(
    parts: list[tuple[Column, Array]], n_rows: int, named: bool, order: Ints | None = None
) -> Table:
    """Single precision is kept only where every measured column came in it."""
    measured = [values.dtype for column, values in parts if column.kind != "category"]
    single = np.dtype("float32") in measured and np.result_type(*measured) == np.float32
    matrix = np.empty((n_rows, len(parts)), np.float32 if single else np.float64)
    # Filling a block at a time keeps the strided writes in cache, and then moves whole rows to their places.
    height, places = max(1024, 65536 // max(1, len(parts))), np.empty(0 if order is None else n_rows, np.intp)
    if order is not None:
        places[order] = np.arange(n_rows)

    def fill(start: int) -> None:
        rows = slice(start, start + height)
        block = matrix[rows] if order is None else np.empty_like(matrix[rows])
        for position, (_, values) in enumerate(parts):
            block[:, position] = values[rows]
        if order is not None:
            matrix[places[rows]] = block

    thread_map(fill, range(0, n_rows, height), None if n_rows > 8 * height else 1)
    return Table(matrix, tuple(column for column, _ in parts), named)


@lru_cache(maxsize=16)
def _numbered_columns(n: int) -> tuple[Column, ...]:
    return tuple(Column(f"x{j}") for j in range(n))


def _from_array(X: Any) -> Table:
    if issparse(X):
        raise TypeError("Sparse input is not supported: pass X.toarray().")
    X = unmasked(X)
    array = np.asarray(X)
    if array.dtype.kind == "c":
        raise ValueError("Complex data not supported: pass the real and imaginary parts as two columns.")
    if array.ndim != 2:
        raise ValueError(
            f"Expected a 2-D table with a column per feature, got shape {array.shape}. "
            "Reshape your data with X.reshape(-1, 1) if it is a single column."
        )
    if array.dtype.kind in "biuf":
        values = array if array.dtype == np.float32 else array.astype(np.float64, copy=False)
        return Table(values, _numbered_columns(array.shape[1]), named=False)
    # Asking again for objects keeps the numbers of a mixed list from being turned into text.
    array = np.asarray(X, dtype=object) if array.dtype.kind in "US" else array
    parts = [part for j in range(array.shape[1]) for part in _from_objects(f"x{j}", array[:, j])]
    return _assemble(parts, len(array), named=False)


def local_times(series: Any) -> Any:
    """A pandas column of periods as their starts, and one of zoned times as the local clock shows them."""
    if getattr(getattr(series.dtype, "pyarrow_dtype", None), "tz", None):
        # Before pandas 3, such a column would lose its zone by going to UTC.
        series = series.array.__arrow_array__().to_pandas()
    if str(series.dtype).startswith("period["):
        return series.dt.to_timestamp()
    return series.dt.tz_localize(None) if getattr(series.dtype, "tz", None) else series


def _from_series(name: str, series: nw.Series) -> list[tuple[Column, Array]]:
    if series.implementation.is_pandas():
        series = nw.from_native(local_times(series.to_native()), series_only=True)
    dtype = series.dtype
    if dtype.is_float() or dtype.is_integer():
        values = exact_values(series)
        if values.dtype.kind in "iuf":
            return [(Column(name), values)]
        if dtype.is_integer():  # Arrow would refuse to round large ones to floats.
            return _from_objects(name, values)
    if dtype.is_numeric() or dtype == nw.Boolean:
        return [(Column(name), series.cast(nw.Float64).to_numpy().astype(float))]
    if dtype in (nw.Date, nw.Datetime):
        # The clock on the wall, not UTC, is what weekday and time of day mean.
        local = series.dt.replace_time_zone(None) if getattr(dtype, "time_zone", None) else series
        return _from_objects(name, local.to_numpy())
    if dtype in (nw.String, nw.Categorical, nw.Enum):
        return [_categorical(name, series)]
    if dtype == nw.Struct:
        raise TypeError(f"Column {name!r} holds records: give each field a column of its own.")
    if dtype == nw.Array and (matrix := series.to_numpy()).ndim == 2:
        return [(Column(f"{name}[{j}]"), entries) for j, entries in enumerate(matrix.T)]
    return _from_objects(name, series.to_numpy())


def _categorical(name: str, values: Any) -> tuple[Column, Array]:
    codes, levels = factorize(values)
    # A missing value turns pandas' whole numbers into floats, which must still name the same categories.
    whole = (int(v) if isinstance(v, float | np.floating) and float(v).is_integer() else v for v in levels)
    names, renumber = np.unique(np.array([str(level) for level in whole], object), return_inverse=True)
    return Column(name, "category", tuple(names)), np.append(renumber, np.nan)[codes]


def _from_objects(name: str, values: Array) -> list[tuple[Column, Array]]:
    """A column whose type has to be read off its values."""
    if values.dtype.kind == "M":
        return [(Column(name, "date"), (values - np.datetime64(0, "s")) / np.timedelta64(1, "s"))]
    if values.dtype.kind == "m":
        return [(Column(name, unit="s"), values / np.timedelta64(1, "s"))]
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: split column {name!r} into two.")
    present = ~is_missing(values)
    known = values[present]
    types = set(map(type, known))
    if types and all(issubclass(kind, list | tuple | np.ndarray) for kind in types):
        return _from_lists(name, known, present)
    if types == {uuid.UUID}:
        return [_categorical(name, values)]
    if any(issubclass(kind, str | bytes) for kind in types):
        if not all(issubclass(kind, str | bytes) for kind in types):
            word = next(value for value in known if isinstance(value, str | bytes))
            raise ValueError(
                f"Column {name!r} mixes text, such as {word!r}, with other values. "
                "Correct those cells, or convert the whole column to text if it is a category."
            )
        return [_categorical(name, values)]
    numbers = np.full(len(values), np.nan)
    if types and all(issubclass(kind, datetime.date) for kind in types):
        local = [day.replace(tzinfo=None) if isinstance(day, datetime.datetime) else day for day in known]
        numbers[present] = _from_objects(name, np.array(local, "datetime64[us]"))[0][1]
        return [(Column(name, "date"), numbers)]
    if types and all(issubclass(kind, datetime.time | datetime.timedelta) for kind in types):
        numbers[present] = list(map(_seconds, known))
        return [(Column(name, unit="s"), numbers)]
    try:
        numbers[present] = known
    except (TypeError, ValueError) as error:
        raise TypeError(f"Column {name!r} cannot be used as a feature: {error}") from None
    return [(Column(name), numbers)]


def _seconds(value: datetime.time | datetime.timedelta) -> float:
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    return 3600 * value.hour + 60 * value.minute + value.second + value.microsecond / 1e6


def _from_lists(name: str, lists: Array, present: Array) -> list[tuple[Column, Array]]:
    try:
        known = np.array(list(lists), dtype=float).reshape(len(lists), -1)
    except TypeError, ValueError:
        raise ValueError(
            f"Column {name!r} must hold lists of numbers of one length. Pad them, or drop the column."
        ) from None
    matrix = np.full((len(present), known.shape[1]), np.nan)
    matrix[present] = known
    return [(Column(f"{name}[{j}]"), matrix[:, j]) for j in range(matrix.shape[1])]
