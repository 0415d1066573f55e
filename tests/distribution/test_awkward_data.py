"""Bad input is named, and degenerate input just works, for every estimator on bags."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import TimeSeriesSplit

from bagwise import BagRegressor, Bags, DistributionRidge, UnfamiliarDataWarning
from tests.literal import mean_task, rmse

BAGS, Y = mean_task([12] * 30)
NAMED = Bags(list(BAGS), ids=[f"site-{i}" for i in range(30)])

pytestmark = pytest.mark.parametrize(
    "model", [DistributionRidge(), DistributionRidge(outer_kernel="exponential"), BagRegressor()], ids=repr
)


def changed(values, position, value):
    values = np.array(values, float)
    values[position] = value
    return values


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((NAMED, changed(Y, 7, np.nan)), "label of bag 'site-7' is missing"),
        ((NAMED, changed(Y, 7, np.inf)), "label of bag 'site-7' is infinite"),
        ((NAMED, Y[:-1]), "29 entries for 30 bags"),
        ((NAMED, Y, changed(Y, 3, -1)), "sample_weight of bag 'site-3' is -1"),
        ((NAMED, Y, None, np.zeros(30)), "single group"),
        ((NAMED[:2], Y[:2]), "Too few bags"),
        ((np.zeros((30, 2)), Y), r"pass \[X\]"),
        (([*BAGS[:29], np.zeros((0, 2))], Y), "no points in bag 29"),
    ],
)
def test_bad_training_data_is_named(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        clone(model).fit(*arguments)


def test_new_data_is_checked_and_never_gives_nan(model):
    with pytest.raises(NotFittedError):
        model.predict_interval(BAGS)
    fitted = clone(model).fit(BAGS, Y)
    with pytest.raises(ValueError, match=r"3 features, but \w+ is expecting 2"):
        fitted.predict(np.zeros((2, 4, 3)))
    strange = [[[1e300, -1e300], [0, 0]], [[np.nan, np.nan]], [[1.0, 0.0]]]
    with pytest.warns(UnfamiliarDataWarning, match="missing values.*far outside") as caught:
        table = fitted.predict_table(strange, above=1)
    assert len(caught) == 1
    assert np.abs(list(table.values())).max() < 50


@pytest.mark.parametrize(
    "points",
    [np.ones((30, 5, 2)), np.tile(BAGS[0], (30, 1, 1)), np.ones((30, 1, 1)), np.full((30, 5, 1), np.nan)],
    ids=["constant", "identical", "one constant point", "all gaps"],
)
def test_bags_that_tell_nothing_give_the_mean_label(model, points):
    fitted = clone(model).fit(points, Y)
    assert_allclose(fitted.predict(points), Y.mean(), atol=0.2 * Y.std())
    assert_allclose(fitted.predict_std(points), Y.std(), rtol=0.3)
    assert np.isfinite(np.concatenate(fitted.explain(points))).all()


def test_constant_labels_are_returned(model):
    fitted = clone(model).fit(BAGS, np.full(30, 7.0))
    assert_allclose(fitted.predict_interval(BAGS), 7)


def test_four_bags_of_one_point_can_be_fitted(model):
    points = np.arange(4.0).reshape(4, 1, 1)
    assert rmse(clone(model).fit(points, [0, 1, 2, 3]).predict(points), np.arange(4)) < 0.6


@pytest.mark.slow
@pytest.mark.parametrize(("shift", "factor"), [(1e9, 1), (0, 1e-12), (0, 1e12)])
def test_units_of_labels_and_columns_do_not_matter(model, shift, factor):
    new, model = mean_task([12] * 50, seed=1)[0], clone(model).set_params(support=(None, None))
    expected = clone(model).fit(BAGS, Y).predict_interval(new)
    moved, new = ([bag * factor + shift for bag in bags] for bags in (BAGS, new))
    ends = clone(model).fit(moved, Y * factor + shift).predict_interval(new)
    assert rmse((ends - shift) / factor, expected) < 0.05


def test_bags_of_zero_weight_are_ignored(model):
    spoiled, weights = np.r_[Y[:25], np.full(5, 1e6)], np.arange(30) < 25
    fitted = clone(model).fit(BAGS, spoiled, sample_weight=weights)
    assert rmse(fitted.predict(BAGS), Y) < 0.5
    assert np.isnan(fitted.held_out_).tolist() == (~weights).tolist()


def test_a_forward_split_never_predicts_the_first_bags(model):
    bags, y = mean_task([12] * 120)
    fitted = clone(model).set_params(cv=TimeSeriesSplit(3)).fit(bags, y)
    assert np.isnan(fitted.held_out_).tolist() == [True] * 30 + [False] * 90
    assert_allclose(fitted.predict_std(bags).mean(), 12**-0.5, rtol=0.35)


@pytest.mark.slow
def test_categories_dates_gaps_and_covariates_are_all_used(model):
    rng, n = np.random.default_rng(0), 150
    red, missing, weekend, height = rng.random((4, n))
    frames = [
        pd.DataFrame(
            {
                "colour": np.where(rng.random(60) < red[i], "red", rng.choice(["blue", "green"], 60)),
                "reading": np.where(rng.random(60) < missing[i], np.nan, rng.normal(size=60)),
                "day": np.datetime64("2024-01-01")
                + (7 * rng.integers(0, 20, 60) + np.where(rng.random(60) < weekend[i], 5, 2)),
            }
        )
        for i in range(n)
    ]
    bags, y = Bags(frames, covariates=pd.DataFrame({"height": height})), red + missing + weekend + height
    fitted = clone(model).fit(bags[:110], y[:110])
    assert rmse(fitted.predict(bags[110:]), y[110:]) < 0.22  # Missing any of the four costs 0.29.
    assert min(fitted.column_importances(bags).values()) > 0.1


def test_covariates_are_matched_by_name_beside_unnamed_points(model):
    covariates = pd.DataFrame({"a": Y, "b": -Y[::-1]})
    fitted = clone(model).fit(Bags(list(BAGS), covariates=covariates), Y)
    expected = fitted.predict(Bags(list(BAGS), covariates=covariates))
    assert_allclose(fitted.predict(Bags(list(BAGS), covariates=covariates[["b", "a"]])), expected)
    assert_allclose(fitted.predict(Bags(list(BAGS), covariates=covariates.to_numpy())), expected)
    with pytest.raises(ValueError, match=r"differ .* in 'b', 'c'"):
        fitted.predict(Bags(list(BAGS), covariates=covariates.rename(columns={"b": "c"})))


def test_numbered_categories_are_matched_by_value_and_never_by_code(model):
    rows = pd.DataFrame({"kind": np.random.default_rng(0).integers(1, 4, 150)})
    bags, floats = (
        Bags.from_rows(rows.astype(t).astype("category"), np.arange(150) // 5) for t in (int, float)
    )
    fitted = clone(model).fit(bags, Y)
    assert_allclose(fitted.predict(floats), fitted.predict(bags))
    with pytest.raises(ValueError, match="values or codes"):
        fitted.predict(list(bags))


def test_a_failed_fit_leaves_the_earlier_one(model):
    fitted = clone(model).fit(BAGS, Y)
    expected = fitted.predict(BAGS)
    with pytest.raises(ValueError, match=r"bandwidth|effort"):
        fitted.set_params(**{"bandwidth" if hasattr(model, "bandwidth") else "effort": -1}).fit(
            [5 * b for b in BAGS], Y
        )
    assert_allclose(fitted.predict(BAGS), expected)
