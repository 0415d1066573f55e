"""How close the rows of meta-samples are to each other."""

from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from bagwise.multiobs.sampling.samplers import MetaSamples
from bagwise.plot.display import ALERT, MAIN, NEUTRAL, Display

_N_BINS = 40


class MetaSampleDisplay(Display):
    """A histogram of the distances within meta-samples, split at the radius of a good match.

    Parameters
    ----------
    distances : array of shape (n,)
        From each anchor to the rows that lend it labels.
    radius : float
    title : str

    Attributes
    ----------
    within_, beyond_ : BarContainer
    line_ : Line2D
        The radius.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from bagwise import meta_samples
    >>> samples = meta_samples(np.random.default_rng(0).random((900, 2)), radius=0.05)
    >>> display = MetaSampleDisplay.from_samples(samples, ax=Figure().subplots())
    >>> int(display.within_.datavalues.sum()) == int(samples.well_matched.sum())
    True
    """

    def __init__(self, *, distances: Any, radius: float, title: str = "") -> None:
        self.distances, self.radius, self.title = np.asarray(distances, float), radius, title

    def plot(self, ax: Any = None, **bar_kwargs: Any) -> Self:
        """Draw the histogram. Further keywords go to `hist`."""
        ax, near = self._open(ax, "Distance from the anchor", "Meta-samples"), self.distances <= self.radius
        step = (self.distances.max() or self.radius or 1.0) / _N_BINS
        if step < self.radius < self.distances.max():  # An edge at the radius keeps the two colours apart.
            step = self.radius / round(self.radius / step)
        edges = step * np.arange(self.distances.max() // step + 2)
        self.within_, self.beyond_ = (
            ax.hist(
                self.distances[part],
                edges,
                label=f"{name} ({part.mean():.0%})",
                **{"color": color, **bar_kwargs},
            )[2]
            for part, name, color in ((near, "Well matched", MAIN), (~near, "Beyond the radius", ALERT))
        )
        self.line_ = ax.axvline(self.radius, color=NEUTRAL, linestyle="--", linewidth=1)
        ax.set_title(self.title, fontsize="medium", parse_math=False)
        ax.legend(fontsize="small")
        return self

    @classmethod
    def from_samples(cls, samples: MetaSamples, *, ax: Any = None, **options: Any) -> Self:
        """Draw the result of `meta_samples`, by each anchor's farthest row."""
        n, m = samples.rows.shape
        title = f"{n:,} meta-samples of {m} rows"
        return cls(distances=samples.distances.max(axis=1), radius=samples.radius, title=title).plot(
            ax, **options
        )

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None, **options: Any) -> Self:
        """Draw a fitted `PropertyRegressor`'s `diagnostics_`, which keep up to 1,000 distances."""
        check_is_fitted(estimator, "diagnostics_")
        found = estimator.diagnostics_
        title = f"{found.n_meta_samples:,} meta-samples from {found.sampler}"
        if np.isfinite(found.bias):
            title += f"\nEstimated bias {found.bias:.1%}"
        return cls(distances=found.distances, radius=found.radius, title=title).plot(ax, **options)
