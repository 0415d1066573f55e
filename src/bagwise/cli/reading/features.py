"""Which columns are features, and why the others are not."""

from collections.abc import Collection
from dataclasses import dataclass, field

import polars as pl

from bagwise.cli.reading.ids import COUNTER, FEWEST_ROWS, IdFinder, is_id, says_id
from bagwise.cli.reading.inputs import Tables
from bagwise.cli.reading.names import natural_key, split_names
from bagwise.cli.request import Request
from bagwise.io.columns import kind_of, read_column
from bagwise.io.sheet import FileError, Sheet, listing, name_key


@dataclass
class Choice:
    """The typed features of the main table, those of the labels file, and why each other column is none."""

    used: list[pl.Series] = field(default_factory=list)
    covariates: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    ids: list[str] = field(default_factory=list)
    categorical: list[str] = field(default_factory=list)

    def read(self, sheet: Sheet, name: str) -> pl.Series:
        return read_column(sheet, name, "category" if name in self.categorical else None)


def choose_features(
    tables: Tables, request: Request, barred: Collection[str], roles: Collection[str]
) -> Choice:
    """The features, sorted by name so that the file's order does not matter.

    Columns that are `barred` cannot be features, and those with other `roles` only when named in full.
    """
    points, choice = tables.points, Choice(categorical=tables.select(request.categorical, "--categorical"))
    dropped, own = tables.select(request.drop, "--drop"), points.cells.columns
    named, extra = (_named(tables, request, option, barred, roles) for option in ("features", "covariates"))
    finder, forced = IdFinder.of(tables, points), {*named, *extra} - set(dropped)
    # A pattern is no reason to learn from text that names the items.
    for name in sorted(forced - set(choice.categorical) - _spelled(request, forced), key=natural_key):
        judge = finder if name in own else IdFinder.of(tables, tables.home(name))
        if reason := judge.why_id(name, text_only=True):
            choice.left_out[name] = reason
            choice.ids += [name] * (name in own)
            forced.remove(name)
    choice.covariates = sorted(forced - set(own), key=natural_key)
    for name in sorted(own, key=natural_key):
        if name in forced:
            choice.used.append(choice.read(points, name))
        elif name in barred or name in roles or name in choice.left_out:
            continue
        elif name in dropped or set(named) & set(own):
            choice.left_out[name] = "as asked"
            choice.ids += [name] * is_id(name)
        elif name not in choice.categorical and (reason := finder.why_id(name)):
            choice.left_out[name] = reason
            choice.ids.append(name)
        else:
            _consider(points, name, choice, tables.scan is not None)
    if not choice.used:
        _last_resort(points, choice)
    for name in () if tables.labels is None else tables.labels.cells.columns:
        if name not in (*barred, *roles, *choice.covariates, *own, *choice.left_out):
            choice.left_out[name] = "in the labels file; --covariates adds it"
    return choice


def _spelled(request: Request, names: Collection[str]) -> set[str]:
    """Those of these columns that --features or --covariates gives in full."""
    keys = set(map(name_key, split_names([*request.features, *request.covariates], list(names))))
    return {name for name in names if name_key(name) in keys}


def _named(
    tables: Tables, request: Request, option: str, barred: Collection[str], roles: Collection[str]
) -> list[str]:
    """The columns that an option names. A pattern passes over columns that have another role."""
    names = tables.select(getattr(request, option), f"--{option}")
    spelled = set(map(name_key, split_names(getattr(request, option), names)))
    if misused := [name for name in barred if name_key(name) in spelled]:
        raise FileError(
            f"{tables.home(misused[0]).path}: {listing(misused)} cannot be a feature and also the label, the "
            f"bag's id or the weight. Take it out of --{option}."
        )
    return [name for name in names if name_key(name) in spelled or name not in (*barred, *roles)]


def _consider(sheet: Sheet, name: str, choice: Choice, is_sample: bool) -> None:
    dtype = sheet.cells[name].dtype
    if dtype == pl.Binary or (isinstance(dtype, pl.List | pl.Array) and not dtype.inner.is_numeric()):
        choice.left_out[name] = "neither numbers, dates nor words"
        return
    # The order of shop_id means nothing, while that of floor_no may.
    if says_id(name) and name not in choice.categorical:
        choice.categorical.append(name)
    column = choice.read(sheet, name)
    if is_sample:  # What is constant or empty here may not be in the other rows.
        choice.used.append(column)
    elif (n_filled := column.count()) < max(1, min(_fewest_filled(column), len(column) // 10)):
        choice.left_out[name] = "almost empty" if n_filled else "empty"
    elif kind_of(column) != "list" and column[0] == column[-1] and column.eq_missing(column[:1]).all():
        choice.left_out[name] = "the same in every row"
    else:
        choice.used.append(column)


def _fewest_filled(column: pl.Series) -> int:
    """A handful of words that never repeat are remarks, though too few to be told for free text."""
    is_remarks = kind_of(column) == "category" and column.count() < FEWEST_ROWS
    return FEWEST_ROWS if is_remarks and column.drop_nulls().is_unique().all() else 3


def _last_resort(sheet: Sheet, choice: Choice) -> None:
    """Where 1, 2, 3 is all there is to predict from, and is not named as an id, it is a measurement."""
    counters = [name for name, why in choice.left_out.items() if why == COUNTER and not is_id(name)]
    if len(counters) != 1 or "as asked" in choice.left_out.values():
        reasons = "".join(f" {name!r} is left out: {why}." for name, why in list(choice.left_out.items())[:4])
        raise FileError(f"{sheet.path} has no column to predict from.{reasons} Name some with --features.")
    choice.used.append(choice.read(sheet, counters[0]))
    choice.ids.remove(counters[0])
    del choice.left_out[counters[0]]
