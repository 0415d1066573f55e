import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from bagwise import Bags
from bagwise.distribution.brackets import bracket_weights, thinned
from bagwise.distribution.representations.order_statistics import order_statistics
from bagwise.distribution.representations.screening import screen
from bagwise.kernels.runs import PointSets
from benchmarks.bag_tasks import joint_shape
from tests.literal import random_bags, statistics_of


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.integers(-5, 5), st.integers(0, 4)), min_size=1, max_size=9).filter(
        lambda p: p[0][1]
    )
)
def test_order_statistics_of_weighted_points_are_those_of_their_copies(pairs):
    values, counts = np.array(pairs, float).T
    copies = np.sort(values.repeat(10 * counts.astype(int)))
    fifths = copies.reshape(5, -1).mean(axis=1)
    deciles = copies[len(copies) * np.array([1, 5, 9]) // 10 - 1]
    weighted = PointSets(values[:, None], np.array([0, len(values)]), counts / counts.sum())
    for sets in (weighted, PointSets(copies[::-1, None], np.array([0, len(copies)]))):
        assert_allclose(
            order_statistics(sets).ravel(), [*copies[[0, -1]], *fifths[::2], *deciles], atol=1e-12
        )


def test_rows_are_standardised_statistics():
    bags = random_bags([5, 9, 31] * 10)
    features, rows = statistics_of(bags)
    for name, statistic in {"spread of x1": lambda x: x.std(ddof=1), "median of x1": np.median}.items():
        values = np.array([statistic(bag[:, 1]) for bag in bags])
        assert_allclose(
            rows[:, features.statistics.names.index(name)], (values - values.mean()) / values.std(), atol=1e-8
        )
    assert_allclose(features.transform(bags), rows)


def test_the_relevant_pair_is_found_and_noise_rarely_is():
    bags, y = joint_shape("ring", 150, 60, 10, seed=0)
    sets, rng = PointSets.like(bags, bags.points), np.random.default_rng(0)
    assert screen(sets, y[:, None])[0] == [(2, 3)]
    assert sum(bool(screen(sets, rng.normal(size=(150, 1)))[0]) for _ in range(30)) <= 2


def test_thinning_is_a_fair_draw_that_ignores_order():
    bag = np.arange(10.0)[:, None]
    drawn, again = (thinned(Bags([b] * 2000), 3, np.random.default_rng(0)) for b in (bag, bag[::-1]))
    assert_allclose(np.bincount(drawn.points[:, 0].astype(int)) / 2000, 0.3, atol=0.035)
    assert_allclose(np.sort(drawn.points.reshape(-1, 3)), np.sort(again.points.reshape(-1, 3)))


@pytest.mark.parametrize(
    ("size", "expected"), [(500, [1, 0, 0]), (25, [0, 1, 0]), (1, [0, 0, 1]), (400 / 9, [0.5, 0.5, 0])]
)
def test_bracket_weights(size, expected):
    assert_allclose(
        bracket_weights(np.array([100.0, 25, 4]), np.array([size], float))[0], expected, atol=1e-12
    )


def test_groups_of_alike_bags_raise_no_false_alarm():
    rng, groups = np.random.default_rng(0), np.arange(200) // 10
    bags = Bags(rng.normal(size=(20, 1, 4))[groups] + rng.normal(size=(200, 30, 4)))
    sets, labels = PointSets.like(bags, bags.points), rng.normal(size=(20, 1))[groups]
    assert screen(sets, labels)[0] != []
    assert screen(sets, labels, groups)[0] == []


def test_a_fold_confirms_only_what_its_own_training_bags_show():
    bags, y = joint_shape("ring", 300, 60, 4, seed=0)
    y[150:] = np.random.default_rng(0).permutation(y[150:])
    first = np.arange(300) < 150
    chosen, confirmed = screen(PointSets.like(bags, bags.points), y[:, None], trains=[first, ~first])
    assert (chosen[0], confirmed[:, 0].tolist()) == ((2, 3), [True, False])
