import numpy as np
import pytest

from bagwise import MeanVarianceRegressor
from bagwise.uncertainty.support import infer_support

INF = np.inf
# Each law of labels with its bounds, step and point masses.
CASES = {
    "normal": (lambda r, n: r.normal(size=n), -INF, INF, 0, []),
    "positive by chance": (lambda r, n: r.normal(20, 3, n), -INF, INF, 0, []),
    "uniform": (lambda r, n: r.uniform(5, 6, n), -INF, INF, 0, []),
    "rounded": (lambda r, n: r.normal(170, 8, n).round(), -INF, INF, 1, []),
    "lognormal": (lambda r, n: r.lognormal(size=n), 0, INF, 0, []),
    "losses": (lambda r, n: -r.lognormal(size=n), -INF, 0, 0, []),
    "zeros": (lambda r, n: r.normal(size=n).clip(min=0), 0, INF, 0, [0]),
    "cap": (lambda r, n: r.normal(95, 5, n).clip(max=100), -INF, 100, 0, [100]),
    "counts": (lambda r, n: r.poisson(1.5, n), 0, INF, 1, [0]),
    "ratings": (lambda r, n: r.integers(1, 7, n), 1, 6, 1, [1, 6]),
    "half stars": (lambda r, n: r.integers(1, 11, n) / 2, 0.5, 5, 0.5, [0.5, 5]),
    "mostly unchanged": (lambda r, n: r.normal(size=n) * (r.random(n) < 0.5), -INF, INF, 0, [0]),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("seed", range(3))
def test_the_support_is_not_the_training_range(name, seed):
    draw, *expected = CASES[name]
    support = infer_support(draw(np.random.default_rng(seed), 600).astype(float), None, None)
    assert [support.low, support.high, support.step, support.masses.tolist()] == expected


def test_labels_that_a_group_shares_are_no_point_masses():
    groups = np.arange(400) // 20
    support = infer_support(np.random.default_rng(0).normal(size=20)[groups], None, groups)
    assert (support.low, support.high, len(support.masses)) == (-INF, INF, 0)


def test_a_given_support_overrides():
    rng = np.random.default_rng(0)
    X, y = rng.random((300, 1)), rng.beta(5, 1, 300)
    free, bounded = (MeanVarianceRegressor(support=s).fit(X, y) for s in ("auto", (0, 1)))
    assert free.predict_quantiles(X, 0.9999).max() > 1 >= bounded.predict_quantiles(X, 0.9999).max()
    unbounded = MeanVarianceRegressor(support=(None, None, 0)).fit(X, rng.poisson(3, 300))
    d = unbounded.predict_distribution(X)
    assert (d.support.low, d.support.step) == (-INF, 0)
    assert (d.cdf(-0.5) > 0).all()


@pytest.mark.parametrize(
    ("support", "message"),
    [
        ((0, 2), "label 3 lies outside"),
        ((0, 9, 2), "multiples of 2"),
        ((1, 0), "support must"),
        ("ab", "support must"),
        (5, "support must"),
    ],
)
def test_a_support_that_cannot_be_is_refused(support, message):
    with pytest.raises(ValueError, match=message):
        MeanVarianceRegressor(support=support).fit(np.arange(40.0)[:, None], np.arange(40) % 4)
