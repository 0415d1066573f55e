import numpy as np
from numpy.testing import assert_allclose
from sklearn.linear_model import Lasso

from bagwise.data.splits import make_folds
from bagwise.learners.linear.lasso import fit_lasso, lasso_path


def test_the_path_matches_scikit_learn():
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(60, 8)), rng.uniform(0.5, 2, 60)
    X -= np.average(X, axis=0, weights=weights)
    X /= np.sqrt(np.average(X**2, axis=0, weights=weights))
    y = 3 + X[:, 0] - 2 * X[:, 1] + rng.normal(size=60)
    largest, shares = np.abs(weights * y @ X).max() / weights.sum(), np.array([0.5, 0.1, 0.02])
    expected = [Lasso(largest * share, tol=1e-10).fit(X, y, weights).predict(X) for share in shares]
    assert_allclose(
        lasso_path(X, y[:, None], weights, np.arange(60), shares).predict(X).T, expected, atol=0.01
    )


def test_a_few_columns_are_found_among_more_than_there_are_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 900)) * rng.uniform(0.01, 100, 900)
    y = X[:, [700, 3]] / X[:, [700, 3]].std(axis=0)
    fit = fit_lasso(X[:50], y[:50], np.ones(50), make_folds(50))
    assert_allclose(fit.predictor.predict(X[50:]), y[50:], atol=0.05)
