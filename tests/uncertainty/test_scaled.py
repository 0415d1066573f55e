import numpy as np
from numpy.testing import assert_allclose
from scipy.stats import norm

from bagwise.uncertainty.calibration import calibrate
from bagwise.uncertainty.scaled import Errors, LocationScale

NORMAL = calibrate(norm.ppf((np.arange(4000) + 0.5) / 4000), np.ones(4000))


def normal_errors(*scales):
    return Errors(np.array(scales), np.zeros(len(scales), int), (NORMAL,))


def test_normal_scores_give_the_normal_distribution():
    found, truth = (
        LocationScale(np.array([1.0, -3.0]), [normal_errors(2.0, 0.5)]),
        norm([1, -3], [2, 0.5]),
    )
    assert_allclose(found.std(), truth.std(), rtol=0.01)
    assert_allclose(found.interval(0.8).T, truth.interval(0.8), atol=0.01)
    assert_allclose(found.ppf(np.array([0.3]))[:, 0], truth.ppf(0.3), atol=0.01)
    assert_allclose(found.sf(np.array([2, -3.2])), truth.sf([2, -3.2]), atol=0.002)


def test_models_of_the_errors_are_averaged_and_bounds_are_kept():
    found = LocationScale(
        np.ones(1), [normal_errors(1.0), normal_errors(3.0)], np.array([[0.75, 0.25]]), (0, np.inf)
    )
    assert_allclose(found.interval(0.9), [[0, 1 + 1.5 * norm.ppf(0.95)]], atol=0.01)
    assert_allclose(
        [found.sf(-0.1)[0], found.sf(2)[0]], [1, 0.75 * norm.sf(1) + 0.25 * norm.sf(1 / 3)], atol=0.002
    )
