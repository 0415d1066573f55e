"""From the label's columns to the `y` of an estimator."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

import bagwise
from bagwise.io.tables.columns.kinds import kind_of, read_amounts, read_column
from bagwise.io.tables.columns.text import read_categories
from bagwise.io.tables.names import listing
from bagwise.io.tables.sheet import FileError, Sheet, select_columns
from bagwise.io.tables.studies.opening import Tables
from bagwise.io.tables.studies.request import Request


@dataclass(frozen=True)
class Label:
    """The label's columns, their `form` (target, repeats or counts), and whether they hold classes.

    A `censored` label has a time and an event.
    """

    columns: tuple[str, ...] = ()
    form: str = "target"
    classes: bool = False
    censored: bool = False

    @property
    def roles(self) -> dict[str, list[str]]:
        columns = list(self.columns)
        return {"target": columns[:1], "event": columns[1:]} if self.censored else {self.form: columns}

    def read(self, sheet: Sheet, name: str) -> pl.Series:
        if self.censored and name == self.columns[1]:
            events = read_amounts(sheet, name)
            sheet.refuse(
                name, (events != 0) & (events != 1), "is no event. Give 1 where it happened, and else 0."
            )
            return events
        if self.form != "counts":
            return read_categories(sheet, name) if self.classes else read_amounts(sheet, name)
        counts = read_column(sheet, name, "number")
        bad = (counts < 0) | (counts != counts.round())
        sheet.refuse(name, bad, "is not a count. Use whole numbers of 0 or more.")
        return counts

    def present(self, columns: pl.DataFrame) -> pl.Series:
        """Which items have a label."""
        if self.form == "counts":
            return columns.sum_horizontal() > 0
        filled = pl.DataFrame(c.list.len() > 0 if c.dtype == pl.List else c.is_not_null() for c in columns)
        return filled.fill_null(False).sum_horizontal() >= (len(self.columns) if self.form == "target" else 1)

    def values(self, columns: pl.DataFrame) -> Any:
        """The `y` of these items."""
        if self.form == "counts":
            return bagwise.Counts(columns, None if self.classes else self._class_values())
        if self.form == "repeats" and self.classes:  # One labeller's Cat agrees with another's cat.
            cells = pl.concat(columns.get_columns()).to_frame("class")
            classes = read_categories(Sheet(Path(), cells, str), "class", ["NA"])
            return bagwise.Repeats(classes.to_numpy().reshape(columns.width, -1).T)
        if self.form == "repeats" or columns.dtypes[0] == pl.List:
            return bagwise.Repeats(columns)
        return columns.to_numpy() if columns.width > 1 else columns.to_series().to_numpy()

    def _class_values(self) -> list[float]:
        found = [re.findall(r"(?:(?<![^\s_])-)?\d+(?:\.\d+)?", name) for name in self.columns]
        if any(len(numbers) != 1 for numbers in found):
            raise ValueError(
                f"the counts in {listing(self.columns, 4)} are of classes, not of numbers. Give --property "
                "agreement or diversity, or end each column's name with the number that it counts."
            )
        return [float(numbers[0]) for numbers in found]


def find_property(name: str) -> Any:
    """The property that --property names."""
    from bagwise.multiobs.properties.derived import NAMED

    if name not in NAMED:
        raise FileError(f"There is no property {name!r} (--property). Choose from {', '.join(NAMED)}.")
    return NAMED[name]


def describe_label(tables: Tables, request: Request) -> Label:
    """What the options and the cells say about the label."""
    if not (form := next((form for form in ("target", "repeats", "counts") if getattr(request, form)), None)):
        return Label()
    try:
        columns = select_columns(tables.sheets, getattr(request, form), f"--{form}")
    except FileError as error:
        is_one_table = tables.labels is None or (request.labels == request.data and not request.labels_sheet)
        is_in_doubt = is_one_table and bool(tables.keys or request.data.is_dir())
        hint = " For labels that lie elsewhere, give --labels or --labels-sheet." * is_in_doubt
        raise FileError(f"{error}{hint}") from None
    if not (names := tuple(name for name in columns if name not in tables.keys)):
        raise FileError(f"{request.data}: {listing(tables.keys)} cannot be both the bag's id and the label.")
    sheet = tables.home(names[0])
    if request.event:
        if (
            len(both := (*names, *select_columns(tables.sheets, request.event, "--event"))) != len({*both})
            or len(both) != 2
        ):
            raise FileError(
                f"{sheet.path}: --target is the time and --event another column, not {listing(both)}."
            )
        return Label(both, censored=True)
    if form != "target" and len(names) < 2:
        raise FileError(f"{sheet.path}: --{form} needs several columns but matches only {listing(names)}.")
    if request.property:
        return Label(names, form, find_property(request.property).components[0].takes_classes)
    if form == "counts":
        sheet.notes.append(
            f"{sheet.path}: {listing(names, 3)} are taken to count the numbers in their names. "
            "If they count classes, give --property agreement."
        )
    if form == "counts" or request.classify or request.aggregate:
        return Label(names, form, request.classify)
    if (kind := kind_of(read_column(sheet, names[0]))) != "number":
        return Label(names, form, kind == "category")
    # True and false are the classes of a bag. Anywhere else they count as 1 and 0.
    can_classify = bool(tables.keys) and form == "target" and len(names) == 1 and not request.replicate
    has_truths = sheet.cells[names[0]].cast(pl.String).str.contains("(?i)true|false").any()
    return Label(names, form, can_classify and has_truths)
