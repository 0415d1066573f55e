"""The first pass over scanned points: which bags there are, how large, and what each column holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import narwhals as nw
import numpy as np
import polars as pl

from bagwise.data.arrays import Array, Floats, Ints
from bagwise.data.gathering import id_codes
from bagwise.data.table import Column, as_table, recode
from bagwise.io.scan.partitions import Partition, Partitions, common_type, type_family
from bagwise.io.sheet import FileError

MOST_CATEGORIES = 100_000


@dataclass(frozen=True)
class Layout:
    """How the `features` of any partition become a matrix with the same columns and codes."""

    features: tuple[str, ...]
    columns: tuple[Column, ...]
    dtype: np.dtype

    def values(self, part: Partition) -> Floats:
        if not self.features:
            return np.empty((part.frame.height, 0), self.dtype)
        table = as_table(pl.DataFrame([_regular(part.frame[name]) for name in self.features]))
        values = table.values
        if table.columns != self.columns:
            values = np.full((len(table), len(self.columns)), np.nan, self.dtype)
            place = {column.name: j for j, column in enumerate(self.columns)}
            for have, given in zip(table.columns, table.values.T, strict=True):
                if have.name in place:
                    values[:, place[have.name]] = recode(given, have, self.columns[place[have.name]])
        if np.isinf(values).any():
            j = int(np.isinf(values).any(axis=0).argmax())
            problem = "the value is infinite. Correct it, or leave a gap."
            part.refuse(pl.Series(np.isinf(values[:, j])), self.columns[j].name, problem)
        return values.astype(self.dtype, copy=False)


def _regular(column: pl.Series) -> pl.Series:
    """Lists of one length convert far faster as an array."""
    if column.dtype == pl.List and not column.has_nulls() and column.list.len().n_unique() == 1:
        return column.list.to_array(len(column[0]))
    return column


@dataclass(frozen=True)
class Census:
    """The bags in the order of their ids. `keys` holds the ids as columns."""

    keys: pl.DataFrame
    ids: Array
    sizes: Ints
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


_Tally = tuple[pl.DataFrame, list[pl.Series]]


def _count(by: Sequence[str], described: Sequence[str], part: Partition) -> _Tally:
    keys = read_keys(part, by)
    sizes = keys.group_by(keys.columns).agg(size=pl.len().cast(pl.Int64))
    return sizes, [_witnesses(part.frame[name]) for name in described]


def _merge(tallies: list[_Tally]) -> _Tally:
    if not tallies:
        raise ValueError("There are no rows, and so no bags.")
    counted = [sizes for sizes, _ in tallies if sizes.height] or [tallies[0][0]]
    sizes = pl.concat(counted, how="vertical_relaxed")
    witnesses = [_unite(list(columns)) for columns in zip(*(found for _, found in tallies), strict=True)]
    return sizes.group_by(sizes.columns[:-1]).agg(pl.col("size").sum()), witnesses


def _layout(features: Sequence[str], witnesses: dict[str, pl.Series]) -> Layout:
    """Converting the witnesses as a table in memory would be gives the same columns and precision."""
    tables = [as_table(_filled(witnesses[name]).to_frame()) for name in features]
    columns = tuple(column for table in tables for column in table.columns)
    firsts = [_filled(witnesses[name]).head(1) for name in features]
    return Layout(tuple(features), columns, as_table(pl.DataFrame(firsts)).values.dtype)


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


def take_census(parts: Partitions, by: Sequence[str], features: Sequence[str]) -> Census:
    """Read the ids and every feature that is not known to hold plain numbers."""
    described = [name for name in features if not parts.schema[name].is_numeric()]
    sizes, found = parts.fold(partial(_count, by, described), _merge, [*by, *described])
    keys = pl.DataFrame(
        {name: exact_ids(ids.alias(name)) for name, ids in zip(by, sizes[:, :-1], strict=True)}
    )
    codes, ids = id_codes(nw.from_native(keys, eager_only=True), list(by))
    order = np.argsort(codes)
    numbers = {n: pl.Series(n, [0]).cast(parts.schema[n]) for n in features if n not in described}
    layout = _layout(features, numbers | dict(zip(described, found, strict=True)))
    return Census(keys[order], ids, sizes["size"].to_numpy()[order], layout)
