"""Simple predictions that a model has to beat to be worth its while."""

from dataclasses import dataclass

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import RidgeCV

from bagwise.data.arrays import Floats, Ints
from bagwise.data.encoder import fit_encoder
from bagwise.data.segments import spread_positions
from bagwise.data.table import as_table
from bagwise.distribution.representations.points import fair_sample, fit_bag_encoder, summarise_dense
from bagwise.io.tables.studies.study import Study

_MOST_ITEMS, _MOST_CELLS, _MOST_FOR_TREES = 50_000, 2**22, 3000
_ALPHAS = np.logspace(-3, 4, 15)


@dataclass(frozen=True)
class Baseline:
    """A ridge regression on a few `features`; where `flexible`, a forest instead if that does better."""

    features: Floats | None = None
    flexible: bool = False

    def predict(self, y: Floats, weights: Floats, train: Ints, test: Ints) -> Floats:
        """For the `test` items, from the `train` items. `y` has a column per target or class."""
        train = train[weights[train] > 0]
        if self.features is None or len(train) < 3:
            return np.tile(np.average(y[train], axis=0, weights=weights[train]), (len(test), 1))
        most = int(np.clip(_MOST_CELLS // self.features.shape[1], 1000, _MOST_ITEMS))
        train = train[spread_positions(len(train), most, 0)]
        X, scale = self.features, y[train].std(axis=0).clip(min=1e-300)
        ridge = RidgeCV(_ALPHAS).fit(X[train], y[train] / scale, weights[train] / weights[train].mean())
        if self.flexible and len(train) >= 20:
            some = train[spread_positions(len(train), _MOST_FOR_TREES, 0)]
            forest = ExtraTreesRegressor(
                60, min_samples_leaf=2, max_features=0.5, bootstrap=True, oob_score=True, random_state=0
            ).fit(X[some], (y[some] / scale).squeeze(), weights[some])
            if np.mean((forest.oob_prediction_ - (y[some] / scale).squeeze()) ** 2) < -ridge.best_score_:
                return forest.predict(X[test]).reshape(len(test), -1) * scale
        return ridge.predict(X[test]).reshape(len(test), -1) * scale


def _standardised(features: Floats) -> Floats:
    center, spread = features.mean(axis=0, dtype=float), features.std(axis=0, dtype=float)
    # What differs only by rounding must not be blown up into a feature.
    return (features - center) / np.where(spread > 1e-6 * np.abs(center), spread, np.inf)


def make_baselines(data: Study) -> dict[str, Baseline]:
    """The baselines that apply. Their features are made without the labels, and so serve every fold."""
    if not data.has_bags:
        encoder = fit_encoder(table := as_table(data.X), scale=False)
        rows = encoder.dense(encoder.align(table, warn=False))
        return {"constant": Baseline(), "linear": Baseline(_standardised(rows))}
    sample = fair_sample(data.X, 0)
    encoder = fit_bag_encoder(sample, scale=False)
    means = summarise_dense(data.X, encoder, lambda sets: sets.means(), "a baseline", False, None)
    features = {"bag means": means}
    if np.ptp(data.X.sizes):
        features["bag size"] = np.log(data.X.sizes)[:, None]
    # A column that never varies within a bag is a covariate, whichever file it came from.
    values, starts = sample.table().values, sample.offsets[:-1]
    fixed = (np.fmin.reduceat(values, starts) < np.fmax.reduceat(values, starts)).sum(axis=0) == 0
    if fixed.any() and not fixed.all():
        features["covariates"] = means[:, fixed[encoder.dense_sources]]
    flexible = {name: Baseline(_standardised(values), flexible=True) for name, values in features.items()}
    return {"constant": Baseline(), **flexible}
