"""Peers that predict quantiles: each takes X, y, new rows and levels, and gives a column for each level."""

import lightgbm
import numpy as np
from scipy import stats
from sklearn.linear_model import GammaRegressor, LogisticRegression, PoissonRegressor, RidgeCV
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler


def pinball_crps(y, quantiles, levels):
    """Twice the mean pinball loss."""
    misses = y[:, None] - quantiles
    return float(2 * np.mean(np.maximum(levels * misses, (levels - 1) * misses)))


def quantile_forest(X, y, new, levels):
    """200 trees, with leaves of 2, 8 or 25 by validation."""
    from quantile_forest import RandomForestQuantileRegressor

    def predict(leaf, X, y, new):
        forest = RandomForestQuantileRegressor(
            200, min_samples_leaf=leaf, max_samples_leaf=None, random_state=0
        )
        return forest.fit(X, y).predict(new, quantiles=list(levels))

    X_fit, X_test, y_fit, y_test = train_test_split(X, y, test_size=0.25, random_state=0)
    best = min((2, 8, 25), key=lambda leaf: pinball_crps(y_test, predict(leaf, X_fit, y_fit, X_test), levels))
    return predict(best, X, y, new)


def quantile_boosting(X, y, new, levels):
    """LightGBM for each level, stopped early, and sorted."""
    X_fit, X_test, y_fit, y_test = train_test_split(X, y, test_size=0.2, random_state=0)

    def predict(level):
        params = {"objective": "quantile", "alpha": level, "verbose": -1, "num_threads": 1}
        train, stop = lightgbm.Dataset(X_fit, y_fit), lightgbm.early_stopping(20, verbose=False)
        valid = [lightgbm.Dataset(X_test, y_test, reference=train)]
        return lightgbm.train(params, train, 300, valid, callbacks=[stop]).predict(new)

    return np.sort(np.column_stack([predict(level) for level in levels]), axis=1)


def fitting_glm(X, y, new, levels):
    """Negative binomial for counts, logistic zeros with gamma amounts for labels from 0, else normal."""
    scaler = StandardScaler().fit(X)
    X, new = scaler.transform(X), scaler.transform(new).clip(-6, 6)
    if y.min() < 0:
        line = RidgeCV().fit(X, y)
        return stats.norm.ppf(levels, line.predict(new)[:, None], np.std(y - line.predict(X)))
    if (y == y.round()).all():
        glm = PoissonRegressor(alpha=1e-3, solver="newton-cholesky").fit(X, y)
        fitted, mean = glm.predict(X), glm.predict(new)[:, None]
        size = 1 / max(np.sum((y - fitted) ** 2 - fitted) / np.sum(fitted**2), 1e-6)
        return stats.nbinom.ppf(levels, size, size / (size + mean))
    some = y > 0
    zero = 0 if some.all() else LogisticRegression().fit(X, some).predict_proba(new)[:, :1]
    glm = GammaRegressor(alpha=1e-3, solver="newton-cholesky").fit(X[some], y[some])
    shape = stats.gamma.fit(y[some] / glm.predict(X[some]), floc=0)[0]
    return stats.gamma.ppf(
        ((levels - zero) / (1 - zero)).clip(min=0), shape, scale=glm.predict(new)[:, None] / shape
    )
