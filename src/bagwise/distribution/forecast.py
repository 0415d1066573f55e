"""What the regressors on bags share: predictions within the labels' support, and their score."""

from typing import Any

from sklearn.metrics import r2_score

from bagwise.data.arrays import Floats
from bagwise.data.source import check_bag_order
from bagwise.distribution.base import BagEstimator
from bagwise.uncertainty.mixin import ForecastMixin


class BagForecaster(ForecastMixin, BagEstimator):
    __metadata_request__fit = {"exposure": True}  # noqa: RUF012
    __metadata_request__predict = {"return_distribution": True, "exposure": True}  # noqa: RUF012
    __metadata_request__score = {"exposure": True}  # noqa: RUF012

    def _rates(self, X: Any) -> Floats:
        """A column for each target, which may still lie outside its support."""
        raise NotImplementedError

    def _outputs(self, X: Any) -> Floats:
        return self._means(self._rates(X))

    def predict(self, X: Any, *, return_distribution: bool = False, exposure: Any = None) -> Any:
        """A label, or a vector of labels, for each bag.

        With `return_distribution`, what `predict_distribution` gives, which thus passes through a `Pipeline`.
        """
        if return_distribution:
            return self.predict_distribution(X, exposure)
        rates = self._rates(X)
        return self._shaped(self._means(rates, self._exposure(X, exposure, len(rates))))

    def score(self, X: Any, y: Any, sample_weight: Any = None, exposure: Any = None) -> float:
        """The R² of the predictions for the bags `X`."""
        check_bag_order(X, y=y, sample_weight=sample_weight)
        predicted = self.predict(X, exposure=self._for_scoring(exposure))
        return float(r2_score(y, predicted, sample_weight=sample_weight))
