"""A table as it stands in a file: its cells, and the place that each row came from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

import polars as pl

from bagwise.io.tables.names import match_name, natural_key, offer

# 1.234 may be a whole number; missing values have a mark of their own; the year that day numbers count from.
Trait = Literal["semicolons", "nulls", "1900", "1904"]


class FileError(ValueError):
    """Bad input, with a message that already names the file."""


class NoRowsError(FileError):
    """A file has a header and nothing below it."""


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """The user's answers to what a file may leave open, and then those of the model that it is read for.

    A `legacy` model, from a file of format 1, gets the readings that it was fitted on.
    """

    decimal: Literal["point", "comma"] | None = None
    dates: Literal["day-first", "month-first"] | None = None
    encoding: str | None = None
    sheet: str | None = None
    channels: Literal["marker", "detector"] = "marker"
    compensation: Literal["auto", "off"] = "auto"
    model_columns: Sequence[str] = ()
    legacy: bool = False


@dataclass(frozen=True)
class Sheet:
    """Cells as they were written: text, unless the format has types of its own.

    `locate` turns a row number into a place such as "yield.csv, line 12". `notes` collects what was
    set aside or repaired. The file may declare columns of numbers `categorical`, or mere `bookkeeping`.
    `channels` has the detector and the marker behind each column of an FCS file.
    """

    path: Path
    cells: pl.DataFrame
    locate: Callable[[int], str]
    dialect: Dialect = field(default_factory=Dialect)
    traits: frozenset[Trait] = frozenset()
    notes: list[str] = field(default_factory=list)
    categorical: frozenset[str] = frozenset()
    bookkeeping: frozenset[str] = frozenset()
    channels: dict[str, tuple[str, str]] = field(default_factory=dict)

    def find(self, name: str) -> str | None:
        """The column of this name, whatever its spacing and letter case; or else that channel."""
        channels = [column for column, names in self.channels.items() if match_name(name, list(names))]
        return match_name(name, self.cells.columns) or (channels[0] if len(channels) == 1 else None)

    def require(self, name: str, role: str) -> str:
        """As `find`, but the column must be there; `role` says who asked for it."""
        if (found := self.find(name)) is None:
            raise FileError(f"{self.path} has no column {name!r} ({role}). {offer(name, self.cells.columns)}")
        return found

    def take(self, rows: pl.Series) -> Sheet:
        """These rows, which still know their places."""
        locate = self.locate
        return replace(self, cells=self.cells[rows], locate=lambda row: locate(rows[row]))

    def refuse(self, name: str, bad: pl.Series, problem: str) -> None:
        """Raise an error for the first cell of a column where `bad` is true, if there is one."""
        if len(rows := bad.arg_true()):
            cell = self.cells[name][rows[0]]
            shown = "" if cell is None else f" {str(cell)[:40] + '...' * bool(str(cell)[40:])!r}"
            others = f" (and {len(rows) - 1:,} more)" if shown and len(rows) > 1 else ""
            raise FileError(f"{self.locate(rows[0])}, column {name!r}:{shown}{others} {problem}")


def split_names(sheets: Sequence[Sheet], typed: Sequence[str]) -> list[str]:
    """An option's comma-separated parts. A column's own name may hold a comma."""
    split = ([text] if any(sheet.find(text) for sheet in sheets) else text.split(",") for text in typed)
    return [part.strip() for parts in split for part in parts]


def matching(sheets: Sequence[Sheet], typed: Sequence[str]) -> list[str]:
    """The columns that an option names, as far as they are there."""
    return list(dict.fromkeys(name for part in split_names(sheets, typed) for name in _matches(sheets, part)))


def _matches(sheets: Sequence[Sheet], part: str) -> list[str]:
    """The column called `part`, or else its entries or those that it matches as a pattern, sorted."""
    if found := next(filter(None, (sheet.find(part) for sheet in sheets)), None):
        return [found]
    matches = {
        column
        for sheet in sheets
        for column in sheet.cells.columns
        if any(fnmatchcase(n.casefold(), part.casefold()) for n in (column, *sheet.channels.get(column, ())))
        or column.startswith(f"{part}[")
    }
    return sorted(matches, key=natural_key)


def select_columns(sheets: Sequence[Sheet], typed: Sequence[str], option: str) -> list[str]:
    """As `matching`, but every part must name a column."""
    parts = split_names(sheets, typed)
    for part in list(filter(None, parts)) or parts:
        if not _matches(sheets, part):
            paths = dict.fromkeys(str(sheet.path) for sheet in sheets)
            verb = "has" if len(paths) == 1 else "have"
            names = list(dict.fromkeys(name for sheet in sheets for name in sheet.cells.columns))
            raise FileError(
                f"{' and '.join(paths)} {verb} no column {part!r} ({option}). {offer(part, names)}"
            )
    return matching(sheets, typed)
