"""A prediction plus a scaled error: the law from which a predictive distribution starts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bagwise.data.arrays import Bools, Floats, Ints
from bagwise.uncertainty.calibration import check_coverage
from bagwise.uncertainty.strata import Law


@dataclass(frozen=True, eq=False)
class Errors:
    """An item's error is its entry of `scales` times a score, which follows its `law` among the `laws`."""

    scales: Floats
    law: Ints
    laws: tuple[Law, ...]

    def replaced(self, items: Bools, others: Errors) -> Errors:
        """With the errors of some items replaced."""
        scales, law = self.scales.copy(), self.law.copy()
        scales[items], law[items] = others.scales, len(self.laws) + others.law
        return Errors(scales, law, self.laws + others.laws)


@dataclass(frozen=True, eq=False)
class LocationScale:
    """For each item, a label that is its `center` plus an error, and lies within the `bounds`.

    Where there are several models of the `errors`, as for bags of several sizes, their answers are averaged
    under `weights` of shape (n_items, n_models). `unit` is what messages call the items.
    """

    center: Floats
    errors: Sequence[Errors]
    weights: Floats | None = None
    bounds: tuple[float, float] = (-np.inf, np.inf)
    unit: str = "labels"

    def _average(self, value: Callable[[Law, Floats, Ints], Floats], *shape: int) -> Floats:
        """Of value(law, scales, items), over the models of the errors."""
        total = np.zeros((len(self.center), *shape))
        weights = np.ones((len(total), 1)) if self.weights is None else self.weights
        for errors, mass in zip(self.errors, weights.T, strict=True):
            for number, law in enumerate(errors.laws):
                if len(items := np.flatnonzero((errors.law == number) & (mass > 0))):
                    total[items] += (mass[items] * value(law, errors.scales[items], items).T).T
        return total

    def _at_scores(self, scores: Callable[[Law], Floats], width: int) -> Floats:
        offsets = self._average(lambda law, scales, _: np.outer(scales, scores(law)), width)
        return (self.center[:, None] + offsets).clip(*self.bounds)

    def std(self) -> Floats:
        return self._average(lambda law, scales, _: law.spread * scales)

    def interval(self, coverage: float) -> Floats:
        """Shape (n_items, 2). Both sides miss equally often."""
        check_coverage(coverage)
        return self._at_scores(lambda law: law.interval(coverage, self.unit), 2)

    def ppf(self, levels: Floats) -> Floats:
        """Quantiles, shape (n_items, n_levels)."""
        return self._at_scores(lambda law: law.quantiles(levels), len(levels))

    def sf(self, thresholds: Floats) -> Floats:
        """The chance that each item's label is greater than its threshold."""
        distances, (low, high) = thresholds - self.center, self.bounds
        chances = self._average(lambda law, scales, items: law.exceedance(distances[items] / scales))
        return np.where(thresholds < low, 1, np.where(thresholds >= high, 0, chances))

    def take(self, items: Ints | slice) -> LocationScale:
        errors = [Errors(each.scales[items], each.law[items], each.laws) for each in self.errors]
        weights = None if self.weights is None else self.weights[items]
        return replace(self, center=self.center[items], errors=errors, weights=weights)

    def times(self, of_center: Floats, of_errors: Floats) -> LocationScale:
        """With each item's centre and errors multiplied, and no bounds."""
        errors = [replace(each, scales=each.scales * of_errors) for each in self.errors]
        return LocationScale(self.center * of_center, errors, self.weights, unit=self.unit)
