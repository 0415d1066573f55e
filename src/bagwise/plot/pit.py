"""Where labels fall in their predicted distributions."""

from typing import Any, Self

import numpy as np
from scipy.stats import binom

from bagwise.plot.display import MAIN, NEUTRAL, Display, labels_and_rows


class PitDisplay(Display):
    """A histogram of the probability integral transform, which is flat if the distributions are right.

    A hump means that they are too wide, a bowl too narrow, and a slope that they are biased. The grey band
    holds 95% of the bars that exact distributions would give.

    Parameters
    ----------
    levels : array
        The level of each label in its distribution, as `PredictiveDistribution.pit` gives it. NaN is left
        out.

    Attributes
    ----------
    bars_ : BarContainer
    band_ : Rectangle

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> display = PitDisplay(levels=[0.1, 0.2, 0.3, 0.9]).plot(Figure().subplots(), bins=2)
    >>> [float(bar.get_height()) for bar in display.bars_]
    [1.5, 0.5]
    """

    def __init__(self, *, levels: Any) -> None:
        levels = np.ravel(levels).astype(float)
        self.levels = levels[~np.isnan(levels)]
        if not len(self.levels) or not ((self.levels >= 0) & (self.levels <= 1)).all():
            raise ValueError(
                "levels must hold numbers from 0 to 1, such as those of PredictiveDistribution.pit."
            )

    def plot(self, ax: Any = None, *, bins: int | None = None, **bar_kwargs: Any) -> Self:
        """Draw this many `bins`: by default 5 to 20, more for more labels. Other keywords go to `hist`."""
        ax, n = self._open(ax, "Level of the label in its distribution", "Density"), len(self.levels)
        bins = bins or int(np.clip(n**0.5 // 2, 5, 20))
        style = {"color": MAIN, "edgecolor": "white", **bar_kwargs}
        self.bars_ = ax.hist(self.levels, bins, range=(0, 1), density=True, **style)[2]
        low, high = binom.ppf([0.025, 0.975], n, 1 / bins) * bins / n
        self.band_ = ax.axhspan(low, high, color=NEUTRAL, alpha=0.25, linewidth=0, zorder=2)
        ax.set_xlim(0, 1)
        return self

    @classmethod
    def from_distribution(cls, y_true: Any, distribution: Any, *, ax: Any = None, **options: Any) -> Self:
        """From labels and their `PredictiveDistribution`."""
        if isinstance(distribution, list):
            raise ValueError("A figure shows one target: pass one of the distributions, and its labels.")
        labels, rows = labels_and_rows(y_true, len(distribution))
        return cls(levels=distribution[rows].pit(labels)).plot(ax, **options)

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, y: Any, *, exposure: Any = None, ax: Any = None, **options: Any
    ) -> Self:
        """Test a fitted estimator, or a pipeline, on rows or bags that it was not fitted on."""
        given = {} if exposure is None else {"exposure": exposure}
        return cls.from_distribution(
            y, estimator.predict(X, return_distribution=True, **given), ax=ax, **options
        )
