"""Columns that have one value for each item, a row or a bag, and readers for those with a role."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import polars as pl

from bagwise.io.tables.columns.kinds import kind_of, read_amounts, read_column
from bagwise.io.tables.columns.text import as_written
from bagwise.io.tables.sheet import Sheet

Reader = Callable[[Sheet, str], pl.Series]


@dataclass(frozen=True)
class Field:
    """A column and its reader. It must not vary within a bag, unless `reduce` names a statistic.

    The reduction "all" gives a list of the bag's values.
    """

    name: str
    read: Reader
    reduce: str | None = None
    remedy: str = "Give each bag one value."


def numbered(columns: Sequence[pl.Series]) -> pl.DataFrame:
    """Columns under their positions, since Polars would take a user's name such as * for a pattern."""
    return pl.DataFrame({str(position): column for position, column in enumerate(columns)})


def read_as(own_name: str, kind: str | None, known: Sequence[str], sheet: Sheet, name: str) -> pl.Series:
    """A column in the terms of a model, or of a sample that was typed before."""
    return read_column(sheet, name, kind, known).alias(own_name)


def read_bag_ids(sheet: Sheet, name: str) -> pl.Series:
    ids = as_written(sheet, name)
    sheet.refuse(name, ids.is_null(), "the bag's id is missing. Fill it in or remove the row.")
    return ids


def read_kept(sheet: Sheet, name: str) -> pl.Series:
    """A column to copy to the output. Whole numbers, which a workbook stores as real ones, may be ids."""
    column = sheet.cells[name]
    is_measured = column.dtype.is_float() and (column != column.round()).any()
    return column if is_measured else as_written(sheet, name)


def read_weights(sheet: Sheet, name: str, *, complete: bool = True) -> pl.Series:
    weights = read_amounts(sheet, name)
    sheet.refuse(name, weights.is_null() & complete, "the weight is missing. Fill it in or remove the row.")
    sheet.refuse(name, weights < 0, "is negative. Give a weight of 0 or more.")
    return weights.cast(pl.Float64)


def read_exposure(sheet: Sheet, name: str) -> pl.Series:
    exposure = read_amounts(sheet, name)
    sheet.refuse(name, exposure <= 0, "is no exposure. Give an amount above 0, or remove the row.")
    return exposure.cast(pl.Float64)


def read_time(sheet: Sheet, name: str) -> pl.Series:
    column = read_column(sheet, name)
    if kind_of(column) in ("category", "list"):
        sheet.refuse(name, column.is_not_null(), "is no time. --time needs dates or numbers.")
    return column.to_physical().cast(pl.Float64)
