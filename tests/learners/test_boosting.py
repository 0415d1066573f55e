import lightgbm
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.model_selection import KFold, TimeSeriesSplit

from bagwise.learners.trees.boosters import BASE_PARAMS, export_booster
from bagwise.learners.trees.boosting import Stopping, fit_boosting


def five_folds(n):
    return list(KFold(5, shuffle=True, random_state=0).split(np.zeros(n)))


@pytest.mark.parametrize("objective", [{"objective": "l2"}, {"objective": "multiclass", "num_class": 3}])
def test_exported_trees_equal_lightgbm_with_gaps_and_categories(objective):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(900, 2)), rng.integers(70, size=900)])
    y = (X[:, 2] + (X[:, 0] > 0) + (X[:, 1] > -0.5)) % 3
    X[:, 1:][rng.random((900, 2)) < 0.1] = np.nan
    params = {**BASE_PARAMS, **objective, "min_data_per_group": 3, "cat_smooth": 1}
    booster = lightgbm.train(params, lightgbm.Dataset(X, y, categorical_feature=[2]), 12)
    new = np.vstack([X, [[np.nan, 0, 500], [0, np.nan, -1], [1e30, -1e30, np.nan]]])

    for n_rounds in (None, 5):
        trees = export_booster(booster, n_rounds)
        expected = booster.predict(new, raw_score=True, num_iteration=n_rounds, num_threads=1)
        assert len(trees.set_bits)
        assert_allclose(trees.predict(new), expected.reshape(len(new), -1), atol=1e-12)


def test_each_loss_recovers_its_own_functional():
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(4000, 1)).astype(float)
    y, ends, folds = rng.exponential(1 + 3 * X[:, 0]), np.array([[0.0], [1.0]]), five_folds(4000)

    def fitted(labels, loss):
        return fit_boosting(X, labels, None, folds, loss=loss).predictor.predict(ends)

    above = np.exp(-1 / np.array([1, 4]))
    assert_allclose(fitted(np.c_[y, 1e9 - y], "squared") - [0, 1e9], [[1, -1], [4, -4]], rtol=0.1)
    assert_allclose(np.exp(fitted(1e-8 * y, "gamma"))[:, 0], [1e-8, 4e-8], rtol=0.1)
    assert_allclose(expit(fitted(y > 1, "binary"))[:, 0], above, atol=0.04)


def test_weights_tilt_the_mean():
    y = np.tile([0.0, 1.0], 50)
    fit = fit_boosting(np.zeros((100, 1)), y, 1 + 2 * y, five_folds(100))
    assert_allclose(fit.held_out, 0.75, atol=0.01)


def test_a_forward_split_leaves_gaps_but_the_predictor_learns_from_the_last_rows():
    X = np.arange(300.0)[:, None]
    y = X[:, 0] // 50
    fit = fit_boosting(X, y, None, list(TimeSeriesSplit(5).split(X)), stopping=Stopping(200))
    assert_array_equal(np.isnan(fit.held_out[:, 0]), X[:, 0] < 50)
    assert_allclose(fit.predictor.predict(X[-1:]), 5, atol=0.3)


def test_threads_do_not_change_the_result():
    X = np.random.default_rng(0).normal(size=(200, 3))
    one, two = (fit_boosting(X, X[:, 0], None, five_folds(200), n_jobs=n).held_out for n in (1, 2))
    assert_array_equal(one, two)


def test_worker_threads_print_nothing(capfd):
    X = np.random.default_rng(0).integers(2, size=(200, 1)).astype(float)
    fit_boosting(X, X[:, 0], None, five_folds(200), n_jobs=2)
    assert capfd.readouterr() == ("", "")
