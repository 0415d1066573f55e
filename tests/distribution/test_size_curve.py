import numpy as np
import pytest
from numpy.testing import assert_allclose

from bagwise import BagClassifier, Bags, DistributionRidge, bag_size_curve
from tests.literal import mean_task, random_bags


@pytest.mark.slow
def test_the_error_of_a_mean_falls_as_the_root_of_the_points():
    bags, y = mean_task([256] * 200)
    curve = bag_size_curve(DistributionRidge("linear"), bags, y)
    assert_allclose(curve.points_error, (curve.n_points + 1 / y.var()) ** -0.5, rtol=0.15)
    assert (curve.collect, curve.enough_points) == ("points", 256)
    assert_allclose(curve.gain_from_points, 1 - 0.5**0.5, atol=0.08)


@pytest.mark.slow
def test_a_rough_function_of_tight_bags_needs_more_bags_and_few_points():
    rng = np.random.default_rng(0)
    centers = rng.uniform(-2, 2, (120, 1, 2))
    bags, y = centers + rng.normal(0, 0.01, (120, 8, 2)), np.sin(2.5 * centers).prod(axis=(1, 2))
    curve = bag_size_curve(DistributionRidge(bandwidth=0.5), bags, y + rng.normal(0, 0.15, 120))
    assert curve.collect == "bags"
    assert curve.enough_points <= 2
    assert "Collect more bags" in str(curve)


def test_classes_groups_and_exact_mixtures():
    bags = random_bags([6] * 48, weighted=True)
    y = np.array(["high" if bag[:, 0].mean() > 0 else "low" for bag in bags])
    curve = bag_size_curve(BagClassifier(effort="low"), bags, y, groups=np.arange(48) // 2)
    assert curve.n_points.tolist() == [6]
    assert curve.n_bags[-1] == 32
    assert curve.bags_error[-1] < 0.8 * curve.baseline


@pytest.mark.slow
def test_no_advice_is_drawn_from_noise():
    rng = np.random.default_rng(0)
    curve = bag_size_curve(
        DistributionRidge("linear"), Bags(rng.normal(size=(60, 8, 3))), rng.normal(size=60)
    )
    assert "no better than a constant" in curve.advice
