"""Intervals for a property, and tests of its columns."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.ensemble import ExtraTreesRegressor

from bagwise import Bags, MeanVarianceRegressor, PropertyRegressor, Repeats
from bagwise.multiobs.inference.regression import regress
from bagwise.properties import Expectation, Loss
from benchmarks.truth import inference as truth


@pytest.mark.parametrize("seed", range(3))
def test_the_regression_is_generalised_least_squares(seed):
    rng = np.random.default_rng(seed)
    A, clusters, weights = (
        np.c_[np.ones(60), rng.normal(size=(60, 2))],
        np.arange(60) // 5,
        rng.uniform(0.5, 2, 60),
    )
    z = A[:, 1] + rng.normal(size=12)[clusters] + rng.normal(size=60)
    fit = regress(A, z, weights, clusters)
    precision = np.linalg.inv(np.diag(1 / weights) + fit.ratio * (clusters[:, None] == clusters))
    covariance = np.linalg.inv(A.T @ precision @ A)
    beta = covariance @ A.T @ precision @ z

    assert 0.1 < fit.ratio < 10
    assert_allclose(fit.coefficients, beta, atol=1e-6)
    assert_allclose(fit.variance, (z - A @ beta) @ precision @ (z - A @ beta) / 57, rtol=1e-6)
    assert_allclose(fit.explained(np.array([2])), [beta[2] ** 2 / covariance[2, 2], 1], rtol=1e-5)


def test_the_test_of_a_two_level_factor_on_a_plain_expectation_is_students():
    rng = np.random.default_rng(0)
    X, y = np.arange(30)[:, None] % 2, rng.normal(size=(30, 2))
    model = PropertyRegressor(Expectation(lambda a, b: a * b)).fit(X, Repeats(y))
    assert model.effects()["p_value"] == pytest.approx(
        [stats.ttest_ind(*y.prod(axis=1).reshape(-1, 2).T).pvalue]
    )


def test_small_factorials_are_covered_and_idle_factors_are_rarely_called_real():
    covered, idle, power, of_peer = truth.measure(truth.factorial, {"effect": 0.35}, range(40))
    assert 0.85 < covered < 0.97
    assert idle < 0.1
    assert power > of_peer - 0.1


def test_a_factor_that_is_set_by_batch_is_judged_by_the_batches():
    covered, idle, power, _ = truth.measure(truth.batches, {}, range(10))
    assert (covered > 0.8, idle <= 0.15, power) == (True, True, 1)


def test_categories_are_tested_whole_and_aliased_or_constant_columns_not_at_all():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"oven": rng.choice(list("abcd"), 120), "speed": rng.random(120), "fixed": 1.0})
    X["rate"] = 2 * X["speed"]
    y = Repeats(rng.normal(0, np.where(X["oven"] == "c", 3, 1)[:, None], (120, 3)))
    table = pd.DataFrame(PropertyRegressor("std").fit(X, y).effects()).set_index("column")
    assert table.index[0] == "oven"
    assert table["p_value"]["oven"] < 1e-6
    assert table["importance"].sum() == pytest.approx(1)
    assert table["p_value"][["speed", "rate", "fixed"]].isna().all()


MEDIAN_GAP = Loss(
    lambda r, a, b: abs(r - abs(a - b)), lambda r, a, b: np.sign(r - abs(a - b)), ignores_shift=True
)


@pytest.mark.parametrize(
    ("model", "factor"),
    [
        (PropertyRegressor("gini_mean_difference"), 2 / np.sqrt(np.pi)),
        (PropertyRegressor("expected_maximum"), 1 / np.sqrt(np.pi)),
        (PropertyRegressor(MEDIAN_GAP), np.sqrt(2) * stats.norm.ppf(0.75)),
        (PropertyRegressor("std", ExtraTreesRegressor(10, random_state=0)), 1),
    ],
)
def test_every_kind_of_property_has_an_interval_around_its_prediction(model, factor):
    rng = np.random.default_rng(1)
    X = rng.random((300, 2))
    model.fit(X, Repeats(rng.normal(0, 1 + 2 * X[:, :1], (300, 4))))
    (low, high), value, predicted = (
        model.predict_interval(X, 0.99).T,
        factor * (1 + 2 * X[:, 0]),
        model.predict(X),
    )
    assert np.mean((low <= value) & (value <= high)) > 0.8
    assert ((low <= predicted) & (predicted <= high)).all()
    assert np.median((high - low) / value) < 1
    assert model.effects()["column"] == list(model.column_importances(X)) == ["x0", "x1"]


def test_models_of_bags_name_the_points_columns():
    rng = np.random.default_rng(0)
    level = rng.random((150, 1, 2))
    bags, y = (
        Bags(rng.normal(level, 0.1, (150, 10, 2))),
        rng.normal(5 * level[..., 0], 0.2 + level[..., 1], (150, 4)),
    )
    table = PropertyRegressor("std").fit(bags, Repeats(y)).effects()
    assert table["column"] == ["x1", "x0"]
    assert table["p_value"][0] < 1e-6 < table["p_value"][1]
    assert MeanVarianceRegressor().fit(bags, Repeats(y)).column_importances(bags)["x0"] > 0.9
