"""The ways to give several labels for a row, and their common form."""

import warnings
from collections.abc import Sequence
from copy import copy
from typing import Any, Self

import numpy as np
from sklearn.exceptions import DataConversionWarning

from bagwise.data.arrays import Array, Floats, Ints
from bagwise.data.keys import as_keys, exact_values, factorize, is_missing, unmasked
from bagwise.data.labels import check_labels, check_length, check_present, item_name
from bagwise.data.table import as_frame
from bagwise.multiobs.properties.label_sets import LabelSets
from bagwise.multiobs.properties.statistics import Property


class _PerRow:
    """Labels in one flat array with their counts, which scikit-learn's splitters can slice by row.

    `index` is that of a pandas table, by which the order of bags' labels is checked.
    """

    labels: Array
    counts: Floats
    offsets: Ints
    index: Any

    def _store(self, labels: Array, counts: Floats, rows: Ints, n_rows: int, index: Any) -> None:
        self.labels, self.counts, self.index = labels, counts, index
        self.offsets = np.searchsorted(rows, np.arange(n_rows + 1))

    @property
    def rows(self) -> Ints:
        """The row of each of `labels`."""
        return np.repeat(np.arange(len(self)), np.diff(self.offsets))

    @property
    def sizes(self) -> Ints:
        """The number of labels in each row."""
        return np.bincount(self.rows, self.counts, len(self)).astype(np.int64)

    @property
    def shape(self) -> tuple[int]:
        return (len(self),)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, key: Any) -> Self:
        rows = np.atleast_1d(np.arange(len(self))[key])
        lengths = np.diff(self.offsets)[rows]
        owners = np.repeat(np.arange(len(rows)), lengths)
        entries = np.arange(len(owners)) + (self.offsets[rows] - np.cumsum(lengths) + lengths)[owners]
        chosen = copy(self)
        index = None if self.index is None else self.index[rows]
        chosen._store(self.labels[entries], self.counts[entries], owners, len(rows), index)
        return chosen

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self)} rows, {int(self.counts.sum())} labels)"


def _index_of(table: Any) -> Any:
    return table.index if hasattr(table, "iloc") else None


def _cells(table: Any) -> tuple[Array, Ints]:
    """A table's cells, row by row, and the length of each row."""
    table = unmasked(table)
    if (frame := as_frame(table)) is not None:
        columns = [exact_values(series) for series in frame.iter_columns()]
        numeric = all(column.dtype.kind in "biuf" for column in columns)
        table = np.column_stack([column if numeric else column.astype(object) for column in columns])
        if table.shape[1] == 1 and any(isinstance(cell, list | np.ndarray) for cell in table[:, 0]):
            table = table[:, 0]
    if isinstance(table, np.ndarray) and table.ndim == 2:
        return as_keys(table.ravel()), np.full(len(table), table.shape[1])
    try:
        lines = [
            [] if line is None else [line] if isinstance(line, str) else list(unmasked(line))
            for line in table
        ]
    except TypeError:
        raise ValueError("Repeats takes a table, or a list of labels for each row; this is flat.") from None
    cells = [cell for line in lines for cell in line]
    if any(np.ndim(cell) for cell in cells[:1]):
        raise ValueError(
            "Repeats takes single labels. For several targets, pass long rows and `replicates=`."
        )
    return as_keys(cells), np.array([len(line) for line in lines], np.int64)


class Repeats(_PerRow):
    """Several labels for each row, as the `y` of a `PropertyRegressor` or `MeanVarianceRegressor`.

    Parameters
    ----------
    table : array, data frame or list of lists
        A line of labels, numbers or classes, for each row of X, in the order in which they were collected.
        Lines may differ in length or have missing values (NaN, None, empty text or a masked entry).

    Examples
    --------
    >>> Repeats([[1.0, 1.2, 0.9], [2.0], [3.1, float("nan"), 2.8]]).sizes
    array([3, 1, 2])
    """

    def __init__(self, table: Any) -> None:
        cells, lengths = _cells(table)
        present = ~is_missing(cells)
        if cells.dtype.kind == "O":
            present[present] = cells[present] != ""
        rows = np.repeat(np.arange(len(lengths)), lengths)[present]
        self._store(cells[present], np.ones(len(rows)), rows, len(lengths), _index_of(table))


class Counts(_PerRow):
    """How often each class was seen in each row. The labels are never listed one by one.

    Parameters
    ----------
    table : array or data frame of shape (n_rows, n_classes)
        Whole numbers; a missing value counts as zero.
    values : sequence of float, optional
        The number that each column stands for, such as the stars of a rating. Properties of numbers need it.

    Examples
    --------
    >>> Counts([[3, 0, 1], [0, 250, 0]]).sizes
    array([  4, 250])
    """

    def __init__(self, table: Any, values: Sequence[float] | None = None) -> None:
        frame = as_frame(table)
        try:
            cells = np.asarray(unmasked(table)) if frame is None else frame.to_numpy()
            counts = np.where(is_missing(cells.ravel()).reshape(cells.shape), 0, cells).astype(float)
        except (TypeError, ValueError) as error:
            raise ValueError(f"Counts takes a table of numbers ({error}). For labels, use Repeats.") from None
        if counts.ndim != 2:
            raise ValueError(f"Counts takes a table of rows × classes, not shape {counts.shape}.")
        if (bad := ~np.isfinite(counts) | (counts < 0) | (counts != counts.round())).any():
            row, column = np.argwhere(bad)[0]
            raise ValueError(
                f"Row {row} has the count {counts[row, column]} in column "
                f"{int(column) if frame is None else frame.columns[column]!r}. "
                "Use whole numbers of 0 or more, not shares."
            )
        if values is not None and np.shape(values) != counts.shape[1:]:
            raise ValueError(f"Counts has {counts.shape[1]} columns: pass one of `values` for each.")
        self.has_values = values is not None
        rows, columns = np.nonzero(counts)
        labels = columns if values is None else np.asarray(values, float)[columns]
        self._store(labels, counts[rows, columns], rows, len(counts), _index_of(table))


def as_observations(y: Any, n_rows: int, *, classes: bool = False, ids: Array | None = None) -> LabelSets:
    """A set of labels for each row, from any kind of `y`. With `classes`, labels of any type become codes."""
    if isinstance(y, Repeats | Counts):
        check_length(np.empty(len(y)), n_rows, "y", ids)
        labels, rows, counts = y.labels, y.rows, y.counts
        if not len(labels):
            raise ValueError(f"{type(y).__name__} holds no labels at all.")
        if isinstance(y, Counts) and not (classes or y.has_values):
            raise ValueError("This needs numbers, and Counts holds classes: pass Counts(table, values=...).")
        if labels.dtype.kind == "f" and np.isinf(labels).any():
            culprit = item_name(int(rows[np.isinf(labels).argmax()]), ids)
            raise ValueError(f"A label of {culprit} is infinite. Correct it or leave it out.")
        ids = None
    else:
        labels, rows, counts = unmasked(y), np.arange(n_rows), np.ones(n_rows)
    codes = _class_codes(labels, len(rows), ids) if classes else check_labels(labels, len(rows), ids)
    return LabelSets(codes.reshape(len(rows), -1), rows, counts, n_rows)


def labels_for(wanted: Property, y: Any, n_rows: int, ids: Array | None = None) -> LabelSets:
    """The labels of each row, if they are of the kind that the property needs."""
    try:
        labels = as_observations(y, n_rows, classes=wanted.on_classes, ids=ids)
    except ValueError as error:
        if str(error).startswith("Labels must be numbers"):
            raise ValueError(f"{error} For classes, ask for 'agreement' or 'diversity'.") from None
        raise
    given = 1 if isinstance(y, Repeats | Counts) or np.asarray(y).ndim < 2 else np.asarray(y).shape[1]
    if given != (width := max(part.n_targets for part in wanted.components)):
        raise ValueError(
            f"y has {given} column(s), and {type(wanted).__name__} takes {width}. A 2-D y means several "
            "targets: wrap repeated labels in Repeats(y), and counts of classes in Counts(y)."
        )
    if width == 1 and getattr(y, "ndim", 1) == 2:
        warnings.warn("A column-vector y was passed when a 1d array was expected.", DataConversionWarning, 3)
    return labels


def _class_codes(y: Any, n: int, ids: Array | None) -> Floats:
    keys = None if y is None else as_keys(y)
    check_length(keys, n, "y", ids)
    assert keys is not None
    check_present(keys if np.ndim(y) < 2 else np.asarray(y), "label", ids)
    codes, levels = factorize(keys)
    if all(isinstance(level, float | np.floating) for level in levels):
        numbers = levels.astype(float)
        if (numbers != numbers.round()).any() and len(levels) > np.clip(n / 4, 10, 50):
            raise ValueError(
                f"The labels are continuous ({len(levels)} distinct values among {n}), so they hardly ever "
                "agree exactly. Round or bin them, or ask for the variance."
            )
    return codes.astype(float)
