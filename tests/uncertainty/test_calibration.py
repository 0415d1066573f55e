import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from bagwise.uncertainty.calibration import calibrate, outlier_limit


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(1, 80), st.sampled_from([0.05, 0.5, 0.8, 0.9, 0.95]))
def test_exchangeable_scores_are_covered_by_the_smallest_sufficient_count(n, coverage):
    scores = np.random.default_rng(n).standard_exponential(n + 1) - 0.7
    needed = int(np.ceil(coverage * (n + 1) - 1e-9))
    if needed > n:
        with pytest.raises(ValueError, match=rf"Too little data .* there are {n}\."):
            calibrate(scores[1:], np.ones(n)).interval(coverage)
        return
    ends = np.array([calibrate(np.delete(scores, i), np.ones(n)).interval(coverage) for i in range(n + 1)])
    assert ((ends[:, 0] <= scores) & (scores <= ends[:, 1])).sum() == needed


def test_quantiles_follow_a_skewed_weighted_law_and_exceedance_inverts_them():
    scores = np.random.default_rng(0).uniform(0, 12, 40_000)
    calibration, levels = calibrate(scores, np.exp(-scores)), np.array([0.05, 0.5, 0.95])
    assert_allclose(calibration.quantiles(levels), stats.expon.ppf(levels), rtol=0.07)
    assert_allclose(calibration.interval(0.9), stats.expon.ppf([0.05, 0.95]), rtol=0.07)
    levels = np.array([1e-9, 0.3, 1 - 1e-9])
    assert_allclose(calibration.exceedance(calibration.quantiles(levels)), 1 - levels, rtol=1e-5)


def test_copies_within_clusters_count_once():
    scores = np.random.default_rng(0).normal(size=100)
    copied = calibrate(np.repeat(scores, 10), np.ones(1000), np.repeat(np.arange(100), 10))
    assert copied.n_effective == pytest.approx(100, rel=0.05)


@pytest.mark.parametrize("coverage", [0, 1, 90, float("nan"), "0.9"])
def test_coverage_must_be_a_share(coverage):
    with pytest.raises(ValueError, match="between 0 and 1"):
        calibrate(np.arange(50.0), np.ones(50)).interval(coverage)


def test_a_few_clusters_of_like_scores_raise_a_warning():
    clusters = np.repeat(np.arange(2), 100)
    with pytest.warns(UserWarning, match="90% intervals may cover less"):
        calibrate(clusters + np.linspace(0, 0.1, 200), np.ones(200), clusters).interval(0.9)


ORDINARY = np.linspace(0, 1, 100)


@pytest.mark.parametrize(
    ("sizes", "limit"),
    [
        (np.r_[ORDINARY, 1e9, 50], 2),
        (np.r_[ORDINARY, 9], np.inf),
        (np.r_[ORDINARY, np.full(4, 1e9)], np.inf),
        (np.r_[np.zeros(100), 1], np.inf),
        (np.r_[ORDINARY[:10], 1e9], np.inf),
    ],
    ids=["two outliers", "no gap", "a cluster", "a rare event", "too few to tell"],
)
def test_only_isolated_values_are_outliers(sizes, limit):
    assert outlier_limit(sizes) == limit
