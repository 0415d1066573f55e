"""Piecewise linear distribution functions, against sums over a fine grid of levels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bagwise.uncertainty.curves import Curves, cumulative, interpolate
from bagwise.uncertainty.support import Support


def random_curves(rng, step):
    support = Support(step=step, masses=np.array([0.0, 2.0]))
    edges = np.r_[support.below(support.masses), support.above(support.masses)]
    knots = np.sort(np.c_[support.above(rng.normal(0, 4, (5, 12))), np.tile(edges, (5, 1))])
    return Curves(knots, cumulative(rng.exponential(size=(5, 15)) * (np.diff(knots) > 0)), support)


@pytest.mark.parametrize("seed", range(5))
def test_interpolation_is_numpys_row_by_row(seed):
    rng = np.random.default_rng(seed)
    (knots, values), x = np.sort(rng.normal(size=(2, 6, 9))), rng.normal(0, 2, (6, 20))
    assert_allclose(interpolate(x, knots, values), list(map(np.interp, x, knots, values, strict=True)))
    assert_allclose(interpolate(x[0], knots, values[0]), [np.interp(x[0], row, values[0]) for row in knots])


@pytest.mark.parametrize("step", [0, 1, 0.1])
@pytest.mark.parametrize("seed", range(4))
def test_moments_chances_and_scores_are_those_of_the_quantiles(seed, step):
    rng = np.random.default_rng(seed)
    curves, levels = random_curves(rng, step), (np.arange(200_000) + 0.5) / 200_000
    draws, y = curves.ppf(levels), np.c_[[0, 2, -30, 30, rng.normal()]]

    assert_allclose(curves.moments(), np.c_[draws.mean(axis=1), draws.std(axis=1)], atol=1e-3)
    pinball = np.maximum(levels * (y - draws), (levels - 1) * (y - draws))
    assert_allclose(curves.crps(y)[:, 0], 2 * pinball.mean(axis=1), atol=1e-3)
    thresholds = np.array([-0.3, -1e-3, 0, 0.7, 2, 50])
    assert_allclose(curves.cdf(thresholds), (draws[..., None] <= thresholds).mean(axis=1), atol=1e-4)
    assert (np.diff(draws) >= 0).all()
    assert_array_equal(np.isin(draws, [0, 2]).any(axis=1), True)
