"""Labels that add up over a bag's points, and predictions for single points."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.metrics import r2_score

import bagwise
from bagwise import BagRegressor, Bags, scan_bags
from benchmarks import point_tasks as tasks


def covered(model, bags, y):
    low, high = model.predict_interval(bags).T
    return np.mean((low <= y) & (y <= high))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sum", "sum with products", "oblique sum", "count"])
def test_a_sum_extends_to_bags_twenty_times_as_large_and_splits_among_its_points(kind, tmp_path):
    draw = tasks.amounts(kind, 30, d=4, sizes=(5, 50))
    (bags, y, _), (new, truth, parts), (large, totals, _) = draw(200, 0), draw(60, 1), draw(30, 1, 20)
    bagwise.save(BagRegressor().fit(bags, y), tmp_path / "model")
    model = bagwise.load(tmp_path / "model")

    points = model.predict_points(new)

    assert model.score(new, truth) > 0.98
    assert model.score(large, totals) > 0.99
    assert r2_score(y, model.held_out_) > 0.98
    assert_allclose([each.sum() for each in points], model.predict(new), atol=1e-6)
    assert_allclose([each.mean() for each in model.explain(new)], model.predict(new), atol=1e-6)
    assert r2_score(parts, np.concatenate(points)) > 0.93
    assert kind != "count" or np.concatenate(points).min() >= 0


def orders(n_bags, seed, factor=1):
    """A row for each line of an order, which stands for `units` equal things."""
    rng = np.random.default_rng(seed)
    bag = np.arange(n_bags).repeat(factor * rng.integers(3, 30, n_bags))
    kind, mass = rng.integers(3, size=len(bag)), rng.uniform(1, 3, len(bag))
    units = rng.integers(1, 3 + 2 * (bag % 4))
    frame = pl.DataFrame({"bag": bag, "kind": np.array(["a", "b", "c"])[kind], "mass": mass, "units": units})
    return frame, np.bincount(bag, units * mass * np.array([1, 4, 2])[kind])


@pytest.mark.slow
@pytest.mark.parametrize(
    "read", [Bags.from_rows, lambda frame, by, weight: scan_bags(frame, by, weight=weight)]
)
def test_weights_count_as_units_and_a_fixed_part_is_not_multiplied(read):
    (frame, y), (new, truth) = orders(150, 0), orders(30, 1, 20)
    new = read(new, "bag", "units")

    model = BagRegressor(effort="low").fit(read(frame, "bag", "units"), 100 + y)

    assert_allclose(model.predict(new), 100 + truth, rtol=0.01)
    assert_allclose([each.sum() for each in model.predict_points(new)], model.predict(new))


@pytest.mark.parametrize("power", [0, 0.5])
def test_intervals_hold_for_small_and_large_bags_whether_noise_is_the_bags_or_its_points(power):
    def draw(n_bags, seed):
        rng = np.random.default_rng(seed)
        sizes = np.exp(rng.uniform(1, 5, n_bags)).astype(int)
        bags = Bags([rng.normal(1, 1, (size, 2)) for size in sizes])
        return bags, np.array([bag[:, 0].sum() for bag in bags]) + rng.normal(0, sizes**power)

    model, (new, truth) = BagRegressor(effort="low").fit(*draw(300, 0)), draw(1000, 1)

    for part in (new.sizes < 8, new.sizes > 60):
        assert 0.82 < covered(model, new[part], truth[part]) < 0.97


def test_of_two_targets_only_the_sum_grows_with_the_bag():
    draw = tasks.amounts("sum", 31, d=3, sizes=(5, 50))
    (bags, y, _), (large, totals, _) = draw(120, 0), draw(30, 1, 10)

    model = BagRegressor(effort="low").fit(bags, np.column_stack([y, y / bags.sizes]))

    with pytest.warns(bagwise.UnfamiliarDataWarning, match="far larger"):
        predicted = model.predict(Bags([*large, np.tile(large[0], (10, 1))]))[:-1]
    assert model.totals_.summed.tolist() == [True, False]
    assert r2_score(np.column_stack([totals, totals / large.sizes]), predicted) > 0.97


@pytest.mark.slow
@pytest.mark.parametrize("label", ["mean", "logarithm", "noise"])
def test_other_labels_are_no_totals(label):
    bags, y, _ = tasks.amounts("sum", 32, d=3, sizes=(5, 100))(100, 0)
    noise = np.random.default_rng(0).normal(0, 0.1, 100)
    y = {"mean": y / bags.sizes, "logarithm": np.log(bags.sizes), "noise": 1}[label] + noise
    assert BagRegressor(effort="low").fit(bags, y).totals_ is None


def test_the_points_of_a_rate_get_chances_that_average_to_it():
    def draw(seed):
        rng = np.random.default_rng(seed)
        X = rng.normal(rng.normal(0, 0.7, (150, 1, 3)), 1, (150, 40, 3))
        chances = expit(2 * X[..., 0] - X[..., 1] - 1)
        return X, (rng.random(chances.shape) < chances).mean(axis=1), chances

    model, (new, _, chances) = BagRegressor().fit(*draw(0)[:2]), draw(1)

    points = np.array(model.predict_points(new))

    assert points.min() >= 0
    assert points.max() <= 1
    assert_allclose(points.mean(axis=1), model.predict(new).clip(0, 1), atol=1e-9)
    assert r2_score(chances.ravel(), points.ravel()) > 0.85


def test_a_count_of_rare_points_is_a_total_though_it_does_not_grow_with_the_bag():
    def draw(seed):
        rng = np.random.default_rng(seed)
        counts, sizes = rng.poisson(2, 150).clip(max=7), np.exp(rng.uniform(2, 5.5, 150)).astype(int)
        bags = [
            rng.normal(size=(n, 10)) + 2.2 * (np.arange(n) < k)[:, None]
            for k, n in zip(counts, sizes, strict=True)
        ]
        return bags, counts

    assert BagRegressor(effort="low").fit(*draw(0)).score(*draw(1)) > 0.95


def test_a_target_that_never_changes_stays_as_it_is():
    bags, y, _ = tasks.amounts("sum", 33, d=3, sizes=(5, 30))(60, 0)
    assert_allclose(BagRegressor(effort="low").fit(bags, np.c_[y, np.ones(60)]).predict(bags)[:, 1], 1)
