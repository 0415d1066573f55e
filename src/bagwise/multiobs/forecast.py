"""The distribution of a row's next label, as `MeanVarianceRegressor` predicts it."""

from dataclasses import dataclass

import numpy as np

from bagwise.data.arrays import Floats, Ints
from bagwise.data.segments import in_blocks
from bagwise.learners.error_scale import ErrorModel
from bagwise.learners.mean import MeanModel
from bagwise.learners.predictors import is_array, require
from bagwise.learners.spline_terms import Spline
from bagwise.learners.strata import Law, by_law
from bagwise.multiobs.features import Features
from bagwise.multiobs.inputs import RowEncoder
from bagwise.multiobs.models import Mixture
from bagwise.multiobs.noise import predict_noise
from bagwise.multiobs.visited import Visited

# The least scale of an error, in units of the labels' spread.
RESOLUTION = 1e-9
_ROWS_PER_BLOCK = 100_000


@dataclass(frozen=True, eq=False)
class Forecast:
    """A row's label is its `mean` plus its `scale` times a score, which follows its `law` in `laws`."""

    mean: Floats
    scale: Floats
    noise: Floats
    law: Ints
    laws: tuple[Law, ...]

    def std(self) -> Floats:
        return self.scale * by_law(self.laws, self.law, lambda law, _: law.spread)

    def noise_std(self) -> Floats:
        return np.minimum(self.noise, self.std())

    def interval(self, coverage: float) -> Floats:
        scores = by_law(self.laws, self.law, lambda law, _: law.interval(coverage), 2)
        return self.mean[:, None] + self.scale[:, None] * scores

    def quantiles(self, levels: Floats) -> Floats:
        scores = by_law(self.laws, self.law, lambda law, _: law.quantiles(levels), len(levels))
        return self.mean[:, None] + self.scale[:, None] * scores

    def exceedance(self, thresholds: Floats) -> Floats:
        scores = (thresholds - self.mean) / self.scale
        return by_law(self.laws, self.law, lambda law, rows: law.exceedance(scores[rows]))


@dataclass(frozen=True, eq=False)
class Forecaster:
    """Models of (label - `center`) / `unit`. `noise` is None if too little data could tell it apart.

    The `levels` of large categories add to the mean, and `level_doubts` about them are the last clue to its
    error. `donors` are a few training rows.
    """

    center: float
    unit: float
    mean: MeanModel
    errors: ErrorModel
    visited: Visited
    noise: Mixture | None
    levels: Spline | None = None
    donors: Floats | None = None
    level_doubts: Spline | None = None

    def __post_init__(self) -> None:
        require(np.isfinite(self.center) and 0 < self.unit < np.inf, self, "center or unit")
        require(isinstance(self.mean, MeanModel) and isinstance(self.errors, ErrorModel), self, "models")
        require(isinstance(self.visited, Visited), self, "visited")
        require(isinstance(self.noise, Mixture | None), self, "noise")
        require(isinstance(self.levels, Spline | None), self, "levels")
        require(isinstance(self.level_doubts, Spline | None), self, "level_doubts")
        require(self.donors is None or is_array(self.donors, np.floating, None, None), self, "donors")

    def _summary(self, features: Features, n_jobs: int | None, doubts: bool) -> Floats:
        summary = self.mean.predict(features.plain, features.dense, n_jobs, doubts=doubts)
        if self.levels is not None:
            summary[:, :1] += self.levels.predict(features.for_splines[0], n_jobs)
        return summary

    def _unknown(self, values: Floats, means: Floats, encoder: RowEncoder, n_jobs: int | None) -> Floats:
        """The variance added by unseen categories, and by values missing where training had all of them.

        No held-out error shows it. It is how far the mean moves as the donors fill those values in.
        """
        unknown, variances = np.isnan(values) & ~encoder.encoder.has_gaps, np.zeros(len(values))
        if self.donors is not None and len(rows := np.flatnonzero(unknown.any(axis=1))):
            for part in in_blocks(rows, _ROWS_PER_BLOCK // len(self.donors)):
                filled = np.where(unknown[part, None], self.donors, values[part, None])
                others = self._summary(encoder.features(np.concatenate(filled)), n_jobs, False)
                variances[part] = ((others.reshape(len(part), -1) - means[part, None]) ** 2).mean(axis=1)
        return variances

    def _predict_block(
        self, values: Floats, encoder: RowEncoder, places: Ints, n_jobs: int | None, errors: bool, noise: bool
    ) -> Floats:
        """For new points, as four rows: the standardised mean, scale and noise variance, and the law."""
        features = encoder.features(values)
        summary = self._summary(features, n_jobs, errors)
        block = np.full((4, len(summary)), np.inf)
        block[0], block[3] = summary[:, 0], 0
        if errors:
            summary[places >= 0, 1:] = self.visited.doubts[places[places >= 0]]
            clues = [summary, coded := features.for_splines[0]]
            if self.level_doubts is not None:
                clues.append(np.log1p(self.level_doubts.predict(coded, n_jobs)))
            block[1] = self.errors.scale.predict(np.hstack(clues), n_jobs)
            if noise and self.noise is not None:
                block[2] = predict_noise(self.noise, features, block[0], block[1], n_jobs) + RESOLUTION**2
            # Past the range of the training data the error grows, by the labels' own spread at most.
            drift = self.mean.process.drift(features.dense).clip(max=1) * self.mean.process.coefficients.any()
            added = drift + self._unknown(values, block[0], encoder, n_jobs)
            block[1], block[3] = self.errors.widened(block[1], self.errors.law_of(block[1]), added)
        return block

    def predict(
        self, values: Floats, encoder: RowEncoder, n_jobs: int | None, *, errors: bool, noise: bool
    ) -> Forecast:
        """For aligned values. The scale is worked out only with `errors`, and the noise only with `noise`."""
        places, columns = self.visited.find(values), np.empty((4, len(values)))
        for start in range(0, len(values), _ROWS_PER_BLOCK):
            part = slice(start, start + _ROWS_PER_BLOCK)
            columns[:, part] = self._predict_block(values[part], encoder, places[part], n_jobs, errors, noise)
        law, laws = columns[3].astype(int), self.errors.laws
        if (revisits := self.visited.revisits) is not None:
            revisited, at = places >= 0, places[places >= 0]
            columns[:2, revisited] = revisits.means[at], revisits.scales[at]
            law[revisited] = len(laws) + (0 if revisits.stratum is None else revisits.stratum[at])
            laws += revisits.laws
        mean, scale, noise_std = self.unit * columns[0], self.unit * columns[1], self.unit * columns[2] ** 0.5
        return Forecast(self.center + mean, scale, noise_std, law, laws)
