"""Columns that place the data in time, space or groups, which can make shuffled folds look too good."""

import re
from dataclasses import dataclass, field

import polars as pl

from bagwise.cli.reading.cells import PerBag, read_groups, read_time
from bagwise.cli.reading.ids import FEWEST_ROWS
from bagwise.cli.reading.inputs import Tables
from bagwise.cli.reading.names import words
from bagwise.cli.reading.per_bag import numbered
from bagwise.io.columns import kind_of, read_column
from bagwise.io.dates import looks_like_date, named_as_date
from bagwise.io.sheet import FileError, Sheet

_DEGREES = (r"(^| )lat(itude)?( |$)", r"(^| )(lon|lng|long|longitude)( |$)")
_METRES = (r"northing|utm (ns?|y)$|y coord|coord\w* y$", r"easting|utm (ew?|x)$|x coord|coord\w* x$")
_SUBJECTS = r"(^| )(id|patient|subject|donor|participant|person|animal|batch)( (no|nr|name|code))?$"


@dataclass(frozen=True)
class Clues:
    """`time` sorts by its first column first. `place` is empty, or a column north and a column east.

    `subject` is empty, or the id of something that several items belong to.
    """

    time: list[str] = field(default_factory=list)
    place: list[str] = field(default_factory=list)
    in_degrees: bool = False
    subject: list[str] = field(default_factory=list)

    @property
    def names(self) -> list[str]:
        return [*self.time, *self.place, *self.subject]

    @property
    def columns(self) -> list[PerBag]:
        """How to read each of the `names` as numbers."""
        places = [PerBag(name, read_time, "mean") for name in (*self.time, *self.place)]
        return places + [PerBag(name, _read_hashes, "max") for name in self.subject]


def _read_hashes(sheet: Sheet, name: str) -> pl.Series:
    ids = read_groups(sheet, name)
    return (ids.hash() % 2**52).cast(pl.Float64).set(ids.is_null(), None)


def find_clues(tables: Tables, label: tuple[str, ...]) -> Clues:
    """Look in both tables, among features and other columns alike."""
    names = sorted({name for sheet in tables.sheets for name in sheet.cells.columns} - set(label))

    def first(pattern: str, low: float = -1e9, high: float = 1e9) -> list[str]:
        named = (name for name in names if re.search(pattern, words(name)))
        typed = ((name, _typed(tables, name)) for name in named)
        return [name for name, v in typed if kind_of(v) == "number" and v.is_between(low, high).all()][:1]

    dates = [name for name in names if _may_be_date(tables, name) and kind_of(_typed(tables, name)) == "date"]
    year, month, day = (
        first(r"^(\w+ )?(year|yr)$", 1800, 2200),
        first("^month$", 1, 12),
        first("^day$", 1, 31),
    )
    time = dates[:1] or ([*year, *month, *(day if month else [])] if year or (month and day) else [])
    subject = _subject(tables, [name for name in names if re.search(_SUBJECTS, words(name))])
    if len(degrees := first(_DEGREES[0], -90, 90) + first(_DEGREES[1], -180, 360)) == 2:
        return Clues(time, degrees, in_degrees=True, subject=subject)
    metres = first(_METRES[0]) + first(_METRES[1])
    return Clues(time, metres if len(metres) == 2 else [], subject=subject)


def _subject(tables: Tables, names: list[str]) -> list[str]:
    """Of the columns whose values recur from item to item, the one with the most values."""
    n_values = {}
    for name in names:
        cells = tables.home(name).cells
        if (ids := cells[name]).dtype.is_nested() or ids.dtype == pl.Binary:
            continue
        if tables.keys:
            pairs = numbered([ids, *(cells[key] for key in tables.keys)]).drop_nulls().unique()
            if pairs.drop("0").is_duplicated().any():
                continue
            ids = pairs["0"]
        if FEWEST_ROWS <= ids.drop_nulls().n_unique() < ids.count():
            n_values[name] = ids.n_unique()
    return sorted(n_values, key=n_values.__getitem__)[-1:]


def _may_be_date(tables: Tables, name: str) -> bool:
    column = tables.home(name).cells[name]
    if column.dtype == pl.String and looks_like_date(column.drop_nulls()[:20]).any():
        return True
    return column.dtype in (pl.Date, pl.Datetime) or named_as_date(name)


def _typed(tables: Tables, name: str) -> pl.Series:
    """A column's values; text for one that cannot be read, as nobody asked for it to be."""
    try:
        column = read_column(tables.home(name), name)
    except FileError:
        return pl.Series(dtype=pl.String)
    return column if column.count() else pl.Series(dtype=pl.String)
