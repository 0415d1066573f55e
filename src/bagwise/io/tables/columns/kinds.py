"""The kind of a column. All its cells decide it, unless a model has decided already."""

import math
from collections.abc import Sequence
from datetime import datetime

import polars as pl

from bagwise.io.tables.columns import dates
from bagwise.io.tables.columns.numbers import parse_numbers, plain_numbers, require_one_unit
from bagwise.io.tables.columns.text import filled_text, read_categories
from bagwise.io.tables.sheet import FileError, Sheet

_VERSION = r"^\d+(\.(0|[1-9]\d{0,2})){2}$"
_CODE = r"^\d\d+E\d+$"  # A well or a lot. No program writes an exponent so.


def kind_of(column: pl.Series) -> str:
    """Whether each value of a typed column is a number, date, duration, list or category."""
    if column.dtype.is_temporal():
        return "duration" if column.dtype in (pl.Time, pl.Duration) else "date"
    return "number" if column.dtype.is_numeric() else "list" if column.dtype.is_nested() else "category"


def read_column(sheet: Sheet, name: str, kind: str | None = None, known: Sequence[str] = ()) -> pl.Series:
    """A typed column, with null for missing values. Categories take the spellings that are `known`.

    A cell that does not fit `kind`, or the kind of most other cells, is an error that gives its place.
    """
    column = sheet.cells[name].alias("")  # Polars would take a name such as ^a$ for a pattern.
    if kind == "category" or (kind is None and column.dtype in (pl.Categorical, pl.Enum)):
        return read_categories(sheet, name, known)
    is_text = column.dtype in (pl.String, pl.Categorical, pl.Enum, pl.Null)
    column = _from_text(sheet, name, kind) if is_text else _from_typed(sheet, name, column)
    if column.dtype.is_float():
        if not math.isfinite(column.sum()):
            sheet.refuse(name, column.is_infinite(), "is infinite. Give a finite number, or empty the cell.")
            column = column.fill_nan(None)
        if kind in (None, "date"):
            column = dates.dates_from_numbers(sheet, name, column, expected=kind == "date")
    if sheet.dialect.legacy and kind_of(column) == "duration":
        # Such a model took a workbook's times of day for dates. Of numbers, its encoder knows the unit.
        day_zero = datetime(1904, 1, 1) if "1904" in sheet.traits else datetime(1899, 12, 31)
        return (day_zero + column if kind == "date" else column).alias(name)
    if kind is None or kind_of(column) == kind:
        return column.alias(name)
    sheet.refuse(name, column.is_not_null(), f"is not a {kind}, as this column must be.")
    dtype = {"date": dates.DATETIME, "duration": dates.DURATION}.get(kind, pl.Float64)
    return pl.Series(name, [None] * len(column), dtype)


def read_amounts(sheet: Sheet, name: str) -> pl.Series:
    """Labels or weights, which must be numbers. Durations count in hours."""
    column = sheet.cells[name]
    is_text = column.dtype == pl.String
    if kind_of(column) == "duration" or (is_text and _likeliest(filled_text(column[:5000])) == "duration"):
        return _hours(read_column(sheet, name, "duration")).alias(name)
    return read_column(sheet, name, "number")


def _hours(durations: pl.Series) -> pl.Series:
    return durations.dt.total_microseconds() / 3.6e9


def _from_typed(sheet: Sheet, name: str, column: pl.Series) -> pl.Series:
    dtype = column.dtype
    if dtype == pl.Float32 or (isinstance(dtype, pl.List | pl.Array) and dtype.inner.is_numeric()):
        return column
    if dtype.is_nested() or dtype in (pl.Binary, pl.Object):
        raise FileError(f"{sheet.path}, column {name!r} holds {dtype}, which is no feature. Use --drop.")
    if kind_of(column) == "duration":
        return column.cast(dates.DURATION)
    if dtype.is_temporal():
        return (column.dt.replace_time_zone(None) if dtype == pl.Datetime else column).cast(dates.DATETIME)
    return column.cast(pl.Float64)


def _likeliest(text: pl.Series, kind: str | None = None) -> str:
    """What most of the first cells look like; or the `kind` that is asked for, if any of them does."""
    head = text.drop_nulls()[:1000]
    for found, pattern in (("date", dates.LIKE_DATE), ("duration", dates.LIKE_DURATION)):
        if head.str.contains(pattern).sum() > (0 if kind == found else len(head) / 2):
            return found
    return "duration" if len(head) and head.str.contains(r"^-?\d+ days$").all() else "number"


def _parsed(sheet: Sheet, name: str, text: pl.Series, kind: str | None) -> pl.Series:
    """The values of the likeliest kind, with null for the cells of any other."""
    if (found := _likeliest(text, kind)) == "date":
        return dates.parse_dates(sheet, name, text)
    if found == "duration" and not sheet.dialect.legacy:
        return dates.parse_durations(text)
    numbers = parse_numbers(sheet, name, text)
    if sheet.dialect.legacy:
        durations = dates.parse_durations(text)
        return numbers.fill_null(_hours(durations)) if numbers.count() else durations
    return numbers if kind else numbers.set(text.str.contains(_CODE).fill_null(False), None)


def _are_names(distinct: pl.Series) -> bool:
    """Words; or versions such as 1.2.0, if one ends in a single digit, as no date and no number does."""
    versions = distinct.filter(distinct.str.contains(_VERSION))
    are_versions = 2 * len(versions) > len(distinct) and versions.str.contains(r"\.\d$").any()
    return are_versions or not distinct.str.contains(r"(?i)\d|true|false").any()


def _from_text(sheet: Sheet, name: str, kind: str | None) -> pl.Series:
    column = sheet.cells[name].alias("").cast(pl.String)
    if (values := plain_numbers(column)) is not None or (values := dates.plain_dates(column)) is not None:
        return values
    if kind is None and _are_names(column.unique().drop_nulls()):
        return read_categories(sheet, name)
    values = _parsed(sheet, name, text := filled_text(column), kind)
    strays, noun = text.is_not_null() & values.is_null(), kind or kind_of(values)
    if kind is not None:
        sheet.refuse(name, strays, f"is not a {noun}, as this column must be. Correct or empty the cell.")
    if values.count() < strays.sum() and values.drop_nulls().n_unique() <= 2 * text.filter(strays).n_unique():
        return read_categories(sheet, name)
    remedy = "Remove the row if it gives units; otherwise correct" if strays[0] else "Correct"
    sheet.refuse(
        name,
        strays,
        f"is not a {noun}, unlike {values.count():,} other cells. {remedy} or empty the cell, "
        f"or, if the column holds categories, give --categorical {name!r}.",
    )
    if kind_of(values) == "number" and not sheet.dialect.legacy:
        require_one_unit(sheet, name, text, values)
    return values
