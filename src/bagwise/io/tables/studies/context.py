"""Columns that may place the items in time, in space or in groups, be they features or not."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress

import polars as pl

from bagwise.io.tables.columns.dates import LIKE_DATE, named_as_date
from bagwise.io.tables.columns.kinds import kind_of, read_column
from bagwise.io.tables.columns.text import read_groups
from bagwise.io.tables.names import words
from bagwise.io.tables.sheet import FileError, Sheet
from bagwise.io.tables.studies.fields import Field, read_time
from bagwise.io.tables.studies.opening import Tables
from bagwise.io.tables.studies.per_bag import varies_in_bags

# For each meaning, the words of a column's name, and the range of its values.
MEANINGS = {
    "year": (r"^(\w+ )?(year|yr)$", 1800, 2200),
    "month": ("^month$", 1, 12),
    "day": ("^day$", 1, 31),
    "latitude": (r"\blat(itude)?\b", -90, 90),
    "longitude": (r"\b(lon|lng|long|longitude)\b", -180, 360),
    "northing": (r"northing|utm (ns?|y)$|y coord|coord\w* y$", -1e9, 1e9),
    "easting": (r"easting|utm (ew?|x)$|x coord|coord\w* x$", -1e9, 1e9),
}
SUBJECT = r"\b(id|patient|subject|donor|participant|person|animal|batch)( (no|nr|name|code))?$"


def _read_hashes(sheet: Sheet, name: str) -> pl.Series:
    ids = read_groups(sheet, name)
    return (ids.hash() % 2**52).cast(pl.Float64).set(ids.is_null(), None)


def context_fields(tables: Tables, label: Collection[str]) -> Iterator[tuple[Field, str]]:
    """Each such column, to be read as a number for each item, and its kind."""
    for name in sorted({name for sheet in tables.sheets for name in sheet.cells.columns} - set(label)):
        sheet = tables.home(name)
        cells = sheet.cells[name]
        is_dated = cells.dtype == pl.String and cells.drop_nulls()[:20].str.contains(LIKE_DATE).any()
        is_named = named_as_date(name) or any(re.search(p, words(name)) for p, _, _ in MEANINGS.values())
        with suppress(FileError):  # Nobody asked for these to be read.
            if re.search(SUBJECT, words(name)):
                hashes = _read_hashes(sheet, name)
                if not (tables.keys and sheet is tables.points and varies_in_bags(tables, hashes)):
                    yield Field(name, _read_hashes, "max"), "number"
            elif is_dated or is_named or kind_of(cells) == "date":
                kind = kind_of(read_column(sheet, name))
                if kind in ("number", "date"):
                    yield Field(name, read_time, "mean"), kind
