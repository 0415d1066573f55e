"""Predictions for bags together with their likely errors."""

from typing import Any

import numpy as np

from bagwise.data.arrays import Floats
from bagwise.uncertainty.distribution import PredictiveDistribution


class ForecastMixin:
    """The error bars of a regressor on bags."""

    target_shape_: tuple[int, ...]

    def _distributions(self, X: Any) -> list[PredictiveDistribution]:
        """One for each target."""
        raise NotImplementedError

    def _shaped(self, values: Floats) -> Floats:
        return values.reshape(len(values), *self.target_shape_, *values.shape[2:])

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Floats:
        """The lower and upper end for each bag's label: shape (n_bags, 2), or (n_bags, n_targets, 2).

        They are calibrated on the training bags' held-out errors, and are wider for small bags. With too
        few training bags for this `coverage`, the error says how many it takes.
        """
        return self._shaped(np.stack([each.interval(coverage) for each in self._distributions(X)], axis=1))

    def predict_std(self, X: Any) -> Floats:
        """The root mean squared distance of each bag's label from its prediction."""
        return self._shaped(np.column_stack([each.std() for each in self._distributions(X)]))

    def predict_table(
        self, X: Any, coverage: float | None = 0.9, above: float | None = None
    ) -> dict[str, Floats]:
        """From one pass: "prediction", "std" and, if asked for, "lower", "upper" and "probability_above"."""
        tables = [each.table(coverage, above) for each in self._distributions(X)]
        return {name: self._shaped(np.column_stack([table[name] for table in tables])) for name in tables[0]}
