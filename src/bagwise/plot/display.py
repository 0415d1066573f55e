"""What the displays share: their axes, their colours and their reading of labels and columns."""

from numbers import Integral
from typing import Any

import numpy as np

from bagwise.data.arrays import Array, Floats, Ints
from bagwise.data.encoder import listed
from bagwise.data.table import Column, Table
from bagwise.multiobs.properties.observations import as_observations

# From Okabe and Ito's palette, which stays distinct under colour blindness.
MAIN, ALERT, NEUTRAL = "#0072B2", "#D55E00", "#555555"
MAX_DOTS = 1000
_MAX_TICKS = 40


class Display:
    """After `plot`, `ax_` and `figure_` are the axes and the figure that it drew on."""

    ax_: Any
    figure_: Any

    def _open(self, ax: Any, xlabel: str, ylabel: str) -> Any:
        if ax is None:
            # Imported late: pyplot picks a backend and keeps figures alive, which given axes do not need.
            from matplotlib import pyplot

            ax = pyplot.subplots(layout="constrained")[1]
        self.ax_, self.figure_ = ax, ax.figure
        # Names come from the user's data, where a dollar sign is no formula.
        ax.set_xlabel(xlabel, parse_math=False)
        ax.set_ylabel(ylabel, parse_math=False)
        return ax


def labels_and_rows(y: Any, n_rows: int) -> tuple[Floats, Ints]:
    """Every label of one target, be it a row's only one or one of its repeats, and the row of each."""
    sets = as_observations(y, n_rows)
    if sets.labels.shape[1] != 1:
        raise ValueError(
            f"y has {sets.labels.shape[1]} columns, and a figure shows one target. Pass one column of the "
            "labels and of the predictions, or wrap repeated labels in Repeats(y)."
        )
    counts = sets.counts.astype(np.int64)
    return np.repeat(sets.labels[:, 0], counts), np.repeat(sets.owners, counts)


def some_positions(n: int, subsample: int | None) -> Ints:
    """Up to `subsample` of n positions, in order, and the same ones every time."""
    if subsample is None:
        return np.arange(n)
    if not isinstance(subsample, Integral) or subsample < 1:
        raise ValueError(f"subsample must be a positive whole number or None, not {subsample!r}.")
    return np.sort(np.random.default_rng(0).permutation(n)[:subsample])


def column_position(table: Table, feature: Any) -> int:
    """The position of a column given by name or by position."""
    if isinstance(feature, Integral) and -len(table.columns) <= int(feature) < len(table.columns):
        return int(feature) % len(table.columns)
    if feature not in table.names:
        raise ValueError(f"There is no column {feature!r}. Name one of {listed(table.names)}.")
    return table.names.index(feature)


def on_axis(values: Floats, column: Column, axis: Any) -> Array:
    """A column's values as an axis takes them; the axis gets the names of categories, or an asinh scale."""
    if column.kind == "category":
        codes = np.unique(values[~np.isnan(values)]).astype(int)
        codes = codes[:: 1 + len(codes) // _MAX_TICKS]
        slant = {"rotation": 45, "ha": "right"} if len(codes) > 5 and axis.axis_name == "x" else {}
        axis.set_ticks(codes, [column.categories[code] for code in codes], parse_math=False, **slant)
    if column.kind == "number" and len(known := values[~np.isnan(values)]):
        low, middle, high = np.quantile(known, [0.25, 0.5, 0.75])
        # A long tail would squeeze most of the points into a corner.
        if 0 < 15 * (high - low) < np.ptp(known) and abs(middle) < 10 * (high - low):
            getattr(axis.axes, f"set_{axis.axis_name}scale")("asinh", linear_width=high - low)
    if column.kind != "date":
        return values
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    axis.set_major_locator(locator := AutoDateLocator())
    axis.set_major_formatter(ConciseDateFormatter(locator))
    return (1000 * values).astype("datetime64[ms]")
