"""A baseline for any property: nearest rows from SciPy's tree, then LightGBM on each component's targets."""

import lightgbm
import numpy as np
from scipy.spatial import KDTree
from sklearn.model_selection import KFold

from bagwise.multiobs.properties.derived import as_property


class PairBoosting:
    """As in two-stage: five folds, rate 0.1, 8 leaves, early stopping, and the folds' models averaged."""

    def __init__(self, wanted):
        self.wanted = as_property(wanted)

    def fit(self, X, y):
        rows = KDTree(X).query(X, self.wanted.n_labels, workers=-1)[1]
        labels, self.models_ = np.asarray(y, float)[rows], []
        for statistic in self.wanted.components:
            some = labels[:, : statistic.n_observations]
            data = lightgbm.Dataset(X, statistic.target(some))
            params, stop = {"num_leaves": 8, "verbosity": -1}, [lightgbm.early_stopping(20, verbose=False)]
            found = lightgbm.cv(params, data, 500, KFold(5).split(X), callbacks=stop, return_cvbooster=True)
            self.models_.append(found["cvbooster"])
        return self

    def predict(self, X):
        values = [np.mean(model.predict(X), axis=0) for model in self.models_]
        pairs = zip(values, self.wanted.components, strict=True)
        return self.wanted.combine(*(np.maximum(value, part.bounds[0] + 1e-9) for value, part in pairs))
