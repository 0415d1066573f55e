import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import TimeSeriesSplit

from bagwise import BagRegressor, Bags
from bagwise.distribution.representations import encoder
from benchmarks import bag_tasks
from tests.literal import mean_task, rmse

other_sizes = pytest.mark.filterwarnings("ignore:.*bags far:bagwise.UnfamiliarDataWarning")


def test_the_error_is_near_that_of_the_best_possible_rule():
    (bags, y), (new, truth) = mean_task([25] * 200), mean_task([25] * 500, seed=1)
    model = BagRegressor().fit(bags, y)
    assert rmse(model.predict(new), truth) < 1.05 * 25**-0.5
    assert_allclose(rmse(model.held_out_, y), rmse(model.predict(new), truth), rtol=0.15)
    assert sum(model.members_.values()) == pytest.approx(1)
    assert model.members_.keys() == model.member_errors_.keys()


@pytest.mark.slow
@pytest.mark.parametrize("family", ["cross", "checkerboard", "ring"])
def test_a_joint_shape_among_idle_columns_is_found(family):
    (bags, y), (new, truth) = (bag_tasks.joint_shape(family, 150, 100, 6, seed) for seed in (1, 2))
    model = BagRegressor(effort="low").fit(bags, y)
    assert rmse(model.predict(new), truth) < 0.45 * truth.std()
    assert set(list(model.column_importances(new))[:2]) == {"x2", "x3"}


@pytest.mark.slow
@other_sizes
def test_smaller_bags_than_trained_on_are_read_as_well_as_by_a_model_of_their_size():
    (bags, y), (new, truth) = (
        bag_tasks.moments("spread", [200] * 200, 1),
        bag_tasks.moments("spread", [20] * 600, 2),
    )
    large, small = (BagRegressor().fit([bag[:n] for bag in bags], y) for n in (200, 20))
    assert rmse(large.predict(new), truth) < 1.1 * rmse(small.predict(new), truth)


@other_sizes
def test_a_label_that_counts_the_points_is_right_for_the_smallest_bags_too():
    rng = np.random.default_rng(0)
    bags = [rng.uniform(1, 2, (n, 1)) for n in rng.integers(10, 200, 150)]
    small = [rng.uniform(1, 2, (n, 1)) for n in range(11, 18)]
    model = BagRegressor().fit(bags, [bag.sum() for bag in bags])
    assert_allclose(model.predict(small), [bag.sum() for bag in small], rtol=0.3)
    assert model.predict([np.full((2, 1), 1.5)]) < 25


@pytest.mark.slow
def test_several_targets_keep_their_own_units_and_shapes():
    rng = np.random.default_rng(0)
    mean, spread = rng.uniform(0, 3, 160), rng.uniform(1, 3, 160)
    bags = Bags(
        np.dstack([rng.normal(mean[:, None], 1, (160, 50)), rng.normal(0, spread[:, None], (160, 50))])
    )
    y = np.column_stack([1e6 * mean, 1e-6 * spread])
    model = BagRegressor().fit(bags[:120], y[:120])
    assert (np.std(model.predict(bags[120:]) - y[120:], axis=0) < [0.2e6, 0.28e-6]).all()
    assert model.predict_interval(bags[120:]).shape == (40, 2, 2)
    assert model.explain(bags[:1])[0].shape == (50, 2)


@pytest.mark.slow
def test_absolute_error_aims_at_the_median():
    bags, y = mean_task([400] * 300)
    noisy = y + np.random.default_rng(0).exponential(size=300)
    shifts = [
        np.mean(BagRegressor(loss=loss, effort="low").fit(bags, noisy).held_out_ - y)
        for loss in ("squared_error", "absolute_error")
    ]
    assert_allclose(shifts, [np.mean(noisy - y), np.median(noisy - y)], atol=0.08)


@pytest.mark.slow
def test_labels_that_pile_up_at_zero_are_never_predicted_below_it():
    bags, y = mean_task([30] * 300)
    model = BagRegressor().fit(bags, (y - 1.5).clip(min=0))
    table = model.predict_table(mean_task([30] * 200, seed=1)[0], above=-0.1)
    assert min(table["prediction"].min(), table["lower"].min()) == 0
    assert (table["probability_above"] == 1).all()


def test_exact_mixtures_are_read_by_their_weights_alone():
    rng = np.random.default_rng(0)
    elements, shares = rng.normal(size=(6, 3)), rng.dirichlet(np.ones(6), 120)
    y = shares @ np.arange(6)
    model = BagRegressor().fit(Bags([elements] * 100, list(shares[:100])), y[:100])
    expected = model.predict(Bags([elements] * 20, list(shares[100:])))
    assert_allclose(expected, y[100:], atol=0.01)
    padded = Bags([np.vstack([elements, [2, 2, 2]])] * 20, [np.append(100 * row, 0) for row in shares[100:]])
    assert_allclose(model.predict(padded), expected, atol=1e-5)
    assert len(model.ladder_) == 1


@other_sizes
def test_blocks_of_bags_predict_what_one_block_does(monkeypatch):
    bags, y = mean_task([5, 40, 80, 60] * 10)
    model, new = BagRegressor(effort="low").fit(bags, y), mean_task([1, 3, 200, 9] * 5)[0]
    expected = model.predict_interval(new)
    monkeypatch.setattr(encoder, "_BLOCK_CELLS", 3000)
    assert_allclose(model.predict_interval(new), expected, atol=1e-5)


@pytest.mark.parametrize("setting", [{"loss": "mae"}, {"effort": 2}, {"cv": 1}, {"n_jobs": 0}])
def test_bad_settings_are_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        BagRegressor(**setting).fit(*mean_task([3] * 10))


@pytest.mark.slow
def test_the_share_of_a_rare_category_among_hundreds_is_used():
    rng = np.random.default_rng(0)
    chances = 1 / np.arange(100, 400)
    words = rng.choice(300, (150, 300), p=chances / chances.sum())
    bags = Bags.from_rows(words.astype(str).reshape(-1, 1), np.arange(words.size) // 300)
    y = (words == 280).sum(axis=1) - (words == 250).sum(axis=1)
    assert BagRegressor(effort="low").fit(bags[:110], y[:110]).score(bags[110:], y[110:]) > 0.9


@pytest.mark.slow
def test_columns_that_only_some_forward_folds_confirm_are_fitted_without_inner_splits():
    rng = np.random.default_rng(0)
    y, points = rng.random(60), rng.normal(size=(60, 40, 3))
    points[..., 1] = np.where(
        rng.random((60, 40)) < y[:, None], np.abs(points[..., 0]), np.abs(points[..., 1])
    )
    points[..., 1] *= rng.choice([-1, 1], (60, 40))

    model = BagRegressor(cv=TimeSeriesSplit(9)).fit(points, y)

    assert "ridge on screened columns" in model.members_
    assert model.score(points, y) > 0.5
