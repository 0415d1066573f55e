"""Bags from a table of points, and a value for each bag from the points or from the labels file."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from bagwise.data.aggregates import as_reduction, reduced
from bagwise.data.arrays import Ints
from bagwise.data.bags import Bags
from bagwise.data.keys import as_keys
from bagwise.data.progress import log
from bagwise.data.sampling import KEY_BITS, PointHash, scramble
from bagwise.data.table import Table, as_table
from bagwise.io.tables.columns.text import tightest
from bagwise.io.tables.names import counted, listing, name_key
from bagwise.io.tables.sheet import FileError, Sheet
from bagwise.io.tables.studies.fields import Field, numbered, read_bag_ids, read_weights
from bagwise.io.tables.studies.opening import Tables


def index_rows(keys: Sequence[pl.Series]) -> tuple[pl.DataFrame, pl.Series]:
    """The distinct ids, sorted as numbers where they all are, and where each row's id stands among them."""
    frame = numbered(keys)
    distinct = frame.unique()
    distinct = distinct[pl.DataFrame(map(tightest, distinct)).with_row_index().sort(frame.columns)["index"]]
    return pl.DataFrame(
        tightest(ids).alias(key.name) for ids, key in zip(distinct, keys, strict=True)
    ), _find(frame, distinct)


def _find(rows: pl.DataFrame, among: pl.DataFrame) -> pl.Series:
    return rows.join(among.with_row_index(), on=rows.columns, how="left", maintain_order="left")["index"]


def varies_in_bags(tables: Tables, column: pl.Series) -> bool:
    """Whether a column of the points has several values in some bag."""
    rows = numbered([column, *(tables.points.cells[key] for key in tables.keys)]).drop_nulls().unique()
    return bool(rows.drop("0").is_duplicated().any())


def gather(
    tables: Tables,
    features: dict[str, pl.Series],
    weight: str | None,
    sampled: bool | str,
    wanted: Sequence[Field],
) -> tuple[Any, pl.DataFrame, dict[Field, pl.Series]]:
    """The bags of the typed `features`, in the order of their ids; those ids; and the `wanted` values."""
    log.info("Gathering the bags")
    points, labels = tables.points, tables.labels
    of_points = [field for field in wanted if tables.home(field.name) is points or field.name in tables.keys]
    if tables.scan is not None:
        bags, ids, values = tables.scan.gather(points, tables.keys, features, weight, sampled, of_points)
    else:
        ids, codes = index_rows([read_bag_ids(points, key) for key in tables.keys])
        weights = None if weight is None else read_weights(points, weight)
        values = {field: _reduced(points, field, codes, ids, weights) for field in of_points}
        table = as_table(pl.DataFrame(list(features.values())))
        order = _point_order(table, weights, codes.to_numpy())
        bags = Bags.from_table(
            replace(table, values=table.values.take(order, axis=0)),
            np.bincount(codes.to_numpy()),
            None if weights is None else weights.to_numpy()[order],
            ids=as_keys(ids.rows() if ids.width > 1 else ids.to_series().to_list()),
            id_names=tables.keys,
            sampled=sampled,
            rows=order,
        )
    if labels is not None and (of_labels := [field for field in wanted if field not in values]):
        codes = _match(tables, labels, ids)
        values |= {field: _reduced(labels, field, codes, ids) for field in of_labels}
    return bags, ids, values


def _point_order(table: Table, weights: pl.Series | None, codes: Ints) -> Ints:
    """By bag, and then by a hash of the point, so that the file's order has no effect."""
    hashes = PointHash.of(table.columns, None, 0)(table.values).view(np.uint64) << np.uint64(64 - KEY_BITS)
    if weights is not None:
        hashes = scramble(hashes ^ weights.to_numpy().view(np.uint64))
    bag_bits = np.uint64(max(1, int(codes.max()).bit_length()))
    return np.argsort(codes.astype(np.uint64) << (np.uint64(64) - bag_bits) | hashes >> bag_bits)


def _reduced(
    sheet: Sheet, field: Field, codes: pl.Series, ids: pl.DataFrame, weights: pl.Series | None = None
) -> pl.Series:
    """A value for each bag. Missing ones are passed over, as when only a bag's first row is filled in."""
    values, value = field.read(sheet, field.name), pl.col("value")
    rows = pl.DataFrame({"bag": codes, "value": values, "weight": weights if weights is not None else 1.0})
    rows = rows.with_row_index("row").drop_nulls()
    if field.reduce is None and (clash := rows.filter(value != value.first().over("bag"))).height:
        row, bag = clash["row", "bag"].row(0)
        earlier, later = (
            str(sheet.cells[field.name][at])[:40] for at in (rows.filter(bag=bag)["row"][0], row)
        )
        raise FileError(
            f"{sheet.locate(row)}: column {field.name!r} varies within bag {listing([ids.row(bag)])} "
            f"({later!r} here, {earlier!r} above). {field.remedy}"
        )
    if field.reduce and field.reduce != "all":  # Sorted, so that sums do not depend on the file's order.
        rows, reduction = rows.sort("bag", "value", "weight"), as_reduction(field.reduce)
        cuts = np.searchsorted(rows["bag"].to_numpy(), np.arange(1, ids.height))
        parts = zip(*(np.split(rows[name].to_numpy(), cuts) for name in ("value", "weight")), strict=True)
        return pl.Series(values.name, [reduced(reduction, *part) for part in parts], pl.Float64)
    result = value.first() if field.reduce is None else value.sort() if values.dtype.is_numeric() else value
    found = rows.group_by("bag").agg(result)
    every_bag = pl.int_range(ids.height, dtype=pl.UInt32, eager=True).to_frame("bag")
    return found["value"].gather(_find(every_bag, found.select("bag"))).alias(values.name)


def _match(tables: Tables, labels: Sheet, ids: pl.DataFrame) -> pl.Series:
    """The bag of each row of the labels, or null. Ids that differ only in their spelling are an error."""
    ours = numbered(list(ids)).cast(pl.String)
    theirs = numbered([read_bag_ids(labels, key) for key in tables.keys]).cast(pl.String)
    codes = _find(theirs, ours)
    if not (unused := theirs.filter(codes.is_null()).unique(maintain_order=True).rows()):
        return codes
    near = {_loose(row): row for row in unused}
    for row in ours.join(theirs, on=ours.columns, how="anti", maintain_order="left").iter_rows():
        if (other := near.get(_loose(row))) is not None:
            raise FileError(
                f"{tables.points.path} has the bag {listing([row])} where {labels.path} has "
                f"{listing([other])}. Ids are matched as they are spelled: spell {listing(tables.keys)} the "
                "same way in both."
            )
    if not codes.count():
        raise FileError(
            f"No id in {labels.path} (such as {listing(unused[:3])}) is a bag of {tables.points.path} (such "
            f"as {listing(ours[:3].rows())}). Check that --bag names the same thing in both."
        )
    passed = f"{counted(len(unused), 'bag')} without points, such as {listing(unused[:3])}"
    labels.notes.append(f"{labels.path}: passed over {passed}.")
    return codes


def _loose(values: Sequence[str]) -> tuple[str, ...]:
    """What an id has in common with its careless spellings: 7 with 007 and 7.0, and North with north."""
    keys = (name_key(value).lstrip("0") for value in values)
    return tuple(key.rstrip("0").rstrip(".") if key.count(".") == 1 else key for key in keys)
