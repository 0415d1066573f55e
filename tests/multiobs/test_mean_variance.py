import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, GroupKFold, TimeSeriesSplit, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import bagwise
from bagwise import Bags, Counts, MeanVarianceRegressor, Repeats
from bagwise.data.encoder import UnfamiliarDataWarning
from bagwise.multiobs.scorers import nll_scorer


def mean_of(X):
    return np.sin(4 * X[:, 0]) + X[:, 1]


def std_of(X):
    return 0.1 + 0.5 * X[:, 0]


def skewed(n, seed):
    """Exponential noise, shifted to mean zero."""
    rng = np.random.default_rng(seed)
    X = rng.random((n, 2))
    return X, mean_of(X) + std_of(X) * (rng.standard_exponential(n) - 1)


def covered(model, X, y, coverage=0.9):
    low, high = model.predict_interval(X, coverage).T
    return (low <= y) & (y <= high)


@pytest.fixture(scope="module")
def model():
    return MeanVarianceRegressor().fit(*skewed(2500, 0))


NEW, LABELS = skewed(4000, 1)


def test_mean_std_and_noise_follow_the_truth(model):
    mean, std = model.predict(NEW, return_std=True)
    noise = model.predict_noise_std(NEW)
    assert np.std(mean - mean_of(NEW)) < 0.04
    assert np.abs(np.log(std / std_of(NEW))).mean() < 0.1
    assert np.abs(np.log(noise / std_of(NEW))).mean() < 0.1
    assert (noise <= std).all()


@pytest.mark.parametrize("coverage", [0.5, 0.9])
def test_quiet_and_noisy_rows_are_covered_alike(model, coverage):
    hits = covered(model, NEW, LABELS, coverage)
    assert_allclose([hits[NEW[:, 0] < 0.3].mean(), hits[NEW[:, 0] > 0.7].mean()], coverage, atol=0.05)


def test_intervals_quantiles_and_exceedance_follow_the_skew(model):
    levels = np.array([0.05, 0.5, 0.95])

    def standard(values):
        return np.median((values - mean_of(NEW)[:, None]) / std_of(NEW)[:, None], axis=0) + 1

    quantiles = model.predict_quantiles(NEW, levels)
    assert_allclose(standard(quantiles), stats.expon.ppf(levels), atol=0.1, rtol=0.05)
    assert_allclose(standard(model.predict_interval(NEW)), stats.expon.ppf([0.05, 0.95]), atol=0.1, rtol=0.05)
    assert_allclose(model.predict_exceedance(NEW, quantiles[:, 2]), 0.05)
    exact = stats.expon.sf((1.5 - mean_of(NEW)) / std_of(NEW) + 1)
    assert np.abs(model.predict_exceedance(NEW, 1.5) - exact).mean() < 0.02
    assert_array_equal(model.predict_exceedance(NEW[:2], [-np.inf, np.inf]), [1, 0])
    assert_array_equal(model.predict_quantiles(NEW, 0.5), quantiles[:, 1])


def test_the_table_holds_what_the_single_methods_give(model):
    table, rows = model.predict_table(NEW[:50], 0.8, above=1), NEW[:50]
    singles = (model.predict(rows), model.predict_std(rows), model.predict_noise_std(rows))
    expected = np.column_stack(
        [*singles, model.predict_interval(rows, 0.8), model.predict_exceedance(rows, 1)]
    )
    assert list(table) == ["prediction", "std", "noise_std", "lower", "upper", "probability_above"]
    assert_allclose(np.column_stack(list(table.values())), expected)
    assert list(model.predict_table(rows, None)) == ["prediction", "std", "noise_std"]
    assert model.predict_interval(NEW[:0]).shape == (0, 2)


def test_training_rows_get_no_narrower_error_bars_than_rows_beside_them(model):
    X, y = skewed(2500, 0)
    assert_allclose(
        np.mean(model.predict_std(X) / std_of(X)), np.mean(model.predict_std(NEW) / std_of(NEW)), 0.02
    )
    assert np.std(y - model.held_out_) == pytest.approx(1.01 * np.std(y - mean_of(X)), rel=0.01)


def test_scores_match_their_definitions(model):
    mean, std = model.predict(NEW, return_std=True)
    weights, densities = NEW[:, 1], stats.norm.logpdf(LABELS, mean, std)
    assert nll_scorer(model, NEW, LABELS, weights) == pytest.approx(np.average(densities, weights=weights))
    both = Repeats(np.column_stack([LABELS, LABELS + 1]))
    assert nll_scorer(model, NEW, both) == pytest.approx(
        stats.norm.logpdf([LABELS, LABELS + 1], mean, std).mean()
    )
    assert model.score(NEW, both) == pytest.approx(r2_score(np.r_[LABELS, LABELS + 1], np.r_[mean, mean]))


def test_far_outside_the_range_the_scale_grows_but_stays_bounded(model):
    with pytest.warns(UnfamiliarDataWarning):
        mean, std = model.predict([[1e3, 0.5], [-1e300, 0.5], [0.5, 1e12]], return_std=True)
    assert (np.abs(mean) < 3).all()
    assert ((std > 0.2) & (std < 3 * LABELS.std())).all()


def test_saved_pickled_and_concurrent_predictions_are_the_same(model, tmp_path):
    bagwise.save(model, tmp_path / "model")
    copies = [model, model, pickle.loads(pickle.dumps(model)), bagwise.load(tmp_path / "model")]
    with ThreadPoolExecutor(4) as pool:
        tables = list(pool.map(lambda each: list(each.predict_table(NEW[:300]).values()), copies))
    assert_array_equal(tables[1:], [tables[0]] * 3)


@pytest.mark.parametrize(
    ("method", "argument", "message"),
    [
        ("predict_interval", 90, "between 0 and 1"),
        ("predict_interval", 0.9999, "need 9999 held-out labels, and there are 2500"),
        ("predict_quantiles", [10, 90], "between 0 and 1"),
        ("predict_quantiles", [0.0, 0.5], "between 0 and 1"),
        ("predict_exceedance", np.nan, "must be a number"),
        ("predict_exceedance", "high", "must be a number"),
        ("predict_exceedance", [1, 2], "2 entries for 3 rows"),
    ],
)
def test_bad_requests_name_the_cause(model, method, argument, message):
    with pytest.raises(ValueError, match=message):
        getattr(model, method)(NEW[:3], argument)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": np.ones((20, 3))}, r"pass Repeats\(y\)"),
        ({"y": np.r_[np.nan, np.ones(19)]}, "label of row 0 is missing"),
        ({"groups": np.ones(20)}, "one group"),
        ({"sample_weight": np.eye(20)[0]}, "at least 2"),
    ],
)
def test_bad_training_data_names_the_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        MeanVarianceRegressor().fit(NEW[:20], **{"y": LABELS[:20], **arguments})


def test_results_do_not_depend_on_threads_units_or_weightless_rows():
    X, y = skewed(150, 0)

    def table(X, y, n_jobs=1, **options):
        model = MeanVarianceRegressor(n_jobs=n_jobs).fit(X, y, **options)
        return np.array(list(model.predict_table(NEW[:100]).values()))

    expected = table(X, y)
    assert_array_equal(table(X, y, n_jobs=3), expected)
    assert_array_equal(table(X, y * 2.0**600) / 2.0**600, expected)
    weights = np.r_[np.ones(150), np.zeros(20)]
    assert_allclose(
        table(np.r_[X, NEW[-20:]], np.r_[y, np.full(20, 1e9)], sample_weight=weights), expected, 1e-4
    )


def test_weights_choose_whose_labels_count():
    rng = np.random.default_rng(0)
    first = np.arange(400) % 2 == 0
    y, weights = np.where(first, rng.normal(0, 1, 400), rng.normal(10, 4, 400)), np.where(first, 1, 1e-4)
    mean, std = MeanVarianceRegressor().fit(NEW[:400], y, weights).predict(NEW[400:], return_std=True)
    assert_allclose([mean.mean(), std.mean()], [0, 1], atol=0.2)


def test_frames_with_categories_and_gaps_are_matched_by_name():
    rng = np.random.default_rng(0)
    kind, x = rng.choice(["calm", "wild"], 400), rng.random(400)
    y = 5 * x + np.where(kind == "wild", 2, 0.2) * rng.normal(size=400)
    model = MeanVarianceRegressor().fit(pd.DataFrame({"kind": kind, "x": np.r_[np.nan, x[1:]]}), y)
    std = model.predict_std(pl.DataFrame({"x": [0.5, 0.5], "kind": ["calm", "wild"]}))
    assert_allclose(std, [0.2, 2], rtol=0.4)
    assert list(model.feature_names_in_) == ["kind", "x"]


def test_bags_give_the_law_of_a_further_point():
    rng = np.random.default_rng(0)
    centers, spreads = rng.normal(size=700), np.exp(0.6 * rng.normal(size=700))
    bags, y = Bags(rng.normal(centers, spreads, (60, 1, 700)).T.swapaxes(1, 2)), rng.normal(centers, spreads)
    model = MeanVarianceRegressor().fit(bags[:300], y[:300])
    assert np.corrcoef(np.log(model.predict_std(bags[300:])), np.log(spreads[300:]))[0, 1] > 0.8
    assert covered(model, bags[300:], y[300:]).mean() == pytest.approx(0.9, abs=0.06)


def test_counts_equal_the_labels_that_they_tally():
    counts = np.random.default_rng(0).multinomial(30, [0.2, 0.3, 0.5], 60)
    table = MeanVarianceRegressor().fit(NEW[:60], Counts(counts, values=[1, 2, 4])).predict_table(NEW[60:200])
    assert_allclose([table["prediction"].mean(), table["noise_std"].mean()], [2.8, 1.25], rtol=0.05)


def test_groups_give_the_error_at_a_new_group():
    """With 50 groups, coverage varies by about 0.06 between draws."""
    groups, shares = np.arange(3000) // 10, []
    for rng in map(np.random.default_rng, range(4)):
        X = rng.random((300, 2))[groups] + 1e-3 * rng.normal(size=(3000, 2))
        y = rng.normal(size=300)[groups] + 0.1 * rng.normal(size=3000)
        model = MeanVarianceRegressor().fit(X[:500], y[:500], groups=groups[:500])
        shares.append(covered(model, X[500:], y[500:]).mean())
    assert np.mean(shares) > 0.82


@pytest.mark.parametrize("cv", [TimeSeriesSplit(4), [(np.arange(200), np.arange(200, 300))]])
def test_a_forward_split_gives_the_error_of_a_forecast(cv):
    time = np.arange(300.0)[:, None]
    walk = np.random.default_rng(0).normal(size=300).cumsum()
    model = MeanVarianceRegressor(cv=cv).fit(time, walk)
    assert np.isnan(model.held_out_[:60]).all()
    assert np.isfinite(model.held_out_[200:]).all()
    assert model.predict_std([[310.0]]) > 2


@pytest.mark.parametrize("level", [0.0, -7e9])
def test_constant_labels_get_a_tiny_positive_scale(level):
    table = MeanVarianceRegressor().fit(NEW[:50], np.full(50, level)).predict_table(NEW[50:99])
    assert_array_equal(table["prediction"], level)
    assert ((table["lower"] == level) & (level == table["upper"])).all()
    assert ((table["noise_std"] > 0) & (table["std"] < 1e-8 * max(1, abs(level)))).all()


def test_noise_free_labels_are_covered():
    model = MeanVarianceRegressor().fit(NEW[:200], NEW[:200, 0])
    assert covered(model, NEW[200:], NEW[200:, 0]).mean() > 0.85
    assert np.median(model.predict_std(NEW)) < 1e-4


def test_a_misplaced_decimal_point_spoils_neither_mean_nor_scale():
    X, y = skewed(200, 0)
    with pytest.warns(bagwise.DataRepairWarning, match=r"outlying label of row 0 \(1e\+09\)"):
        model = MeanVarianceRegressor().fit(X, np.r_[1e9, y[1:]])
    mean, std = model.predict(NEW, return_std=True)
    assert model.held_out_[0] == model.predict(X[:1])[0]
    assert np.std(mean - mean_of(NEW)) < 0.25
    assert 0.5 < np.median(std / std_of(NEW)) < 2


@pytest.mark.slow
def test_tiny_data_covers_on_average_and_says_when_it_cannot():
    hits = [covered(MeanVarianceRegressor().fit(*skewed(12, seed)), NEW, LABELS).mean() for seed in range(20)]
    assert np.mean(hits) > 0.85
    model = MeanVarianceRegressor().fit(*skewed(5, 0))
    assert np.isfinite(model.predict_std(NEW)).all()
    with pytest.raises(ValueError, match="need 9 held-out labels, and there are 5"):
        model.predict_interval(NEW)


def test_searches_and_pipelines_score_by_likelihood_and_route_groups():
    X, y = skewed(36, 0)
    pipeline = make_pipeline(StandardScaler(), MeanVarianceRegressor())
    grid = {"meanvarianceregressor__cv": [2, 3]}
    search = GridSearchCV(pipeline, grid, scoring=nll_scorer, cv=2, error_score="raise").fit(X, y)
    assert search.score(X, y) == nll_scorer(search, X, y)

    groups = np.arange(36) // 3
    with sklearn.config_context(enable_metadata_routing=True):
        options = {"cv": GroupKFold(2), "return_estimator": True, "return_indices": True}
        found = cross_validate(MeanVarianceRegressor(), X, y, params={"groups": groups}, **options)
    train = found["indices"]["train"][0]
    expected = MeanVarianceRegressor().fit(X[train], y[train], groups=groups[train]).held_out_
    assert_array_equal(found["estimator"][0].held_out_, expected)


@pytest.mark.slow
@parametrize_with_checks(
    [MeanVarianceRegressor(cv=2)],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "A weight of 2 is not a second draw."
    },
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
