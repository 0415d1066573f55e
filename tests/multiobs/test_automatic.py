import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

from bagwise import Counts, PropertyRegressor, Repeats
from benchmarks.noise_families import FAMILIES, simulate


def fitted(X, mean, variance):
    """The model, and its squared error over that of the best constant."""
    y = mean + np.sqrt(variance) * np.random.default_rng(1).normal(size=len(X))
    model = PropertyRegressor().fit(X, y)
    return model, np.mean((model.predict(X) - variance) ** 2) / variance.var()


@pytest.fixture
def X():
    return np.random.default_rng(0).random((4000, 7))


def test_two_rough_columns_are_found_among_idle_ones_in_other_units(X):
    mean = 5 * np.sin(25 * X[:, 2]) * np.sin(25 * X[:, 5])
    model, error = fitted(X * 10.0 ** np.arange(-3, 4), mean, 0.5 + 2 * X[:, 0])

    assert (model.sampler_, set(model.diagnostics_.column_scales)) == ("neighbors", {"x2", "x5"})
    assert error < 0.1


def test_a_smooth_mean_of_many_columns_is_subtracted(X):
    model, error = fitted(X, 3 * np.sin(2 * X.sum(axis=1)), 0.5 + 2 * X[:, 0])

    assert (model.sampler_, model.center_) == ("residuals", True)
    assert error < 0.1


def test_steps_of_the_variance_stay_sharp(X):
    assert fitted(X, 0, np.where(X[:, 1] > 0.3, 4.0, 1.0))[1] < 0.04


def test_idle_columns_leave_a_constant_variance_constant(X):
    assert PropertyRegressor().fit(X, np.random.default_rng(1).normal(size=4000)).predict(X).std() < 0.02


def test_jumps_of_the_mean_are_not_noise(X):
    model, error = fitted(X[:, :1], 20 * (25 * X[:, 0] % 1), 0.5 + 2 * X[:, 0])

    assert error < 0.15
    assert model.diagnostics_.well_matched < 0.98


def test_sparse_tails_under_a_rough_mean_are_not_noise():
    x = np.random.default_rng(0).normal(size=5000)

    assert fitted(x[:, None], 10 * np.sin(40 * x), 1 + 0.7 * np.tanh(x))[1] < 0.1


def test_sparse_tails_that_are_truly_noisy_stay_so():
    x = np.random.default_rng(0).normal(size=5000)

    assert fitted(x[:, None], np.sin(x), np.exp(x))[1] < 0.05


def test_heavy_tails_of_the_noise_are_not_trimmed(X):
    rng = np.random.default_rng(1)
    noise = rng.normal(size=4000) * np.where(rng.random(4000) < 0.03, 8, 1)
    model = PropertyRegressor().fit(X[:, :1], 10 * np.sin(900 * X[:, 0]) + noise)

    assert model.predict(X[:, :1]).mean() == pytest.approx(noise.var(), rel=0.15)


def test_categories_and_gaps_join_the_distance(X):
    kinds = (3 * X[:, 1]).astype(int)
    frame = pd.DataFrame(
        {"x": X[:, 0], "kind": np.array(list("uvw"))[kinds], "idle": (90 * X[:, 2]).astype(int).astype(str)}
    )
    frame["gappy"] = np.where(X[:, 3] < 0.3, np.nan, X[:, 4])
    model, error = fitted(frame, 6 * np.sin(150 * X[:, 0] + 2 * kinds), 1.0 + kinds)

    assert set(model.diagnostics_.column_scales) == {"x", "kind"}
    assert error < 0.1


@pytest.mark.parametrize(("shift", "scale"), [(1e9, 1), (0, 1e-8), (0, 1e30)])
def test_shifting_or_scaling_the_labels_changes_nothing_else(X, shift, scale):
    X = X[:1500, :1]
    y = 5 * np.sin(400 * X[:, 0]) + (0.5 + X[:, 0]) * np.random.default_rng(1).normal(size=1500)
    plain, moved = (PropertyRegressor().fit(X, labels).predict(X) for labels in (y, shift + scale * y))

    assert_allclose(moved / scale**2, plain, rtol=0.01)


def test_many_zero_labels(X):
    y = (X[:, 0] > 0.6) * (X[:, 6] < 0.3) * np.random.default_rng(1).normal(size=4000)
    predicted = PropertyRegressor().fit(X[:, :2], y).predict(X[:, :2])

    assert 0 <= predicted.min() <= predicted[X[:, 0] < 0.55].max() < 0.02
    assert predicted[X[:, 0] > 0.6].mean() == pytest.approx(0.3, abs=0.05)


def test_a_few_replicates_expose_what_the_columns_do_not_explain():
    rng = np.random.default_rng(0)
    labels = rng.normal(0, 3, (2000, 1)) + rng.normal(size=(2000, 2))
    labels[300:, 1] = np.nan
    X = rng.random((2000, 3))

    assert PropertyRegressor().fit(X, Repeats(labels)).predict(X).mean() == pytest.approx(1, abs=0.2)


def test_the_bias_estimate_sees_the_mismatch_of_raw_pairs(X):
    y = 8 * X[:, :5].sum(axis=1) + np.random.default_rng(1).normal(size=4000)
    raw = PropertyRegressor(sampler="neighbors", center=False).fit(X[:, :5], y)

    assert raw.diagnostics_.bias == pytest.approx(1 - 1 / raw.predict(X[:, :5]).mean(), abs=0.12)
    assert PropertyRegressor().fit(X[:, :5], y).diagnostics_.bias < 0.03


def test_agreement_from_many_columns_goes_through_class_probabilities():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2500, 120))
    shares = softmax(X @ rng.normal(0, 0.25, (120, 3)), axis=1)
    model = PropertyRegressor("agreement").fit(X[:2000], Counts(rng.multinomial(3, shares[:2000])))
    predicted, truth = model.predict(X[2000:]), (shares[2000:] ** 2).sum(axis=1)

    assert np.sqrt(np.mean((predicted - truth) ** 2)) < 0.5 * truth.std()
    assert 0 <= predicted.min() < predicted.max() <= 1


def test_a_curve_in_a_sum_of_many_columns_is_not_read_as_noise():
    """In this draw neither surfaces nor trees notice what additive splines leave of the mean."""
    X, y, new, truth = simulate(FAMILIES["smooth, 10 or more"]["ridge, 10 correlated"], 19)
    assert np.mean((PropertyRegressor(random_state=19).fit(X, y).predict(new) - truth) ** 2) < 0.02


def test_a_models_probabilities_are_read_as_log_odds():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 5, (1500, 3))
    X, shares = softmax(logits, axis=1), softmax(logits / 3, axis=1)
    model, truth = (
        PropertyRegressor("agreement").fit(X, Counts(rng.multinomial(2, shares))),
        (shares**2).sum(axis=1),
    )

    assert model.encoder_.shares == (0, 1, 2)
    assert np.sqrt(np.mean((model.predict(X) - truth) ** 2)) < 0.35 * truth.std()
