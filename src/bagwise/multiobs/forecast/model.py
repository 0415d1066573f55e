"""The distribution of a row's next label, as `MeanVarianceRegressor` predicts it."""

from dataclasses import dataclass, field, replace

import numpy as np

from bagwise.data.arrays import Floats, Ints
from bagwise.data.segments import in_blocks
from bagwise.multiobs.design.inputs import RowEncoder
from bagwise.multiobs.forecast.visited import Visited
from bagwise.predictors.base import Predictor, is_array, require
from bagwise.uncertainty.errors import ErrorModel
from bagwise.uncertainty.scaled import LocationScale
from bagwise.uncertainty.target import Forecast

# The least scale of an error, in units of the labels' spread.
RESOLUTION = 1e-9
_FILLED_ROWS = 50_000


@dataclass(frozen=True, eq=False)
class Forecaster:
    """Predictors of (label - `center`) / `unit`, from a row's features.

    The scale of the `errors` reads those, the `mean` and the members' `disagreement`. The variance of the
    `noise` reads them, the mean and the logarithm of that scale; it is None if too little data could tell it
    apart. `drift` is the variance added beyond the training range. `donors` are a few training rows.
    """

    center: float
    unit: float
    mean: Predictor
    disagreement: Predictor
    errors: ErrorModel
    drift: Predictor
    visited: Visited
    noise: Predictor | None
    donors: Floats | None
    # The features on which the shape of the distribution may depend.
    columns: Ints = field(default_factory=lambda: np.arange(0))

    def __post_init__(self) -> None:
        require(np.isfinite(self.center) and 0 < self.unit < np.inf, self, "center or unit")
        require(self.donors is None or is_array(self.donors, np.floating, None, None), self, "donors")

    def _means(self, values: Floats, encoder: RowEncoder, n_jobs: int | None) -> Floats:
        return np.concatenate([self.mean.predict(X, n_jobs)[:, 0] for X in encoder.in_blocks(values)])

    def _unknown(self, values: Floats, means: Floats, encoder: RowEncoder, n_jobs: int | None) -> Floats:
        """The variance added by unseen categories, and by values missing where training had all of them.

        No held-out error shows it. It is how far the mean moves as the donors fill those values in.
        """
        unknown, variances = np.isnan(values) & ~encoder.encoder.has_gaps, np.zeros(len(values))
        if self.donors is not None and len(rows := np.flatnonzero(unknown.any(axis=1))):
            for part in in_blocks(rows, _FILLED_ROWS // len(self.donors)):
                filled = np.concatenate(np.where(unknown[part, None], self.donors, values[part, None]))
                others = self._means(filled, encoder, n_jobs).reshape(len(part), -1)
                variances[part] = ((others - means[part, None]) ** 2).mean(axis=1)
        return variances

    def _own_units(self, means: Floats, points: Ints) -> Floats:
        if (revisits := self.visited.revisits) is not None:
            means = np.where(points >= 0, revisits.means[points], means)
        return self.center + self.unit * means

    def predict(self, values: Floats, encoder: RowEncoder, n_jobs: int | None) -> Floats:
        """The mean label, for aligned values."""
        return self._own_units(self._means(values, encoder, n_jobs), self.visited.find(values))

    def forecast(
        self, values: Floats, encoder: RowEncoder, n_jobs: int | None, noise: bool
    ) -> tuple[Forecast, Floats]:
        """And the noise's std: infinity, unless it is asked for and known. Revisits have the second shape."""
        features = np.empty((len(values), len(self.columns)))
        points, (means, scales, drifts, noises), start = (
            self.visited.find(values),
            np.full((4, len(values)), np.inf),
            0,
        )
        for X in encoder.in_blocks(values):
            rows, start = slice(start, start + len(X)), start + len(X)
            mean, disagreement, at = (
                self.mean.predict(X, n_jobs),
                self.disagreement.predict(X, n_jobs),
                points[rows],
            )
            disagreement[at >= 0] = self.visited.disagreement[at[at >= 0]]
            scale = self.errors.scale.predict(np.hstack([X, mean, disagreement]), n_jobs)
            means[rows], scales[rows], drifts[rows] = mean[:, 0], scale[:, 0], self.drift.predict(X)[:, 0]
            features[rows] = X[:, self.columns]
            if noise and self.noise is not None:
                noises[rows] = (
                    self.noise.predict(np.hstack([X, mean, np.log(scale)]), n_jobs)[:, 0] + RESOLUTION**2
                )
        errors = self.errors.errors(scales, variances=drifts + self._unknown(values, means, encoder, n_jobs))
        if (revisits := self.visited.revisits) is not None:
            errors = errors.replaced(points >= 0, revisits.errors(points[points >= 0]))
        base = LocationScale(
            self._own_units(means, points), [replace(errors, scales=self.unit * errors.scales)]
        )
        shape_of = ((points >= 0) & (revisits is not None)).astype(int)
        return Forecast(base, features, shape_of), self.unit * noises**0.5
