"""Bags from a table of points, and a value for each bag from the points or from the labels file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from bagwise.cli.reading.cells import PerBag, read_bag_ids, read_weights, show_id, tightest
from bagwise.cli.reading.inputs import Tables
from bagwise.cli.terminal import progress
from bagwise.data.aggregates import as_reduction, reduced
from bagwise.data.arrays import Ints
from bagwise.data.bags import Bags
from bagwise.data.keys import as_keys
from bagwise.data.sampling import KEY_BITS, PointHash, scramble
from bagwise.data.table import Table, as_table
from bagwise.io.columns import kind_of
from bagwise.io.sheet import FileError, Sheet, counted, listing, name_key


@dataclass(frozen=True)
class Gathered:
    """Bags in the order of their ids, and a value for each of them from each column that was asked for."""

    bags: Any
    ids: pl.DataFrame
    values: dict[PerBag, pl.Series]


def numbered(columns: Sequence[pl.Series]) -> pl.DataFrame:
    """Columns under their positions, since Polars would take a user's name such as * for a pattern."""
    return pl.DataFrame({str(position): column for position, column in enumerate(columns)})


def sorted_rows(columns: Sequence[pl.Series]) -> Ints:
    """The order that sorts rows by these columns, which is the same however the file was ordered."""
    frame = numbered([column for column in columns if kind_of(column) != "list"])
    order = frame.select(pl.arg_sort_by(frame.columns, maintain_order=True))
    return order.to_series().to_numpy().astype(np.int64)


def index_rows(keys: Sequence[pl.Series]) -> tuple[pl.DataFrame, pl.Series]:
    """The distinct ids, sorted as numbers where they all are, and where each row's id stands among them."""
    frame = numbered(keys)
    distinct = frame.unique()
    distinct = distinct[sorted_rows([tightest(column) for column in distinct])]
    codes = frame.join(distinct.with_row_index(), on=frame.columns, how="left", maintain_order="left")[
        "index"
    ]
    return pl.DataFrame(tightest(ids).alias(key.name) for ids, key in zip(distinct, keys, strict=True)), codes


def gather(
    tables: Tables,
    features: dict[str, pl.Series],
    weight: str | None,
    sampled: bool | str,
    covariates: Sequence[PerBag],
    others: Sequence[PerBag],
) -> Gathered:
    """The bags of the `features`, which are these columns of `tables.points` once typed."""
    wanted = [*covariates, *others]
    progress("Gathering the bags")
    points, labels = tables.points, tables.labels
    of_points = [
        column for column in wanted if tables.home(column.name) is points or column.name in tables.keys
    ]
    if tables.scan is not None:
        bags, ids, found = tables.scan.gather(points, tables.keys, features, weight, sampled, of_points)
        values = dict(zip(of_points, found, strict=True))
    else:
        ids, codes = index_rows([read_bag_ids(points, key) for key in tables.keys])
        weights = None if weight is None else read_weights(points, weight)
        values = {column: _reduced(points, column, codes, ids, weights) for column in of_points}
        bags = _make_bags(list(features.values()), weights, sampled, codes, ids)
    if labels is not None and any(column not in values for column in wanted):
        codes = _match(tables, labels, ids)
        values |= {column: _reduced(labels, column, codes, ids) for column in wanted if column not in values}
    if covariates:
        bags.attach(covariates=pl.DataFrame(values[column] for column in covariates))
    return Gathered(bags, ids, values)


def _make_bags(
    features: list[pl.Series],
    weights: pl.Series | None,
    sampled: bool | str,
    codes: pl.Series,
    ids: pl.DataFrame,
) -> Bags:
    """Points are sorted, so that their order in the file has no effect."""
    table = as_table(pl.DataFrame(features))
    order = _point_order(table, weights, codes.to_numpy())
    return Bags.from_table(
        replace(table, values=table.values.take(order, axis=0)),
        np.bincount(codes.to_numpy()),
        None if weights is None else weights.to_numpy()[order],
        ids=as_keys(ids.rows() if ids.width > 1 else ids.to_series().to_list()),
        id_names=tuple(ids.columns),
        sampled=sampled,
        rows=order,
    )


def _point_order(table: Table, weights: pl.Series | None, codes: Ints) -> Ints:
    """By bag, and then by a hash of the point: one sort of integers."""
    hashes = PointHash.of(table.columns, None, 0)(table.values).view(np.uint64) << np.uint64(64 - KEY_BITS)
    if weights is not None:
        hashes = scramble(hashes ^ weights.to_numpy().view(np.uint64))
    bag_bits = np.uint64(max(1, int(codes.max()).bit_length()))
    return np.argsort(codes.astype(np.uint64) << (np.uint64(64) - bag_bits) | hashes >> bag_bits)


def _reduced(
    sheet: Sheet, column: PerBag, codes: pl.Series, ids: pl.DataFrame, weights: pl.Series | None = None
) -> pl.Series:
    """A value for each bag. Gaps are passed over, as when only a bag's first row is filled in."""
    values = column.read(sheet, column.name)
    rows = pl.DataFrame({"bag": codes, "value": values}).with_row_index("row")
    if weights is not None and column.reduce not in (None, "all"):
        return _weighted(rows.with_columns(weight=weights), str(column.reduce), ids.height).alias(values.name)
    rows = rows.drop_nulls()
    value = pl.col("value")
    if column.reduce is None:
        result = value.first()
        if (clash := rows.filter(value != value.first().over("bag"))).height:
            raise _varying(sheet, column, rows, clash.row(0), ids)
    elif column.reduce == "all":
        result = value.sort() if values.dtype.is_numeric() else value
    else:
        result = getattr(value.sort(), column.reduce)()
    every_bag = pl.DataFrame({"bag": pl.int_range(ids.height, eager=True).cast(codes.dtype)})
    found = every_bag.join(rows.group_by("bag").agg(result), on="bag", how="left", maintain_order="left")
    return found["value"].alias(values.name)


def _weighted(rows: pl.DataFrame, how: str, n_bags: int) -> pl.Series:
    """Each bag's values reduced as `labeled_bags` does it, in an order that is not the file's."""
    rows, reduction = rows.drop_nulls().sort("bag", "value", "weight"), as_reduction(how)
    cuts = np.searchsorted(rows["bag"].to_numpy(), np.arange(1, n_bags))
    parts = zip(*(np.split(rows[name].to_numpy(), cuts) for name in ("value", "weight")), strict=True)
    return pl.Series([reduced(reduction, *part) for part in parts], dtype=pl.Float64)


def _varying(
    sheet: Sheet, column: PerBag, rows: pl.DataFrame, clash: tuple[Any, ...], ids: pl.DataFrame
) -> FileError:
    (row, bag, _), name = clash, column.name
    earlier, later = (str(sheet.cells[name][at])[:40] for at in (rows.filter(bag=bag)["row"][0], row))
    return FileError(
        f"{sheet.locate(row)}: column {name!r} varies within bag {show_id(ids.row(bag))!r} ({later!r} here, "
        f"{earlier!r} above). {column.remedy}"
    )


def _as_text(ids: Sequence[pl.Series]) -> pl.DataFrame:
    return numbered([column.cast(pl.String) for column in ids])


def _match(tables: Tables, labels: Sheet, ids: pl.DataFrame) -> pl.Series:
    """The bag of each row of the labels, or null. Ids that differ only in their spelling are an error."""
    ours, theirs = _as_text(list(ids)), _as_text([read_bag_ids(labels, key) for key in tables.keys])
    codes = theirs.join(ours.with_row_index(), on=ours.columns, how="left", maintain_order="left")["index"]
    unused = theirs.filter(codes.is_null()).unique(maintain_order=True)
    if not unused.height:
        return codes
    near = {_loose(row): row for row in unused.iter_rows()}
    for row in ours.join(theirs, on=ours.columns, how="anti", maintain_order="left").iter_rows():
        if (other := near.get(_loose(row))) is not None:
            raise FileError(
                f"{tables.points.path} has the bag {show_id(row)!r} where {labels.path} has "
                f"{show_id(other)!r}. Ids are matched as they are spelled: spell {listing(tables.keys)} the "
                "same way in both."
            )
    examples, bags = (listing(map(show_id, frame[:3].rows())) for frame in (unused, ours))
    if not codes.count():
        raise FileError(
            f"No id in {labels.path} (such as {examples}) is a bag of {tables.points.path} (such as {bags}). "
            "Check that --bag names the same thing in both."
        )
    labels.notes.append(
        f"{labels.path}: passed over {counted(unused.height, 'bag')} without points, such as {examples}."
    )
    return codes


def _loose(values: Sequence[str]) -> tuple[str, ...]:
    """What an id has in common with its careless spellings: 7 with 007 and 7.0, and North with north."""
    keys = (name_key(value).lstrip("0") for value in values)
    return tuple(key.rstrip("0").rstrip(".") if "." in key else key for key in keys)
