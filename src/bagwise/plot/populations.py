"""One population: where it lies, what marks it, and how its share goes with the label."""

from textwrap import fill
from typing import Any, Self

import numpy as np

from bagwise.distribution.populations.result import Populations
from bagwise.plot.display import ALERT, MAIN, Display, on_axis, some_positions

_MOST_COLUMNS, _OTHERS = 10, "#BBBBBB"


class PopulationDisplay(Display):
    """Three panels: the points by two markers; each column's values among all points'; the bags' shares.

    Parameters
    ----------
    populations : Populations
    population : int
        The row of its table.

    Attributes
    ----------
    axes_ : three Axes
    scatter_, shares_ : PathCollection
        The population's points, and the bags.

    Examples
    --------
    >>> from bagwise import BagRegressor
    >>> from matplotlib.figure import Figure
    >>> rng = np.random.default_rng(0)
    >>> share = rng.uniform(0, 0.2, 60)
    >>> bags = rng.normal(size=(60, 100, 2)) + 6 * (rng.random((60, 100, 1)) < share[:, None, None]) * [0, 1]
    >>> found = BagRegressor(effort="low").fit(bags[:30], share[:30]).populations(bags[30:], share[30:])
    >>> PopulationDisplay(found).plot(Figure().subplots(1, 3)).axes_[0].get_xlabel()
    'x1'
    """

    def __init__(self, populations: Populations, population: int = 0) -> None:
        if population not in range(len(populations)):
            raise ValueError(f"There is no population {population!r}: {len(populations)} were found.")
        self.populations, self.population = populations, population

    def _columns(self) -> tuple[list[int], np.ndarray]:
        """The markers, then the most telling others; and the population's quartiles as ranks among all."""
        found, quartiles = self.populations, []
        for values in found.points.values.T:
            ordered, own = (
                np.sort(values[~np.isnan(values)]),
                values[(found.point_labels == self.population) & ~np.isnan(values)],
            )
            ranks = (np.searchsorted(ordered, own) + np.searchsorted(ordered, own, "right")) / max(
                2 * len(ordered), 1
            )
            quartiles.append(np.quantile(ranks, [0.25, 0.5, 0.75]) if len(own) else [0.5] * 3)
        markers = list(map(found.points.names.index, found.table["markers"][self.population]))
        order = np.argsort(-np.abs(np.array(quartiles)[:, 1] - 0.5), kind="stable").tolist()
        return list(dict.fromkeys([*markers, *order]))[:_MOST_COLUMNS], 100 * np.array(quartiles)

    def _points(self, ax: Any, columns: list[int]) -> None:
        found, points = self.populations, self.populations.points
        first, second = (columns * 2)[:2]
        self._open(ax, points.names[first], points.names[second])
        x, y = (
            on_axis(points.values[:, j], points.columns[j], axis)
            for j, axis in ((first, ax.xaxis), (second, ax.yaxis))
        )
        for inside, color, size in ((False, _OTHERS, 3), (True, ALERT, 8)):
            rows = np.flatnonzero((found.point_labels == self.population) == inside)
            rows = rows[some_positions(len(rows), 2000 if inside else 10_000)]
            self.scatter_ = ax.scatter(x[rows], y[rows], size, color, linewidths=0, rasterized=True)
        ax.set_title(
            fill(found.table["description"][self.population], 40), fontsize="medium", parse_math=False
        )

    def _shares(self, ax: Any) -> None:
        found = self.populations
        along, p = found.predictions if found.y is None else found.y, found.table["p_value"][self.population]
        self._open(ax, "Prediction" if found.y is None else "Label", "Share of the bag (%)")
        if len(values := np.unique(along)) == 2:
            along = along + np.ptp(values) * np.random.default_rng(0).uniform(-0.12, 0.12, len(along))
            ax.set_xticks(values, found.sides or [f"{value:g}" for value in values], parse_math=False)
            ax.set_xlim(values[0] - np.ptp(values) / 2, values[1] + np.ptp(values) / 2)
        self.shares_ = ax.scatter(
            along, 100 * found.shares[:, self.population], 18, MAIN, alpha=0.8, linewidths=0
        )
        ax.set_title(f"{len(along):,} bags" + ("" if np.isnan(p) else f", p = {p:.2g}"), fontsize="medium")

    def plot(self, axes: Any = None) -> Self:
        """Draw on three `axes`, or on a new pyplot figure."""
        if axes is None:
            from matplotlib import pyplot

            axes = pyplot.subplots(1, 3, figsize=(12, 4), layout="constrained")[1]
        (left, middle, right), (columns, quartiles) = axes, self._columns()
        self._points(left, columns)
        self._open(middle, "Percentile among all points: median and quartiles", "")
        low, median, high = quartiles[columns].T
        middle.errorbar(
            median,
            range(len(columns)),
            xerr=[median - low, high - median],
            fmt="o",
            color=ALERT,
            clip_on=False,
        )
        middle.axvline(50, color=_OTHERS, linestyle="--", linewidth=1)
        middle.set_yticks(
            range(len(columns)), [self.populations.points.names[j] for j in columns], parse_math=False
        )
        middle.set(xlim=(0, 100), ylim=(len(columns) - 0.5, -0.5))
        self._shares(right)
        self.axes_ = left, middle, right
        for ax in self.axes_:
            ax.spines[["top", "right"]].set_visible(False)
        return self
