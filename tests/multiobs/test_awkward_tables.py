import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import KFold, RepeatedKFold, StratifiedKFold, TimeSeriesSplit

import bagwise
from bagwise import Bags, MeanVarianceRegressor, PropertyRegressor, UnfamiliarDataWarning

ROW_MODELS = [MeanVarianceRegressor, PropertyRegressor]


def coverage(model, X, y):
    low, high = model.predict_interval(X).T
    return np.mean((low <= y) & (y <= high))


@pytest.mark.parametrize("frequency", [0, 300])
def test_the_shape_of_exponential_noise_is_its_sample_shape(frequency):
    rng = np.random.default_rng(0)
    X, noise = rng.random((4000, 1)), pd.Series(rng.exponential(size=4000))
    y = 10 * np.sin(frequency * X[:, 0]) + noise
    assert_allclose(PropertyRegressor("skewness").fit(X, y).predict(X).mean(), noise.skew(), rtol=0.12)
    assert_allclose(PropertyRegressor("kurtosis").fit(X, y).predict(X).mean(), noise.kurt(), rtol=0.3)


def test_skew_may_change_sign_under_a_flat_mean():
    rng = np.random.default_rng(0)
    x = rng.random((8000, 1))
    model = PropertyRegressor("skewness").fit(x, np.sign(x[:, 0] - 0.5) * (rng.exponential(size=8000) - 1))
    assert_allclose(model.predict([[0.25], [0.75]]), [-2, 2], atol=0.5)


@pytest.mark.slow
@pytest.mark.parametrize("as_bags", [False, True])
def test_each_of_many_shops_gets_about_its_own_mean_and_spread(as_bags):
    rng, shop = np.random.default_rng(0), np.arange(2000) % 200
    means, stds = rng.normal(0, 5, 200)[shop], np.where(shop % 2, 0.5, 2)
    X, y = pd.DataFrame({"shop": shop.astype(str), "x": rng.random(2000)}), rng.normal(means, stds)
    new = X.assign(x=rng.random(2000))
    X, new = (Bags.from_rows(each, np.arange(2000)) if as_bags else each for each in (X, new))
    model, std = MeanVarianceRegressor().fit(X, y), PropertyRegressor("std").fit(X, y).predict(new)

    assert np.std(model.predict(new) - means) < 1.15 * np.std(
        pd.Series(y).groupby(shop).transform("mean") - means
    )
    assert_allclose([std[1::2].mean(), std[::2].mean()], [0.5, 2], atol=0.3)
    assert coverage(model, new[::2], rng.normal(means, stds)[::2]) > 0.82


@pytest.mark.parametrize("n_levels", [10, 100])
def test_an_unseen_level_gets_an_error_bar_as_wide_as_the_levels_differ(n_levels):
    rng, level = np.random.default_rng(0), np.arange(600) % n_levels
    effects = rng.normal(0, 5, n_levels)
    model = MeanVarianceRegressor().fit(
        pd.DataFrame({"site": level.astype(str), "x": rng.random(600)}), rng.normal(effects[level])
    )
    with pytest.warns(UnfamiliarDataWarning, match="unseen categories"):
        std = model.predict_std(pd.DataFrame({"site": ["new"], "x": 0.5}))
    assert 0.7 < std[0] / effects.std() < 1.8


def test_rows_that_are_always_zero_do_not_take_up_the_coverage_of_the_rest():
    rng = np.random.default_rng(0)
    on = rng.random(8000) > 0.8
    X, y = np.c_[on, rng.random(8000)], on * rng.normal(5, 1, 8000)
    model, later = MeanVarianceRegressor().fit(X[:1000], y[:1000]), on & (np.arange(8000) >= 1000)
    assert coverage(model, X[later], y[later]) == pytest.approx(0.9, abs=0.05)
    assert_allclose(np.median(model.predict_exceedance(X[later], 6)), 0.159, atol=0.08)


@pytest.mark.parametrize("dated", [False, True])
@pytest.mark.parametrize("make", ROW_MODELS)
def test_a_late_calm_spell_is_not_taken_for_a_trend(make, dated):
    rng, day = np.random.default_rng(0), np.arange(1100)
    X = pd.DataFrame({"day": pd.Timestamp("2020-01-01") + pd.to_timedelta(day, "D") if dated else day})
    model = make(cv=TimeSeriesSplit()).fit(X[:1000], rng.normal(0, np.where(day[:1000] > 930, 0.2, 1)))
    std = model.predict_std(X[1000:]) if make is MeanVarianceRegressor else model.predict(X[1000:]) ** 0.5
    assert std.mean() == pytest.approx(1, abs=0.25)


def test_a_trend_that_helps_later_data_is_followed():
    rng, day = np.random.default_rng(0), np.arange(1000.0)[:, None]
    y = rng.normal(day[:, 0] / 20, np.exp(day[:, 0] / 400) / 4)
    assert MeanVarianceRegressor(cv=TimeSeriesSplit()).fit(day, y).predict([[1001]]) == pytest.approx(
        50, abs=3
    )
    assert 1.8 < PropertyRegressor("std", cv=TimeSeriesSplit()).fit(day, y).predict([[1001]])[0] < 3.5


def test_an_outlying_label_leaves_a_small_noise_as_it_is():
    rng = np.random.default_rng(0)
    X = rng.random((200, 1))
    y = rng.normal(20 * X[:, 0], 0.1)
    with pytest.warns(bagwise.DataRepairWarning, match=r"row 0 \(-999\)") as caught:
        assert PropertyRegressor("std").fit(X, np.r_[-999, y[1:]]).predict(X).mean() == pytest.approx(
            0.1, rel=0.15
        )
    assert caught[0].filename == __file__


def test_heavy_tailed_costs_keep_their_mean():
    rng = np.random.default_rng(0)
    X, y = rng.random((2000, 2)), rng.lognormal(0, 2, 2000)
    assert MeanVarianceRegressor().fit(X, y).predict(rng.random((2000, 2))).mean() == pytest.approx(
        y.mean(), rel=0.05
    )


def test_bags_with_a_gap_a_category_or_a_date_fit_as_well_as_without():
    rng, owner = np.random.default_rng(0), np.arange(300).repeat(20)
    y = rng.normal(size=300)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(30, size=6000), "D")
    points = pd.DataFrame({"x": rng.normal(y[owner]), "kind": rng.choice(["a", "b"], 6000), "day": days})
    points.loc[5, "x"] = np.nan
    bags = Bags.from_rows(points, owner)
    assert MeanVarianceRegressor().fit(bags[:150], y[:150]).score(bags[150:], y[150:]) > 0.92


@pytest.mark.filterwarnings("ignore::bagwise.UnfamiliarDataWarning")
def test_error_bars_widen_for_bags_smaller_than_were_trained_on(tmp_path):
    rng = np.random.default_rng(0)
    level = rng.normal(size=1200)
    y = rng.normal(level, 0.1)
    bagwise.save(
        MeanVarianceRegressor().fit(rng.normal(level[:200], 1, (1, 200, 200)).T, y[:200]), tmp_path / "m"
    )
    model = bagwise.load(tmp_path / "m")
    for size in (1, 10, 60, 200):
        assert coverage(model, rng.normal(level[200:], 1, (1, size, 1000)).T, y[200:]) == pytest.approx(
            0.9, abs=0.06
        )


@pytest.mark.parametrize("make", ROW_MODELS)
def test_neither_a_failed_refit_nor_new_parameters_change_a_prediction(make):
    X = np.random.default_rng(0).random((60, 3))
    model = make().fit(X[:, :2], X[:, 2])
    before = model.predict(X[:, :2])
    model.set_params(cv=KFold(100), **{"property": "std"} if make is PropertyRegressor else {})
    with pytest.raises(ValueError, match="cannot split"):
        model.fit(X, X[:, 0])
    assert_array_equal(model.predict(X[:, :2]), before)


@pytest.mark.parametrize("make", ROW_MODELS)
@pytest.mark.parametrize(
    "cv",
    [
        lambda: KFold(3).split(range(60)),
        lambda: StratifiedKFold(3),
        lambda: RepeatedKFold(n_splits=2, n_repeats=2),
    ],
)
def test_any_splitter_fits_and_saves(make, cv, tmp_path):
    X = np.random.default_rng(0).random((60, 2))
    model = make(cv=cv()).fit(X[:, :1], X[:, 1])
    bagwise.save(model, tmp_path / "model")
    loaded = bagwise.load(tmp_path / "model")
    assert_array_equal(loaded.predict(X[:, :1]), model.predict(X[:, :1]))
    assert loaded.cv == [] or repr(loaded.cv) == repr(model.cv)


@pytest.mark.parametrize("make", ROW_MODELS)
def test_a_large_category_may_be_the_only_column(make):
    rng, level = np.random.default_rng(0), np.arange(1500) % 50
    X, means = pd.DataFrame({"shop": level.astype(str)}), rng.normal(0, 5, 50)[level]
    predicted = make().fit(X, rng.normal(means)).predict(X)
    assert np.abs(predicted - (means if make is MeanVarianceRegressor else 1)).mean() < 0.25


def test_agreement_follows_a_large_category_of_ten_rows_a_level():
    rng = np.random.default_rng(0)
    shop, a = rng.permutation(3000) % 300, rng.normal(size=3000)
    chance = 1 / (1 + np.exp(-a - rng.normal(0, 4, 300)[shop]))
    X = pd.DataFrame({"a": a, "shop": [f"s{k}" for k in shop]})

    predicted = PropertyRegressor("agreement").fit(X, rng.random(3000) < chance).predict(X)

    truth = chance**2 + (1 - chance) ** 2
    assert abs(predicted.mean() - truth.mean()) < 0.04
    assert np.corrcoef(predicted, truth)[0, 1] > 0.6
