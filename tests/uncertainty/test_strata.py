import numpy as np
import pytest

from bagwise.uncertainty.calibration import calibrate
from bagwise.uncertainty.strata import Stratum, find_edges


def edges(scales, scores):
    return find_edges(scales, scores, np.ones(len(scales)), np.arange(len(scales)))


def test_an_edge_lies_where_the_scores_change():
    rng = np.random.default_rng(0)
    scales = rng.uniform(1, 2, 1000)
    assert edges(scales, rng.normal(0, np.where(scales < 1.7, 0.1, 1))) == pytest.approx(1.7, abs=0.02)


@pytest.mark.parametrize("n", [30, 300, 3000])
def test_scores_of_one_law_are_seldom_cut(n):
    rng = np.random.default_rng(0)
    assert np.mean([len(edges(rng.uniform(1, 2, n), rng.normal(size=n))) > 0 for _ in range(100)]) < 0.15


def test_a_stratum_too_small_for_a_coverage_is_no_narrower_than_the_pool():
    scores = np.linspace(-3, 3, 1000)
    pooled = calibrate(scores, np.ones(1000))
    stratum = Stratum(calibrate(scores[::50] / 10, np.ones(20)), pooled)
    assert np.ptp(stratum.interval(0.8)) < 0.6
    assert stratum.interval(0.99) == pytest.approx(pooled.interval(0.99))
