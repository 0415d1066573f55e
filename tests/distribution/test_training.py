"""Copies, outlying labels, splitters and refits, for every estimator on bags."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, ShuffleSplit, StratifiedKFold

from bagwise import BagClassifier, BagRegressor, Bags, DataRepairWarning, DistributionRidge, bag_size_curve
from tests.literal import mean_task, rmse

BAGS, Y = mean_task([12] * 60)
NEW, TRUTH = mean_task([12] * 300, seed=1)
REGRESSORS = [DistributionRidge(), BagRegressor(effort="low")]
regressors = pytest.mark.parametrize("model", REGRESSORS, ids=repr)
estimators = pytest.mark.parametrize("model", [*REGRESSORS, BagClassifier(effort="low")], ids=repr)


def labels_for(model):
    return np.median(Y) < Y if isinstance(model, BagClassifier) else Y


@pytest.mark.slow
@regressors
@pytest.mark.parametrize("decimals", [20, 3])
def test_copies_change_nothing_and_get_their_originals_held_out_prediction(model, decimals):
    rng = np.random.default_rng(0)
    drawn = rng.integers(0, 60, 90)
    copies = [rng.permutation(BAGS[i]).round(decimals) for i in drawn]
    with pytest.warns(DataRepairWarning, match="90 of 150 bags as copies"):
        fitted = clone(model).fit([*BAGS, *copies], np.r_[Y, Y[drawn]])
    expected = clone(model).fit(BAGS, Y)
    assert_allclose(fitted.predict_interval(NEW), expected.predict_interval(NEW))
    assert_allclose(fitted.held_out_, np.r_[expected.held_out_, expected.held_out_[drawn]])


@pytest.mark.slow
@regressors
@pytest.mark.parametrize("groups", [None, np.arange(4).repeat(60)], ids=["no groups", "crossed"])
def test_equal_bags_with_other_labels_are_held_out_together(model, groups):
    rng = np.random.default_rng(0)
    y = np.tile(rng.normal(size=60), 4) + rng.normal(0, 0.05, 240)
    fitted = clone(model).fit([rng.permutation(bag) for bag in [*BAGS] * 4], y, groups=groups)
    assert rmse(fitted.held_out_, y) > 0.9 * y.std()


def test_copies_do_not_make_a_classifier_sure_of_noise():
    y = np.tile(np.arange(60) % 2, 3)
    with pytest.warns(DataRepairWarning, match="120 of 180 bags"):
        fitted = BagClassifier(effort="low").fit([*BAGS] * 3, y)
    assert roc_auc_score(y, fitted.held_out_[:, 1]) < 0.7
    assert fitted.predict_proba(NEW).max() < 0.7


@regressors
def test_a_few_design_points_are_predicted_by_their_own_means(model):
    rng = np.random.default_rng(0)
    y = rng.normal(0, 10, 6) + rng.normal(size=(5, 6))
    fitted = clone(model).fit([*BAGS[:6]] * 5, y.ravel())
    assert_allclose(fitted.predict(BAGS[:6]), y.mean(axis=0), atol=0.7)


@pytest.mark.slow
@regressors
def test_a_bag_with_an_outlying_label_in_any_target_is_left_out(model):
    y, others = np.c_[Y, 1e3 * Y**2], np.arange(60) != 3
    y[3, 0] = -999
    with pytest.warns(DataRepairWarning, match=r"bag 3 \(-999"):
        fitted = clone(model).fit(BAGS, y)
    assert_allclose(fitted.predict(NEW), clone(model).fit(BAGS[others], y[others]).predict(NEW))
    assert_array_equal(np.isnan(fitted.held_out_).any(axis=1), ~others)


@pytest.mark.slow
@regressors
def test_heavy_tailed_costs_keep_their_mean(model):
    bags, level = mean_task([12] * 400)
    costs = level * np.random.default_rng(0).lognormal(0, 1.5, 400)
    assert clone(model).fit(bags, costs).predict(NEW).mean() == pytest.approx(costs.mean(), rel=0.12)


@pytest.mark.slow
def test_the_size_curve_is_that_of_the_clean_data():
    model, y = DistributionRidge("linear"), np.r_[Y, Y, -999]
    with pytest.warns(DataRepairWarning) as caught:
        curve = bag_size_curve(model, [*BAGS, *BAGS, NEW[0]], y)
    assert len(caught) == 2
    assert_allclose(curve.points_error, bag_size_curve(model, BAGS, Y).points_error)


@pytest.mark.slow
@estimators
def test_a_generator_of_splits_serves_as_their_list_does(model):
    splits, y = list(KFold(4).split(Y)), labels_for(model)
    once, listed = (clone(model).set_params(cv=cv).fit(BAGS, y) for cv in (iter(splits), splits))
    assert_array_equal(once.held_out_, listed.held_out_)


@regressors
@pytest.mark.parametrize("cv", [StratifiedKFold(3), ShuffleSplit(1, test_size=0.4, random_state=0)], ids=repr)
def test_other_splitters_give_the_error_on_new_bags(model, cv):
    fitted = clone(model).set_params(cv=cv).fit(BAGS, Y)
    assert np.nanstd(fitted.held_out_ - Y) == pytest.approx(rmse(fitted.predict(NEW), TRUTH), rel=0.35)


@pytest.mark.slow
@estimators
def test_only_a_successful_refit_changes_the_fitted_state(model):
    fitted = clone(model).fit(BAGS, y := labels_for(model))
    expected, fitted.stale_ = fitted.predict(NEW), True
    with pytest.raises(ValueError, match="cv"):
        fitted.set_params(cv=1, random_state=5).fit(BAGS, y[::-1])
    assert_array_equal(fitted.predict(NEW), expected)
    assert not hasattr(fitted.set_params(cv=None).fit(BAGS, y), "stale_")


@pytest.mark.slow
@estimators
def test_score_refuses_labels_in_another_order(model):
    ids = [f"site-{i}" for i in range(60)]
    bags, y = Bags(list(BAGS), ids=ids), pd.Series(labels_for(model), ids)
    with pytest.raises(ValueError, match="another order"):
        clone(model).fit(bags, y).score(bags, y[::-1])


def test_a_giant_bag_may_have_a_giant_label():
    rng = np.random.default_rng(0)
    bags = [rng.random((size, 1)) for size in [*rng.integers(5, 15, 59), 3000]]
    assert np.isfinite(DistributionRidge().fit(bags, [bag.sum() for bag in bags]).held_out_).all()
