"""From the label's columns to the `y` of an estimator, and the estimator that suits it."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

import bagwise
from bagwise.cli.reading.inputs import Tables
from bagwise.cli.request import Request
from bagwise.io.columns import kind_of, read_categories, read_column
from bagwise.io.sheet import FileError, Sheet, listing


@dataclass(frozen=True)
class Label:
    """The label's columns, their `form` (target, repeats or counts), and whether they hold classes."""

    columns: tuple[str, ...]
    form: str
    classes: bool

    def read(self, sheet: Sheet, name: str) -> pl.Series:
        if self.form == "counts":
            counts = read_column(sheet, name, "number")
            if (bad := (counts < 0) | (counts != counts.round())).any():
                raise sheet.fault(name, bad, "is not a count. Use whole numbers of 0 or more.")
            return counts
        return read_categories(sheet, name) if self.classes else read_column(sheet, name, "number")

    def present(self, items: pl.DataFrame) -> pl.Series:
        """Which items have a label."""
        columns = items[list(self.columns)]
        if self.form == "counts":
            return columns.sum_horizontal() > 0
        filled = pl.DataFrame(c.list.len() > 0 if c.dtype == pl.List else c.is_not_null() for c in columns)
        return filled.fill_null(False).sum_horizontal() >= (len(self.columns) if self.form == "target" else 1)

    def values(self, items: pl.DataFrame) -> Any:
        """The `y` of these items."""
        columns = items[list(self.columns)]
        if self.form == "counts":
            return bagwise.Counts(columns, None if self.classes else self._class_values())
        if self.form == "repeats" and self.classes:
            columns = _spelled_alike(columns)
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


def _spelled_alike(columns: pl.DataFrame) -> pl.DataFrame:
    """One labeller's Cat agrees with another's cat."""
    cells = pl.concat(columns.get_columns()).alias("class").to_frame()
    classes = read_categories(Sheet(Path(), cells, str), "class")
    return pl.DataFrame(
        {name: classes.slice(j * len(columns), len(columns)) for j, name in enumerate(columns.columns)}
    )


def find_property(name: str | None) -> Any:
    """The property that --property names, or None."""
    if name is None:
        return None
    from bagwise.multiobs.properties.derived import NAMED

    if name not in NAMED:
        raise FileError(f"There is no property {name!r} (--property). Choose from {', '.join(NAMED)}.")
    return NAMED[name]


def describe_label(tables: Tables, request: Request) -> Label:
    """What the options and the cells say about the label."""
    form = "target" if request.target else "repeats" if request.repeats else "counts"
    try:
        columns = tables.select(getattr(request, form), f"--{form}")
    except FileError as error:
        is_one_table = tables.labels is None or (request.labels == request.data and not request.labels_sheet)
        if is_one_table and (tables.keys or request.data.is_dir()):
            raise FileError(
                f"{error} For labels that lie elsewhere, give --labels or --labels-sheet."
            ) from None
        raise
    if not (columns := [name for name in columns if name not in tables.keys]):
        raise FileError(
            f"{tables.points.path}: {listing(tables.keys)} cannot be both the bag's id and the label."
        )
    sheet = tables.home(columns[0])
    if form != "target" and len(columns) < 2:
        raise FileError(f"{sheet.path}: --{form} needs several columns but matches only {listing(columns)}.")
    prop = find_property(request.property)
    if form == "target":
        _check_n_targets(sheet, columns, request, prop, bool(tables.keys))
    if prop is not None:
        return Label(tuple(columns), form, prop.components[0].takes_classes)
    can_classify = bool(tables.keys) and form == "target" and len(columns) == 1
    can_classify &= not (request.replicate or request.aggregate)
    classes = request.classify or (form != "counts" and _holds_classes(sheet, columns[0]))
    if classes and not can_classify:
        if kind_of(read_column(sheet, columns[0])) == "number":  # True and false count as 1 and 0.
            return Label(tuple(columns), form, False)
        raise FileError(
            f"{sheet.path}, column {columns[0]!r} holds classes, not numbers. bagwise classifies bags "
            "(--bag, with one class a bag) but not single rows. To predict how far labels agree, give "
            "--property agreement."
        )
    if form == "counts":
        sheet.notes.append(
            f"{sheet.path}: {listing(columns, 3)} are taken to count the numbers in their names. "
            "If they count classes, give --property agreement."
        )
    return Label(tuple(columns), form, classes)


def _check_n_targets(sheet: Sheet, columns: list[str], request: Request, prop: Any, has_bags: bool) -> None:
    if prop is None and has_bags and not (request.classify or request.replicate):
        return
    needed = 1 if prop is None else max(component.n_targets for component in prop.components)
    if len(columns) != needed:
        raise FileError(
            f"{sheet.path}: this model takes {needed} target column{'s' * (needed > 1)}, but --target gives "
            f"{listing(columns)}. For several labels of one thing, use --repeats."
        )


def _holds_classes(sheet: Sheet, name: str) -> bool:
    column = read_column(sheet, name)
    if not column.count():
        raise FileError(f"{sheet.path}, column {name!r} is empty, so there is nothing to learn from.")
    if kind_of(column) != "number":
        return kind_of(column) == "category"
    return bool(sheet.cells[name].cast(pl.String).str.contains("(?i)true|false").any())
