"""Columns that place the items in time, space or groups, which can make shuffled folds look too good."""

import re

import numpy as np

from bagwise.data.arrays import Floats
from bagwise.data.table import Table
from bagwise.io.tables.names import words
from bagwise.io.tables.studies.context import MEANINGS, SUBJECT

# With fewer subjects than this, folds of whole ones say nothing.
_FEWEST_SUBJECTS = 5


def _named(context: Table, *meanings: str) -> dict[str, Floats]:
    """For each meaning, the first column that has such a name and such values, if there is one."""
    found = {}
    for pattern, low, high in map(MEANINGS.__getitem__, meanings):
        for column, values in zip(context.columns, context.values.T, strict=True):
            fits = column.kind == "number" and low <= np.fmin.reduce(values) <= np.fmax.reduce(values) <= high
            if fits and re.search(pattern, words(column.name)):
                found[column.name] = values
                break
    return found


def time_columns(context: Table) -> dict[str, Floats]:
    """A date; or a year, a month and a day, as far as they tell the order of the items."""
    for column, values in zip(context.columns, context.values.T, strict=True):
        if column.kind == "date" and not np.isnan(values).all():
            return {column.name: values}
    year, month, day = (_named(context, meaning) for meaning in ("year", "month", "day"))
    return year | month | (day if month else {}) if year or (month and day) else {}


def place_columns(context: Table) -> tuple[dict[str, Floats], bool]:
    """A column that runs north and one that runs east, or neither; and whether they are in degrees."""
    if len(degrees := _named(context, "latitude", "longitude")) == 2:
        return degrees, True
    metres = _named(context, "northing", "easting")
    return metres if len(metres) == 2 else {}, False


def subject_column(context: Table) -> dict[str, Floats]:
    """Of the ids that recur from item to item, the one with the most values."""
    best, most = {}, _FEWEST_SUBJECTS
    for name, values in zip(context.names, context.values.T, strict=True):
        if re.search(SUBJECT, words(name)):
            known = values[~np.isnan(values)]
            if most <= (n_subjects := len(np.unique(known))) < len(known):
                best, most = {name: values}, n_subjects
    return best
