import numpy as np
import pytest

from bagwise.data.outliers import find_outliers, natural_bounds


@pytest.mark.parametrize(
    ("n", "slips"),
    [(12, [-999]), (30, [250]), (100, [-999, 4e4]), (1000, [1e3, 1e6, -200]), (200, [-999] * 30)],
)
def test_slips_are_found(n, slips):
    y = np.r_[np.random.default_rng(0).normal(2, 1, n), slips]
    assert np.flatnonzero(find_outliers(y)).tolist() == list(range(n, len(y)))


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, n: rng.lognormal(0, 2, n),
        lambda rng, n: rng.pareto(1.1, n),
        lambda rng, n: rng.standard_t(2, n),
        lambda rng, n: (rng.random(n) < 0.1) * rng.lognormal(5, 2, n),
        lambda rng, n: rng.poisson(0.05, n) * 1.0,
    ],
)
@pytest.mark.parametrize("n", [10, 40, 1000])
def test_heavy_tails_are_left_alone(draw, n):
    rng = np.random.default_rng(0)
    assert np.mean([find_outliers(draw(rng, n)).any() for _ in range(300)]) <= 0.02


def test_a_rare_population_and_labels_that_replicates_confirm_stay():
    y = np.random.default_rng(0).normal(size=90)
    assert not find_outliers(np.r_[y, 1000 + y[:5]]).any()
    assert not find_outliers(np.r_[y, 1000 + y[:3]], np.arange(93) // 3).any()


def test_far_labels_stay_where_the_features_are_as_unusual():
    rng = np.random.default_rng(0)
    size, flag = np.r_[rng.uniform(1, 2, 99), 500], 1.0 * (np.arange(100) < 2)
    X, noise = np.column_stack([size, flag]), rng.normal(0, 0.1, 100)
    assert not find_outliers(size + noise, features=lambda: X).any()
    assert not find_outliers(300 * flag + noise, features=lambda: X).any()
    assert find_outliers(np.roll(size, 50) + noise, features=lambda: X).sum() == 1
    assert find_outliers(np.r_[noise[:99], -999], features=lambda: X).sum() == 1


def test_only_a_point_mass_makes_a_bound():
    y = np.random.default_rng(0).normal(size=(100, 1))
    bounds = natural_bounds(np.hstack([y, y.clip(min=0), y.clip(-1, 1)]))
    assert bounds.tolist() == [[-np.inf, 0, -1], [np.inf, np.inf, 1]]
    assert natural_bounds(np.arange(100.0)[:, None] % 5 + [0, 1]).tolist() == [[0, -np.inf], [np.inf, np.inf]]
