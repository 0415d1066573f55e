import numpy as np
from numpy.testing import assert_allclose
from sklearn.model_selection import TimeSeriesSplit

from bagwise.data.splits import make_folds
from bagwise.uncertainty.errors import cross_fit_errors
from bagwise.uncertainty.scaled import LocationScale


def fit_error_model(*arguments):
    return cross_fit_errors(*arguments).predictor


def around_zero(model, features):
    return LocationScale(np.zeros(len(features)), [model.errors(model.scale.predict(features)[:, 0])])


def bag_errors(n, rng):
    sizes = rng.choice([3, 12, 100], n)
    return np.column_stack([np.log(sizes), rng.normal(size=(n, 3))]), rng.normal(size=n) / sizes**0.5, sizes


def test_each_bag_size_is_covered_and_small_bags_get_wide_intervals():
    rng = np.random.default_rng(0)
    features, residuals, _ = bag_errors(600, rng)
    new, errors, sizes = bag_errors(6000, rng)

    low, high = around_zero(fit_error_model(features, residuals, None, make_folds(600)), new).interval(0.9).T

    covered = (low <= errors) & (errors <= high)
    assert_allclose([covered[sizes == size].mean() for size in (3, 12, 100)], 0.9, atol=0.05)
    assert (high - low)[sizes == 3].mean() > 4 * (high - low)[sizes == 100].mean()


def test_a_forward_split_calibrates_on_every_residual_that_exists():
    features, residuals, _ = bag_errors(120, np.random.default_rng(0))
    residuals[:20] = np.nan
    model = fit_error_model(features, residuals, None, list(TimeSeriesSplit(5).split(features)))
    assert len(model.calibration.scores) == 100
    assert np.isfinite(model.calibration.scores).all()


def test_a_relevant_column_is_found_behind_hundreds_of_idle_ones():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(500, 300))
    std = np.exp(0.7 * features[:, -1])
    model = fit_error_model(features, std * rng.normal(size=500), None, make_folds(500))
    assert np.corrcoef(np.log(around_zero(model, features).std()), np.log(std))[0, 1] > 0.9


def test_one_outlying_residual_does_not_widen_the_intervals():
    rng = np.random.default_rng(0)
    features, residuals = rng.normal(size=(400, 2)), np.r_[1e9, rng.normal(size=399)]
    offsets = around_zero(fit_error_model(features, residuals, None, make_folds(400)), features).interval(0.9)
    assert_allclose(np.diff(offsets), 3.29, rtol=0.4)


def test_one_dominant_weight_does_not_collapse_the_scale():
    rng = np.random.default_rng(0)
    features, residuals = rng.normal(size=(200, 2)), np.r_[1e-3, rng.normal(size=199)]
    model = fit_error_model(features, residuals, np.r_[1e9, np.ones(199)], make_folds(200))
    assert_allclose(np.median(around_zero(model, features).std()), 1, rtol=0.25)


def test_repeats_in_a_few_groups_teach_no_scale():
    """A group's rows share their features and most of their error, and the features are idle."""
    groups, spreads = np.arange(22).repeat(5), []
    folds = [(np.flatnonzero(groups % 5 != k), np.flatnonzero(groups % 5 == k)) for k in range(5)]
    for rng in map(np.random.default_rng, range(12)):
        features, residuals = (
            rng.normal(size=(22, 8))[groups],
            rng.normal(0, 2, 22)[groups] + rng.normal(size=110),
        )
        model = cross_fit_errors(features, residuals, None, folds, groups=groups).predictor
        spreads.append(np.log(model.scale.predict(rng.normal(size=(200, 8)))).std())
    assert np.mean(spreads) < 0.1
