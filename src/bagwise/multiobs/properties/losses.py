"""Properties given as a loss on several labels, to be minimised directly."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bagwise.data.arrays import Floats
from bagwise.multiobs.properties.statistics import Declared


@dataclass(frozen=True)
class Loss(Declared):
    """The property r(x) that minimises the expectation of your own loss ℓ(r, Y₁..Y_m).

    Parameters
    ----------
    loss, gradient : callable
        ℓ and ∂ℓ/∂r. Each takes an array of reports and then `n_observations` arrays of labels, and returns an
        array. The loss should be convex in r; it may be NaN or infinite where r is out of its range.
    n_observations : int
    model : {"spline", "linear"}
        Penalised splines, or an unpenalised linear function of the columns in their own units.
    start : float
        A report at which the loss is finite.
    low, high, ignores_shift, takes_classes, n_columns
        As for `Expectation`.

    Examples
    --------
    The median of |Y₁ - Y₂|, a spread that outliers do not move:

    >>> median_gap = Loss(
    ...     lambda r, a, b: abs(r - abs(a - b)),
    ...     lambda r, a, b: np.sign(r - abs(a - b)),
    ...     ignores_shift=True,
    ... )
    >>> median_gap.losses(np.array([1.0]), np.array([[[0.0], [3.0]]]))
    array([2.])
    """

    loss: Callable[..., Floats]
    gradient: Callable[..., Floats]
    n_observations: int = 2
    model: str = "spline"
    start: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.model not in ("spline", "linear"):
            raise ValueError(f"model must be 'spline' or 'linear', not {self.model!r}.")

    def _call(self, function: Callable[..., Floats], reports: Floats, labels: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return np.asarray(
                function(reports, *(labels[:, :, 0] if self.n_columns == 1 else labels).swapaxes(0, 1)), float
            )

    def losses(self, reports: Floats, labels: Floats) -> Floats:
        """The loss for each line of `labels`, shape (n, m, n_targets); infinite where undefined."""
        return np.nan_to_num(self._call(self.loss, reports, labels), nan=np.inf, posinf=np.inf)

    def slopes(self, reports: Floats, labels: Floats) -> Floats:
        return self._call(self.gradient, reports, labels)
