"""Predictions for bags together with their likely errors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bagwise.data.arrays import Floats, Ints
from bagwise.distribution.errors import BagErrors
from bagwise.learners.strata import Law, by_law


@dataclass(frozen=True)
class Forecast:
    """Predictions (n_bags, n_targets); for each step of the ladder, weights and errors' scales and laws."""

    prediction: Floats
    weights: Floats
    scales: Floats
    laws: Ints
    errors: Sequence[Sequence[BagErrors]]
    bounds: Floats | None = None

    def _mixed(self, value: Callable[[Law, Floats, Floats], Floats], *shape: int) -> Floats:
        """The weighted sum over steps of value(law, scales, predictions), with an axis of targets."""

        def at(step: int, k: int) -> Floats:
            scales, centers = self.scales[:, step, k], self.prediction[:, k]
            laws, law = self.errors[step][k].model.laws, self.laws[:, step, k]
            return by_law(laws, law, lambda each, bags: value(each, scales[bags], centers[bags]), *shape)

        total: Any = 0
        for step in np.flatnonzero(self.weights.any(axis=0)).tolist():
            values = np.stack([at(step, k) for k in range(self.prediction.shape[1])], axis=1)
            total = total + (self.weights[:, step] * values.T).T
        return total

    def std(self) -> Floats:
        return self._mixed(lambda law, scales, _: law.spread * scales)

    def interval(self, coverage: float) -> Floats:
        offsets = self._mixed(lambda law, scales, _: np.outer(scales, law.interval(coverage, "bags")), 2)
        ends = self.prediction[..., None] + offsets
        return ends if self.bounds is None else ends.clip(*self.bounds[..., None])

    def exceedance(self, threshold: float) -> Floats:
        chances = self._mixed(lambda law, scales, center: law.exceedance((threshold - center) / scales))
        low, high = (-np.inf, np.inf) if self.bounds is None else self.bounds
        return np.where(threshold < low, 1, np.where(threshold >= high, 0, chances))


class ForecastMixin:
    """The error bars of a regressor on bags."""

    target_shape_: tuple[int, ...]

    def _forecast(self, X: Any) -> Forecast:
        raise NotImplementedError

    def _shaped(self, values: Floats) -> Floats:
        return values.reshape(len(values), *self.target_shape_, *values.shape[2:])

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Floats:
        """The lower and upper end for each bag's label: shape (n_bags, 2), or (n_bags, n_targets, 2).

        They are calibrated on the training bags' held-out errors, and are wider for small bags. With too
        few training bags for this `coverage`, the error says how many it takes.
        """
        return self._shaped(self._forecast(X).interval(coverage))

    def predict_std(self, X: Any) -> Floats:
        """The root mean squared distance of each bag's label from its prediction."""
        return self._shaped(self._forecast(X).std())

    def predict_table(
        self, X: Any, coverage: float | None = 0.9, above: float | None = None
    ) -> dict[str, Floats]:
        """From one pass: "prediction", "std" and, if asked for, "lower", "upper" and "probability_above"."""
        forecast = self._forecast(X)
        table = {"prediction": forecast.prediction, "std": forecast.std()}
        if coverage is not None:
            table["lower"], table["upper"] = np.moveaxis(forecast.interval(coverage), -1, 0)
        if above is not None:
            table["probability_above"] = forecast.exceedance(above)
        return {name: self._shaped(values) for name, values in table.items()}
