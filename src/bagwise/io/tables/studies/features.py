"""Which columns are features, and why the others are not."""

from collections.abc import Collection
from dataclasses import dataclass, field

import polars as pl

from bagwise.io.tables.columns.kinds import kind_of, read_column
from bagwise.io.tables.columns.text import read_categories
from bagwise.io.tables.names import listing, natural_key
from bagwise.io.tables.sheet import FileError, Sheet, select_columns, split_names
from bagwise.io.tables.studies.fields import Reader
from bagwise.io.tables.studies.ids import COUNTER, FEWEST_ROWS, IdFinder, is_id, says_id
from bagwise.io.tables.studies.opening import Tables
from bagwise.io.tables.studies.request import Request

_AS_ASKED, _IN_LABELS = "as asked", "in the labels file; --covariates adds it"
EXPECTED = (_AS_ASKED, _IN_LABELS)  # Reasons for leaving a column out that are no news to the user.


@dataclass
class Choice:
    """How to read each feature, and why each other column is none.

    Those of the main table are `typed` already. The rest, of the labels file, are covariates.
    """

    readers: dict[str, Reader] = field(default_factory=dict)
    typed: dict[str, pl.Series] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    ids: list[str] = field(default_factory=list)

    @property
    def covariates(self) -> list[str]:
        return [name for name in self.readers if name not in self.typed]

    def add(self, points: Sheet, name: str, read: Reader) -> None:
        self.readers[name] = read
        if name in points.cells.columns:
            self.typed[name] = read(points, name)

    def leave_out(self, name: str, reason: str, *, as_id: bool = False) -> None:
        self.readers.pop(name, None)
        self.typed.pop(name, None)
        self.left_out[name] = reason
        self.ids += [name] * as_id


def choose_features(
    tables: Tables, request: Request, barred: Collection[str], roles: Collection[str]
) -> Choice:
    """The features, sorted by name so that the file's order does not matter.

    Columns that are `barred` cannot be features, and those with other `roles` only when named in full.
    """
    points, sheets, own, choice = tables.points, tables.sheets, set(tables.points.cells.columns), Choice()
    features, covariates, dropped, categorical = (
        set(select_columns(sheets, getattr(request, option), f"--{option}"))
        for option in ("features", "covariates", "drop", "categorical")
    )
    spelled = _spelled(tables, request, barred)
    passed = {*barred, *roles, *points.bookkeeping} - spelled
    named = (features | covariates) - passed - dropped
    dropped |= own if (features - passed) & own else set()
    finders = {sheet is points: IdFinder.of(tables, sheet) for sheet in sheets}
    everything = {name for sheet in sheets for name in sheet.cells.columns}
    # The order of shop_id means nothing, while that of floor_no may.
    coded = {*filter(says_id, own - named), *categorical}.union(*(sheet.categorical for sheet in sheets))
    for name in sorted(named | (everything - {*barred, *roles}), key=natural_key):
        reason = _why_not(points, name, dropped) if name in own else _IN_LABELS
        # A pattern is no reason to learn from text that names the items.
        may_be_id, finder = name not in spelled and name not in categorical, finders[name in own]
        if reason and name not in named:
            choice.leave_out(name, reason, as_id=reason == _AS_ASKED and is_id(name))
        elif may_be_id and (reason := finder.why_id(name, text_only=name in named)):
            choice.leave_out(name, reason, as_id=name in own)
        else:
            choice.add(points, name, read_categories if name in coded else read_column)
    # What is constant or empty in a sample, or in data to predict for, may not be so elsewhere.
    for name, column in list(choice.typed.items()) if tables.scan is None and request.label() else ():
        if name not in named and (reason := _why_useless(column)):
            choice.leave_out(name, reason)
    order = sorted(choice.left_out, key=lambda name: (name not in own, natural_key(name)))
    choice.left_out = {name: choice.left_out[name] for name in order}
    return choice if choice.typed else _last_resort(points, choice)


def _spelled(tables: Tables, request: Request, barred: Collection[str]) -> set[str | None]:
    """The columns that --features or --covariates names in full."""
    parts = split_names(tables.sheets, [*request.features, *request.covariates])
    spelled = {sheet.find(part) for part in parts for sheet in tables.sheets}
    if misused := [name for name in barred if name in spelled]:
        raise FileError(
            f"{tables.home(misused[0]).path}: {listing(misused)} cannot be a feature and also the label, the "
            "bag's id or the weight. Take it out of --features and --covariates."
        )
    return spelled


def _why_not(sheet: Sheet, name: str, dropped: Collection[str]) -> str | None:
    if name in dropped:
        return _AS_ASKED
    dtype = sheet.cells[name].dtype
    if dtype == pl.Binary or (isinstance(dtype, pl.List | pl.Array) and not dtype.inner.is_numeric()):
        return "neither numbers, dates nor words"
    if name in sheet.bookkeeping:
        return "the time or number of an event" if sheet.channels else "an annotation or a coordinate"
    return None


def _why_useless(column: pl.Series) -> str | None:
    """A handful of words that never repeat are remarks, though too few to be told for free text."""
    is_remarks = kind_of(column) == "category" and column.count() < FEWEST_ROWS
    fewest = FEWEST_ROWS if is_remarks and column.drop_nulls().is_unique().all() else 3
    if column.count() < max(1, min(fewest, len(column) // 10)):
        return "almost empty" if column.count() else "empty"
    is_fixed = kind_of(column) != "list" and column[0] == column[-1] and column.eq_missing(column[:1]).all()
    return "the same in every row" if is_fixed else None


def _last_resort(sheet: Sheet, choice: Choice) -> Choice:
    """Where 1, 2, 3 is all there is to predict from, and is not named as an id, it is a measurement."""
    counters = [name for name, why in choice.left_out.items() if why == COUNTER and not is_id(name)]
    if len(counters) != 1 or _AS_ASKED in choice.left_out.values():
        reasons = "".join(f" {name!r} is left out: {why}." for name, why in list(choice.left_out.items())[:4])
        raise FileError(f"{sheet.path} has no column to predict from.{reasons} Name some with --features.")
    choice.add(sheet, counters[0], read_column)
    choice.ids.remove(counters[0])
    del choice.left_out[counters[0]]
    return choice
