import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern
from sklearn.model_selection import TimeSeriesSplit

from bagwise.data.splits import make_folds
from bagwise.learners.process.covariance import Covariance, evidence
from bagwise.learners.process.fitting import Budget, fit_gaussian_process


def reference(c, alpha):
    kernel = c.smooth * Matern(5**0.5 / c.scales, nu=2.5) + c.rough * Matern(1 / c.scales, nu=0.5)
    return GaussianProcessRegressor(kernel, alpha=alpha, optimizer=None)


def wavy(n, d, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1.7, 1.7, size=(n, d))
    return X, np.sin(2 * X[:, 0]) * X[:, 1] + 0.1 * rng.normal(size=n)


def test_evidence_matches_scikit_learn_and_its_gradient_matches_differences():
    rng = np.random.default_rng(0)
    data = rng.normal(size=(30, 3)), rng.normal(size=(30, 2)), rng.uniform(0.5, 2, 30)
    logs = 0.3 * rng.normal(size=8)
    c = Covariance.from_logs(logs)
    expected = reference(c, c.diagonal(data[2])).fit(*data[:2]).log_marginal_likelihood()

    value, gradient = evidence(logs, *data)

    assert value + 30 * np.log(2 * np.pi) == pytest.approx(-expected)
    assert_allclose(gradient, approx_fprime(logs, lambda x: evidence(x, *data)[0], 1e-6), atol=1e-4)


def test_shortcut_matches_refitting_on_each_forward_split():
    X, y = wavy(120, 2)
    y = (y - y.mean()) / y.std()
    folds = list(TimeSeriesSplit(3).split(X))
    fit = fit_gaussian_process(X, y, None, folds)
    # A process's residuals on its own rows are its noise variance times its coefficients.
    noise = np.median((y - fit.predictor.predict(X)[:, 0]) / fit.predictor.coefficients[:, 0])
    peer = reference(fit.predictor, noise)

    assert np.isnan(fit.held_out[:30]).all()
    for train, test in folds:
        assert_allclose(fit.held_out[test, 0], peer.fit(X[train], y[train]).predict(X[test]), atol=1e-4)
    assert_allclose(fit.predictor.predict(X / 2)[:, 0], peer.fit(X, y).predict(X / 2), atol=1e-4)


@pytest.mark.parametrize("folds", [make_folds(500), list(TimeSeriesSplit(2, test_size=50).split(range(500)))])
def test_few_centres_find_the_columns_that_matter_and_reach_the_noise(folds):
    (X, y), (new, labels) = wavy(500, 6), wavy(500, 6, seed=1)
    fit = fit_gaussian_process(X, y, None, folds, budget=Budget(n_tuning=200, n_exact=100, n_centers=150))
    assert fit.predictor.scales[:2].min() > 5 * fit.predictor.scales[2:].max()
    assert np.nanstd(fit.held_out[:, 0] - y) == pytest.approx(0.1, rel=0.25)
    assert np.std(fit.predictor.predict(new)[:, 0] - labels) == pytest.approx(0.1, rel=0.25)


def test_held_out_predictions_find_no_signal_in_wide_noise():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(80, 100)), rng.normal(size=80)
    fit = fit_gaussian_process(X, y, None, make_folds(80), independent=True)
    assert np.std(fit.held_out[:, 0] - y) > 0.95 * y.std()


def test_rows_that_differ_only_by_rounding_keep_the_matrix_positive_definite():
    rng = np.random.default_rng(0)
    X = np.tile(rng.normal(size=(60, 6)), (3, 1)) + rng.normal(0, 1e-12, (180, 6))
    c = Covariance(1.0, 1.0, 1e-12, 1e-12, np.full(6, 3.0))
    matrix = c.among(X, np.ones(180))
    assert_allclose(matrix, reference(c, 0).kernel(X), atol=1e-9)
    assert np.linalg.eigvalsh(matrix).min() > 0


def test_nested_relevances_do_not_flatter_noise():
    rng, ratios = np.random.default_rng(0), []
    for _ in range(8):
        X, y = rng.normal(size=(200, 5)), rng.normal(size=200)
        ratios.append(
            np.var(fit_gaussian_process(X, y, None, make_folds(200), nested=True).held_out[:, 0] - y)
            / y.var()
        )
    assert np.mean(ratios) > 1
