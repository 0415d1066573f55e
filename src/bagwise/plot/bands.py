"""A prediction and its intervals along one feature."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from bagwise.data.arrays import Floats
from bagwise.data.source import is_bags
from bagwise.data.table import Column, Table, as_table
from bagwise.plot.display import (
    MAIN,
    MAX_DOTS,
    NEUTRAL,
    Display,
    column_position,
    labels_and_rows,
    on_axis,
    some_positions,
)

_MAX_CATEGORIES = 40


def _typical_row(table: Table) -> Floats:
    """Each column's commonest category, or its lower median, which is a value that occurs."""
    row = np.full(len(table.columns), np.nan)
    for j, column in enumerate(table.columns):
        values = np.sort(table.values[~np.isnan(table.values[:, j]), j])
        if len(values):
            category = column.kind == "category"
            row[j] = np.bincount(values.astype(int)).argmax() if category else values[(len(values) - 1) // 2]
    return row


def _grid(values: Floats, column: Column, n_points: int) -> Floats:
    levels, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if not len(levels):
        raise ValueError(f"Column {column.name!r} has only missing values. Choose another feature.")
    if column.kind == "category":
        return np.sort(levels[np.argsort(-counts, kind="stable")[:_MAX_CATEGORIES]])
    return levels if len(levels) <= 12 else np.linspace(levels[0], levels[-1], n_points)


def _on_slice(table: Table, position: int, values: Floats) -> Table:
    rows = np.tile(_typical_row(table), (len(values), 1))
    rows[:, position] = values
    return replace(table, values=rows)


def _moved_labels(estimator: Any, table: Table, position: int, y: Any, grid: Floats) -> tuple[Floats, Floats]:
    """Some labels, each as many standard deviations from the slice as from its own row's prediction."""
    labels, rows = labels_and_rows(y, len(table))
    along = table.values[rows, position]
    usable = np.flatnonzero(np.isin(along, grid) if table.columns[position].categories else ~np.isnan(along))
    shown = usable[some_positions(len(usable), MAX_DOTS)]
    if len(table.columns) == 1:
        return along[shown], labels[shown]
    own_mean, own_std = estimator.predict(table.take(rows[shown]), return_std=True)
    mean, std = estimator.predict(_on_slice(table, position, along[shown]), return_std=True)
    return along[shown], mean + (labels[shown] - own_mean) * std / own_std


class BandDisplay(Display):
    """The prediction and its intervals as one feature varies and the others stay at typical values.

    Parameters
    ----------
    grid, prediction : arrays of shape (n,)
    intervals : dict, optional
        For each coverage, an array of shape (n, 2).
    feature : str or Column
    dots : pair of arrays, optional
        The feature's values and the labels to draw.
    dots_name : str

    Attributes
    ----------
    line_ : Line2D
    bands_ : dict
        The artist of each coverage: a filled band, or for categories a bar.
    scatter_ : PathCollection or None

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from bagwise import MeanVarianceRegressor
    >>> x = np.linspace(0, 1, 200)[:, None]
    >>> y = np.random.default_rng(0).normal(x, 0.1 + x)[:, 0]
    >>> model = MeanVarianceRegressor().fit(x, y)
    >>> list(BandDisplay.from_estimator(model, x, 0, y, ax=Figure().subplots()).bands_)
    [0.9, 0.5]
    """

    def __init__(
        self,
        *,
        grid: Any,
        prediction: Any,
        intervals: Mapping[float, Any] | None = None,
        feature: str | Column = "Feature",
        dots: tuple[Any, Any] | None = None,
        dots_name: str = "Labels",
    ) -> None:
        self.grid, self.prediction = np.asarray(grid, float), np.asarray(prediction, float)
        self.intervals = {level: np.asarray(ends, float) for level, ends in (intervals or {}).items()}
        self.feature = feature if isinstance(feature, Column) else Column(feature)
        self.dots, self.dots_name = dots, dots_name

    def plot(self, ax: Any = None, *, ylabel: str = "Prediction", **line_kwargs: Any) -> Self:
        """Draw the bands. Further keywords go to `plot`, for the line."""
        ax, category = self._open(ax, self.feature.name, ylabel), self.feature.kind == "category"
        x, self.bands_, self.scatter_ = on_axis(self.grid, self.feature, ax.xaxis), {}, None
        style = {"color": MAIN, "label": "Prediction", **({"marker": "o", "ls": ""} if category else {})}
        (self.line_,) = ax.plot(x, self.prediction, zorder=3, **{**style, **line_kwargs})
        for rank, level in enumerate(sorted(self.intervals, reverse=True)):
            low, high = self.intervals[level].T
            look = {"color": self.line_.get_color(), "alpha": min(0.15 * (rank + 1), 0.5), "linewidth": 0}
            look["label"] = f"{100 * level:g}% interval"
            band = (
                ax.bar(x, high - low, 0.7, low, **look) if category else ax.fill_between(x, low, high, **look)
            )
            self.bands_[level] = band
        if self.dots is not None:
            along, labels = (np.asarray(values, float) for values in self.dots)
            jitter = np.random.default_rng(0).uniform(-0.3, 0.3, len(along))
            along = along + jitter if category else on_axis(along, self.feature, ax.xaxis)
            self.scatter_ = ax.scatter(
                along, labels, 7, NEUTRAL, alpha=0.5, linewidths=0, label=self.dots_name
            )
        ax.use_sticky_edges = False
        if self.bands_ or self.dots is not None:
            ax.legend(fontsize="small")
        return self

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        feature: str | int,
        y: Any = None,
        *,
        coverages: Sequence[float] = (0.5, 0.9),
        grid_resolution: int = 200,
        ax: Any = None,
        **options: Any,
    ) -> Self:
        """Draw a `MeanVarianceRegressor` or a `PropertyRegressor` along the range of a column of X.

        The other columns are held at their median or commonest category in X. For a
        `MeanVarianceRegressor`, labels `y` are drawn too. With several columns they are moved onto that
        slice: each lies as many standard deviations from the line as from its own row's prediction.
        """
        if is_bags(X):
            raise ValueError("Bands run along a column of a table. For bags, use ExplanationDisplay.")
        with_intervals, table = hasattr(estimator, "predict_interval"), as_table(X)
        if of_property := hasattr(estimator, "property"):
            with_intervals = getattr(estimator, "correction_", None) is not None
        if y is not None and (of_property or not with_intervals):
            raise ValueError(
                f"{type(estimator).__name__} does not predict the labels themselves: leave y out."
            )
        position = column_position(table, feature)
        grid = _grid(table.values[:, position], table.columns[position], grid_resolution)
        rows, levels = _on_slice(table, position, grid), coverages if with_intervals else ()
        return cls(
            grid=grid,
            prediction=estimator.predict(rows),
            intervals={level: estimator.predict_interval(rows, level) for level in levels},
            feature=table.columns[position],
            dots=None if y is None else _moved_labels(estimator, table, position, y, grid),
            dots_name="Labels" if len(table.columns) == 1 else "Labels, moved to typical rows",
        ).plot(ax, **options)
