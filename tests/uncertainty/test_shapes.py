"""Whole distributions from the estimators, against laws that are known."""

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bagwise
from bagwise import BagRegressor, Counts, DistributionRidge, MeanVarianceRegressor, crps_scorer, nll_scorer
from bagwise.uncertainty.amounts import Amounts
from benchmarks.truth import label_laws as laws
from benchmarks.truth.shapes import measure


@pytest.mark.slow
@pytest.mark.parametrize(
    ("subject", "law"),
    [
        *(("3,000 rows", law) for law in (laws.costs, laws.ratings, laws.unchanged_or_not, laws.claims)),
        ("9 settings", laws.counts),
        ("BagRegressor, smaller bags", laws.capped),
        ("DistributionRidge", laws.events),
    ],
)
def test_each_third_is_covered_and_exceedances_hold_at_and_between_point_masses(subject, law):
    ratio, least, _, error = measure(subject, law, 0, n=1000)
    assert ratio < (1.4 if "smaller" in subject else 1.1)
    assert least > 0.85
    assert error < 0.07


def fitted(law, n=2000):
    rng = np.random.default_rng(0)
    X = rng.random((n, 2))
    return MeanVarianceRegressor().fit(X, law(rng, *X.T))


@pytest.mark.slow
def test_skew_changes_sign_and_one_mode_becomes_two():
    low, middle, high = (
        fitted(laws.turning_skew).predict_quantiles([[0.2, 0.5], [0.8, 0.5]], [0.05, 0.5, 0.95]).T
    )
    left, right = (high - middle) / (middle - low)
    assert left < 0.6 < 1.7 < right
    d = fitted(laws.parting_modes).predict_distribution([[0.1, 0.5], [0.95, 0.5]])
    one, two = d.cdf(0.75) - d.cdf(0.25)
    assert two < 0.6 * one


@pytest.mark.parametrize("law", [laws.costs, laws.positive, laws.capped, laws.ratings])
def test_all_answers_come_from_one_distribution_on_the_support(law, tmp_path):
    bagwise.save(fitted(law, 400), tmp_path / "model")
    model, new = bagwise.load(tmp_path / "model"), np.random.default_rng(1).uniform(-0.09, 1.09, (40, 2))
    d = model.predict_distribution(new)
    draws, (low, high) = (
        d.sample(20_000),
        {"capped": (-np.inf, 100), "ratings": (1, 6)}.get(law.__name__, (0, np.inf)),
    )

    for values in (draws, model.predict(new), model.held_out_, d.mean()):
        assert low <= values.min() <= values.max() <= high
    assert (draws == draws.round()).all() == (law is laws.ratings)
    assert law is not laws.positive or min(draws.min(), model.predict(new).min()) > 0
    assert_array_equal(model.predict_interval(new, 0.8), model.predict_quantiles(new, [0.1, 0.9]))
    threshold = np.median(draws, axis=1)
    assert_allclose(
        model.predict_exceedance(new, threshold), (draws > threshold[:, None]).mean(axis=1), atol=0.02
    )
    assert (np.abs(d.mean() - draws.mean(axis=1)) <= 0.05 * d.std() + 1e-9).all()
    assert_array_equal(d[7].ppf(0.3), d.ppf(0.3)[7:8])
    assert stats.kstest(d[np.zeros(2000, int)].pit(draws[0, :2000], 1), "uniform").pvalue > 1e-3


def test_tallied_ratings_give_each_item_its_own_shares():
    rng = np.random.default_rng(0)
    X, shares = rng.random((30, 2)), rng.dirichlet([2, 1, 1, 2], 30)
    model = MeanVarianceRegressor().fit(X, Counts(rng.multinomial(2000, shares), values=[1, 2, 3, 4]))
    assert np.abs(model.predict_distribution(X).cdf([[1, 2, 3, 4]]) - shares.cumsum(axis=1)).mean() < 0.03


def test_the_laws_of_amounts_have_the_stated_moments():
    knots, one = np.arange(-1, 400)[None] + 0.5, np.ones(1)
    counts = Amounts(1.0, 1e-9, 2.0, 0.25, None)
    assert_allclose(counts.cdf(knots, 4 * one, one), stats.nbinom.cdf(knots, 2, 1 / 3), atol=1e-8)
    assert_allclose(counts.log_chances(3 * one, 4 * one, one), stats.nbinom.logpmf(3, 2, 1 / 3))
    knots = np.linspace(0, 300, 300_001)[None]
    above = 1 - Amounts(1.0, 1e-9, 2.0, 0.25, 1.5).cdf(knots, 4 * one, one)
    assert_allclose(
        [above[0, 0], above.sum() / 1000, (2 * knots * above).sum() / 1000],
        [1 - np.exp(-2), 4, 28],
        rtol=1e-3,
    )


def exposed(n, seed=0):
    rng = np.random.default_rng(seed)
    X, exposure = rng.random((n, 2)), np.exp(rng.uniform(-4, 2, n))
    return X, laws.events(rng, *X.T, exposure), exposure


@pytest.mark.parametrize("make", [MeanVarianceRegressor, lambda: BagRegressor(effort="low")])
def test_counts_follow_their_exposure_even_beyond_those_seen(make):
    X, y, exposure = exposed(800)
    shown = X if make is MeanVarianceRegressor else X[:, None]
    model, rates = make().fit(shown, y, exposure=exposure), np.exp(2 * X[:, 0] - 1)

    assert np.abs(model.predict(shown) / rates - 1).mean() < 0.15
    assert_allclose(model.predict(shown, exposure=exposure), model.predict(shown) * exposure)
    assert model.held_out_.sum() == pytest.approx(y.sum(), rel=0.05)
    for time in (1e-3, 0.5):
        assert model.predict_exceedance(shown, 0, time).mean() == pytest.approx(
            np.mean(1 - np.exp(-rates * time)), rel=0.15
        )
    low, high = model.predict_interval(shown, exposure=40).T
    assert 0.75 < np.mean(stats.poisson.cdf(high, 40 * rates) - stats.poisson.cdf(low - 1, 40 * rates)) < 0.99


def test_exposures_are_checked_and_never_forgotten_in_a_score():
    X, y, exposure = exposed(150)
    with pytest.raises(ValueError, match="exposure of row 0 is 0"):
        MeanVarianceRegressor().fit(X, y, exposure=np.r_[0, exposure[1:]])
    with pytest.raises(ValueError, match="fitted without an exposure"):
        MeanVarianceRegressor().fit(X, y).predict(X, exposure=exposure)
    model = MeanVarianceRegressor().fit(X, y, exposure=exposure)
    for scorer in (crps_scorer, nll_scorer, MeanVarianceRegressor.score):
        with pytest.raises(ValueError, match="scoring needs"):
            scorer(model, X, y)
    with sklearn.config_context(enable_metadata_routing=True):
        scores = cross_val_score(model, X, y, scoring=crps_scorer, cv=2, params={"exposure": exposure})
    second = MeanVarianceRegressor().fit(X[:75], y[:75], exposure=exposure[:75])
    assert scores[1] == pytest.approx(-second.predict_distribution(X[75:], exposure[75:]).crps(y[75:]).mean())


def test_a_pipeline_passes_the_distribution_on():
    X, y, _ = exposed(150)
    pipeline = make_pipeline(StandardScaler(), MeanVarianceRegressor()).fit(X, y)
    d = pipeline.predict(X, return_distribution=True)
    assert_array_equal(d.interval(), pipeline[-1].predict_interval(pipeline[0].transform(X)))
    assert crps_scorer(pipeline, X, y) == pytest.approx(-d.crps(y).mean())


def test_several_targets_each_have_their_own_support():
    rng = np.random.default_rng(0)
    bags = rng.normal(rng.random((120, 1, 1)), 0.2, (120, 10, 1))
    y = np.c_[rng.poisson(bags.mean(axis=(1, 2)).clip(0) * 2), rng.normal(size=120)]
    model = DistributionRidge().fit(bags, y)
    counts, others = model.predict_distribution(bags)
    assert (counts.support.low, counts.support.step, others.support.low) == (0, 1, -np.inf)
    assert model.predict_quantiles(bags, [0.1, 0.5, 0.9]).shape == (120, 2, 3)
    assert crps_scorer(model, bags, y) == pytest.approx(
        -np.mean([counts.crps(y[:, 0]), others.crps(y[:, 1])])
    )


def test_a_few_amounts_among_many_zeros_keep_their_size():
    rng = np.random.default_rng(0)
    X, y = rng.random((300, 2)), np.r_[np.zeros(288), rng.uniform(4, 6, 12)]
    d = MeanVarianceRegressor().fit(X, y).predict_distribution(rng.random((100, 2)))
    assert_allclose(d.sf([[0, 2]]).mean(axis=0), 0.04, atol=0.012)
