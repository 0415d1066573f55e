"""Predicted against actual labels."""

from typing import Any, Self

import numpy as np

from bagwise.data.arrays import Floats
from bagwise.plot.display import ALERT, MAIN, MAX_DOTS, NEUTRAL, Display, labels_and_rows, some_positions


class PredictionDisplay(Display):
    """Actual labels against predictions, with each prediction's interval as a vertical line.

    Parameters
    ----------
    y_true : array of shape (n,), or Repeats
    y_pred : array of shape (n,)
        Rows with NaN, which `held_out_` has where a row was never held out, are left out.
    intervals : array of shape (n, 2), optional

    Attributes
    ----------
    scatter_, misses_ : PathCollection
        The labels inside their intervals, and those outside (None without intervals).
    intervals_ : LineCollection or None
    line_ : Line2D
        Where prediction and label are equal.
    coverage : float or None
        The share of all labels, drawn or not, that lie inside their intervals.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> ends = [[0, 2], [1, 3], [2, 4], [3, 5]]
    >>> ax = Figure().subplots()
    >>> PredictionDisplay.from_predictions([1, 2, 3, 9], [1, 2, 3, 4], ends, ax=ax).coverage
    0.75
    """

    def __init__(self, *, y_true: Any, y_pred: Any, intervals: Any = None) -> None:
        predicted = np.asarray(y_pred, float)
        labels, rows = labels_and_rows(y_true, len(predicted))
        if predicted.size != len(predicted) or np.isnan(predicted).all():
            raise ValueError(f"y_pred must hold one number for each row; it has shape {predicted.shape}.")
        known = ~np.isnan(predicted.ravel()[rows])
        self.y_true, self.y_pred = labels[known], predicted.ravel()[rows[known]]
        self.intervals: Floats | None = None
        self.coverage: float | None = None
        self._inside = np.ones(len(self.y_true), bool)
        if intervals is not None:
            if np.shape(intervals) != (len(predicted), 2):
                raise ValueError(
                    f"intervals must have shape {(len(predicted), 2)}, not {np.shape(intervals)}."
                )
            self.intervals = np.asarray(intervals, float)[rows[known]]
            self._inside = (self.intervals[:, 0] <= self.y_true) & (self.y_true <= self.intervals[:, 1])
            self.coverage = float(self._inside.mean())

    def plot(self, ax: Any = None, *, subsample: int | None = MAX_DOTS, **scatter_kwargs: Any) -> Self:
        """Draw at most `subsample` labels. Further keywords go to `scatter`."""
        shown = some_positions(len(self.y_true), subsample)
        ax, style = self._open(ax, "Predicted", "Actual"), {"s": 14, "alpha": 0.7, "linewidths": 0}
        inside, outside = shown[self._inside[shown]], shown[~self._inside[shown]]
        self.scatter_ = ax.scatter(
            self.y_pred[inside], self.y_true[inside], **{**style, "color": MAIN, **scatter_kwargs}
        )
        ends = [self.y_pred.min(), self.y_pred.max()]
        (self.line_,) = ax.plot(ends, ends, color=NEUTRAL, linestyle="--", linewidth=1)
        ax.locator_params(nbins=5)
        self.intervals_ = self.misses_ = None
        if self.intervals is not None:
            faint = float(np.clip(60 / len(shown), 0.1, 0.4))
            self.intervals_ = ax.vlines(
                self.y_pred[shown], *self.intervals[shown].T, color=MAIN, alpha=faint, linewidth=1, zorder=0
            )
            self.misses_ = ax.scatter(
                self.y_pred[outside],
                self.y_true[outside],
                **{**style, **scatter_kwargs, "color": ALERT, "marker": "D"},
            )
            self.scatter_.set_label(f"Inside its interval ({self.coverage:.0%})")
            self.misses_.set_label("Outside")
            ax.legend(loc="upper left", fontsize="small")
        return self

    @classmethod
    def from_predictions(
        cls, y_true: Any, y_pred: Any, intervals: Any = None, *, ax: Any = None, **options: Any
    ) -> Self:
        """Draw predictions that are at hand, such as a model's `held_out_`. `options` go to `plot`."""
        return cls(y_true=y_true, y_pred=y_pred, intervals=intervals).plot(ax, **options)

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, y: Any, *, coverage: float | None = 0.9, ax: Any = None, **options: Any
    ) -> Self:
        """Draw a fitted regressor's predictions for rows or bags that it was not fitted on.

        Intervals are drawn if the estimator has them for its labels and `coverage` is not None.
        """
        with_intervals = (
            coverage is not None
            and hasattr(estimator, "predict_interval")
            and not hasattr(estimator, "property")
        )
        intervals = estimator.predict_interval(X, coverage) if with_intervals else None
        return cls.from_predictions(y, estimator.predict(X), intervals, ax=ax, **options)
