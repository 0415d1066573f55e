"""The first pass over scanned points: which bags there are, how large, and what each column holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import narwhals as nw
import numpy as np
import polars as pl

from bagwise.data.arrays import Array, Bools, Floats, Ints
from bagwise.data.gathering import id_codes
from bagwise.data.labels import item_name
from bagwise.data.padding import empty_rows
from bagwise.data.table import Column, as_table, recode
from bagwise.io.scan.partitions import Partition, Partitions, as_feature, as_names, common_type, type_family
from bagwise.io.tables.sheet import FileError

MOST_CATEGORIES = 100_000


@dataclass(frozen=True)
class Layout:
    """How the `features` of any partition become a matrix with the same columns and codes."""

    features: tuple[str, ...]
    columns: tuple[Column, ...]
    dtype: np.dtype
    categorical: frozenset[str]

    def converted(self, part: Partition) -> Floats:
        if not (self.features and part.frame.height):
            return np.empty((part.frame.height, len(self.columns)), self.dtype)
        table = as_table(
            pl.DataFrame([_regular(as_feature(self.categorical, part.frame[name])) for name in self.features])
        )
        values = table.values
        if table.columns != self.columns:
            values = np.full((len(table), len(self.columns)), np.nan, self.dtype)
            place = {column.name: j for j, column in enumerate(self.columns)}
            for have, given in zip(table.columns, table.values.T, strict=True):
                if have.name in place:
                    values[:, place[have.name]] = recode(given, have, self.columns[place[have.name]])
        return values

    def values(self, part: Partition) -> Floats:
        if np.isinf(values := self.converted(part)).any():
            j = int(np.isinf(values).any(axis=0).argmax())
            problem = "the value is infinite. Correct or remove it."
            part.refuse(pl.Series(np.isinf(values[:, j])), self.columns[j].name, problem)
        return values.astype(self.dtype, copy=False)

    def padding(self, values: Floats) -> Bools:
        """The rows that are no points, as for `Bags.from_rows`."""
        return empty_rows(values) if len(self.columns) > 1 else np.zeros(len(values), bool)


def _regular(column: pl.Series) -> pl.Series:
    """Lists of one length convert far faster as an array."""
    if column.dtype == pl.List and not column.has_nulls() and column.list.len().n_unique() == 1:
        return column.list.to_array(len(column[0]))
    return column


@dataclass(frozen=True)
class Census:
    """The bags in the order of their ids. `keys` holds the ids as columns.

    A bag of nothing but padding keeps one row, which `stand_ins` has; for other bags it has -1.
    """

    keys: pl.DataFrame
    ids: Array
    sizes: Ints
    effective_sizes: Floats
    masses: Floats
    stand_ins: Ints
    layout: Layout


def read_keys(part: Partition, by: Sequence[str]) -> pl.DataFrame:
    """The id's columns under names that cannot clash: their positions."""
    keys = {}
    for position, name in enumerate(by):
        column = part.frame[name]
        if column.dtype.is_nested():
            raise FileError(f"Column {name!r} holds lists or records, which cannot name a bag.")
        column = column.fill_nan(None) if column.dtype.is_float() else column
        if column.has_nulls():
            part.refuse(column.is_null(), name, "the bag's id is missing. Fill it in or drop the row.")
        keys[str(position)] = column.cast(pl.String) if type_family(column.dtype) == "text" else column
    return pl.DataFrame(keys)


def _witnesses(column: pl.Series) -> pl.Series:
    """Enough of a column's values to describe it: each category, each length of list, or any one value."""
    family = type_family(column.dtype)
    column = (column.fill_nan(None) if column.dtype.is_float() else column).drop_nulls()
    if family in ("text", "Binary"):
        column = column.unique().cast(pl.String) if family == "text" else column.unique()
        if len(column) > MOST_CATEGORIES:
            raise FileError(
                f"Column {column.name!r} has more than {MOST_CATEGORIES:,} different values, too many for a "
                "category. If it is an id or free text, leave it out of the features."
            )
        return column
    if column.dtype == pl.List:
        return column.filter(column.list.len().is_first_distinct()).head(2)
    return column.head(1).rechunk()[[0] * bool(len(column))]  # A slice would keep the whole column alive.


def _unite(columns: list[pl.Series]) -> pl.Series:
    filled = [column for column in columns if len(column)] or columns[:1]
    if len(families := sorted({type_family(column.dtype) for column in filled})) > 1:
        raise FileError(
            f"Column {columns[0].name!r} holds {' in some parts and '.join(families[:2])} in others. "
            "Give it one type throughout."
        )
    dtype = common_type(column.dtype for column in filled)
    return _witnesses(pl.concat([column.cast(dtype) for column in filled]))


def read_weights(part: Partition, name: str, padding: Bools) -> Floats:
    """A partition's point weights. Those of padding are not looked at, and count as 1."""
    column = part.frame[name]
    if column.count() and type_family(column.dtype) != "numbers":
        raise FileError(f"Column {name!r} must hold numbers, as it gives the weights: convert it.")
    weights = np.where(padding, 1.0, column.cast(pl.Float64).to_numpy())
    bad = pl.Series(~(np.isfinite(weights) & (weights >= 0)))
    part.refuse(bad, name, "a weight must be a finite number, and not negative. Correct it.")
    return weights


# What is counted in each bag, and how the counts of partitions merge.
_COUNTS = (pl.col("size", "mass", "squares").sum(), pl.col("first").min())
_Tally = tuple[pl.DataFrame, list[pl.Series], int]


def _tally(by: Sequence[str], weight: str | None, part: Partition, padding: Bools) -> pl.DataFrame:
    keys, counted = read_keys(part, by), (~padding).astype(np.int64)
    masses = counted if weight is None else counted * read_weights(part, weight, padding)
    rows = np.arange(part.start, part.start + len(counted))
    counts = pl.DataFrame({"size": counted, "mass": masses, "squares": masses**2, "first": rows})
    return keys.hstack(counts).group_by(keys.columns).agg(*_COUNTS)


def _missing(column: pl.Series) -> pl.Series:
    """Where a column may hold no value."""
    if type_family(column.dtype) == "lists":
        column = (column.list if column.dtype == pl.List else column.arr).get(0, null_on_oob=True)
    return (column.fill_nan(None) if column.dtype.is_float() else column).is_null()


def _survey(
    by: Sequence[str],
    weight: str | None,
    read: Sequence[str],
    described: Sequence[str],
    categorical: frozenset[str],
    part: Partition,
) -> _Tally:
    """Counts of the rows that have a value in a column that is `read`, and so are surely points."""
    doubtful = np.full(part.frame.height, bool(read))
    for name in read:
        doubtful &= _missing(part.frame[name]).to_numpy()
    return (
        _tally(by, weight, part, doubtful),
        [_witnesses(as_feature(categorical, part.frame[name])) for name in described],
        int(doubtful.sum()),
    )


def _recount(by: Sequence[str], weight: str | None, layout: Layout, part: Partition) -> _Tally:
    return _tally(by, weight, part, layout.padding(layout.converted(part))), [], 0


def _merge(tallies: list[_Tally]) -> _Tally:
    if not tallies:
        raise ValueError("There are no rows, and so no bags.")
    frames, witnesses, n_doubtful = zip(*tallies, strict=True)
    counts = pl.concat([frame for frame in frames if frame.height] or frames[:1], how="vertical_relaxed")
    united = [_unite(list(columns)) for columns in zip(*witnesses, strict=True)]
    return counts.group_by(pl.selectors.digit()).agg(*_COUNTS), united, sum(n_doubtful)


def _layout(features: Sequence[str], witnesses: dict[str, pl.Series], categorical: frozenset[str]) -> Layout:
    """Converting the witnesses as a table in memory would be gives the same columns and precision."""
    tables = [as_table(_filled(witnesses[name]).to_frame()) for name in features]
    columns = tuple(column for table in tables for column in table.columns)
    firsts = [_filled(witnesses[name]).head(1) for name in features]
    return Layout(tuple(features), columns, as_table(pl.DataFrame(firsts)).values.dtype, categorical)


def _filled(witnesses: pl.Series) -> pl.Series:
    return witnesses if len(witnesses) else witnesses.extend_constant(None, 1)


def exact_ids(ids: pl.Series) -> pl.Series:
    """Ids in the type that several parts were united in, unless that may have merged two of them."""
    if ids.dtype.is_float() and (ids.abs() >= 2.0**53).any():
        raise FileError(
            f"Column {ids.name!r} has ids too large to be exact as floats, which they are in some parts. "
            "Store them as integers or as text throughout."
        )
    return ids.cast(pl.Int64 if (ids < 0).any() else pl.UInt64) if ids.dtype == pl.Int128 else ids


def take_census(parts: Partitions, by: Sequence[str], features: Sequence[str], weight: str | None) -> Census:
    """Read the ids, the weights and every feature that is not known to hold plain numbers, or else one.

    Only if some row has no value in those features are all of them read, to tell padding from points.
    """
    categorical = parts.table.categorical
    described = [name for name in features if name in categorical or not parts.schema[name].is_numeric()]
    read, roles = described or features[:1], [*by, *as_names(weight)]
    survey = partial(_survey, by, weight, read, described, categorical)
    counts, found, n_doubtful = parts.fold(survey, _merge, as_names([*roles, *read]))
    numbers = {n: pl.Series(n, [0]).cast(parts.schema[n]) for n in features if n not in described}
    layout = _layout(features, numbers | dict(zip(described, found, strict=True)), categorical)
    if n_doubtful:
        counts = parts.fold(partial(_recount, by, weight, layout), _merge, as_names([*roles, *features]))[0]
    keys = pl.DataFrame({name: exact_ids(counts[:, j].alias(name)) for j, name in enumerate(by)})
    codes, ids = id_codes(nw.from_native(keys, eager_only=True), list(by))
    order = np.argsort(codes)
    sizes, mass, squares, first = (
        counts[name].to_numpy()[order] for name in ("size", "mass", "squares", "first")
    )
    if (weightless := (sizes > 0) & (mass == 0)).any():
        culprit = item_name(int(weightless.argmax()), ids)
        raise ValueError(f"Every weight in {culprit} is zero. Give a point some weight, or drop the bag.")
    effective = np.divide(mass, squares, out=np.zeros(len(ids)), where=squares > 0) * mass
    return Census(
        keys[order],
        ids,
        sizes.clip(min=1),
        effective.clip(min=1),
        np.where(sizes, mass, 1.0),
        np.where(sizes, -1, first),
        layout,
    )
