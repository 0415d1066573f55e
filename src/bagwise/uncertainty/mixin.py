"""The methods that every estimator with error bars has."""

from typing import Any

import numpy as np

from bagwise.data.arrays import Floats
from bagwise.data.labels import check_exposure
from bagwise.data.source import as_source, check_bag_order, is_bags
from bagwise.uncertainty.distribution import PredictiveDistribution, ScaledErrors
from bagwise.uncertainty.target import Forecast, Target


class ForecastMixin:
    """For a regressor that has a `Forecast` for each target.

    With several targets, they are the second axis of every answer.
    """

    n_jobs: int | None
    target_shape_: tuple[int, ...] = ()
    # Files of format 1 have none.
    targets_: tuple[Target, ...] = ()

    def _forecasts(self, X: Any) -> list[Forecast]:
        raise NotImplementedError

    def _shaped(self, values: Floats) -> Floats:
        return values.reshape(len(values), *self.target_shape_, *values.shape[2:])

    @property
    def takes_exposure_(self) -> bool:
        return bool(self.targets_) and self.targets_[0].half_exposure is not None

    def _exposure(self, X: Any, exposure: Any, n: int) -> Floats | None:
        if exposure is not None and not self.takes_exposure_:
            raise ValueError("The model was fitted without an exposure. Pass one to fit too, or none here.")
        if exposure is not None and is_bags(X):
            check_bag_order(as_source(X), exposure=exposure)
        return check_exposure(exposure, n)

    def _for_scoring(self, exposure: Any) -> Any:
        if exposure is None and self.takes_exposure_:
            raise ValueError(
                "The model was fitted with an exposure, so scoring needs that of these labels. In "
                "cross-validation, set sklearn.set_config(enable_metadata_routing=True) and use params."
            )
        return exposure

    def _means(self, rates: Floats, exposure: Floats | None = None) -> Floats:
        """From a column of predicted rates for each target, labels within the support."""
        if not self.targets_:
            return rates
        return np.column_stack([t.means(r, exposure) for t, r in zip(self.targets_, rates.T, strict=True)])

    def _from(self, forecasts: list[Forecast], X: Any, exposure: Any) -> list[PredictiveDistribution]:
        exposure = self._exposure(X, exposure, len(forecasts[0].features))
        if self.targets_:
            pairs = zip(self.targets_, forecasts, strict=True)
            return [target.distribution(each, exposure, self.n_jobs) for target, each in pairs]
        return [ScaledErrors.of(each.base) for each in forecasts]

    def _distributions(self, X: Any, exposure: Any = None) -> list[PredictiveDistribution]:
        return self._from(self._forecasts(X), X, exposure)

    def _std(self, distribution: PredictiveDistribution) -> Floats:
        return distribution.std() if self.takes_exposure_ else distribution.outlook.base.std()

    def predict_distribution(self, X: Any, exposure: Any = None) -> Any:
        """The `PredictiveDistribution` of each item's label; for several targets, a list of those.

        A model that was fitted with an `exposure` predicts for that of each item, by default 1.
        """
        distributions = self._distributions(X, exposure)
        return distributions if len(distributions) > 1 else distributions[0]

    def predict_interval(self, X: Any, coverage: float = 0.9, exposure: Any = None) -> Floats:
        """Lower and upper ends, shape (n, 2), between which a new label falls with chance `coverage`.

        Both sides miss equally often. On whole numbers and point masses, an interval covers more.

        Raises
        ------
        ValueError
            If too few labels were held out for this coverage: 90% needs 9, and 99% needs 99.
        """
        return self._shaped(
            np.stack([d.interval(coverage) for d in self._distributions(X, exposure)], axis=1)
        )

    def predict_quantiles(self, X: Any, quantiles: Any, exposure: Any = None) -> Floats:
        """Quantiles of a new label, shape (n, n_quantiles); for a single number, (n,). They never cross."""
        return self._shaped(np.stack([d.ppf(quantiles) for d in self._distributions(X, exposure)], axis=1))

    def predict_exceedance(self, X: Any, threshold: Any, exposure: Any = None) -> Floats:
        """The chance that a new label is strictly greater than `threshold`, one number or one each."""
        return self._shaped(np.stack([d.sf(threshold) for d in self._distributions(X, exposure)], axis=1))

    def predict_std(self, X: Any, exposure: Any = None) -> Floats:
        """The root mean squared distance of a new label from the prediction: noise plus the model's error."""
        return self._shaped(np.column_stack([self._std(d) for d in self._distributions(X, exposure)]))

    def _table(
        self, distributions: list[PredictiveDistribution], coverage: float | None, above: Any, quantiles: Any
    ) -> dict[str, Floats]:
        tables = []
        for d in distributions:
            tables.append(table := {"prediction": d.outlook.center.copy(), "std": self._std(d)})
            if coverage is not None:
                table["lower"], table["upper"] = d.interval(coverage).T
            if above is not None:
                table["probability_above"] = d.sf(above)
            if quantiles is not None:
                levels = np.atleast_1d(quantiles)
                table |= zip((f"quantile_{level:.12g}" for level in levels), d.ppf(levels).T, strict=True)
        return {name: self._shaped(np.column_stack([table[name] for table in tables])) for name in tables[0]}

    def predict_table(
        self,
        X: Any,
        coverage: float | None = 0.9,
        above: Any = None,
        quantiles: Any = None,
        exposure: Any = None,
    ) -> dict[str, Floats]:
        """Several kinds of prediction from one pass over X, as columns.

        These are "prediction" and "std"; "lower" and "upper" unless `coverage` is None; "probability_above"
        if a threshold is given as `above`; and for `quantiles`, such as 0.1, "quantile_0.1".
        """
        return self._table(self._distributions(X, exposure), coverage, above, quantiles)
