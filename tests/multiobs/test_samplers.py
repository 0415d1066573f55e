from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.spatial.distance import cdist

from bagwise import PropertyRegressor, meta_samples
from bagwise.multiobs.properties.statistics import CentralMoment, Variance
from bagwise.multiobs.targets.sources import around_anchors

NAMES = ["matching", "naive", "sliding", "nearby", "neighbors"]


@pytest.mark.parametrize("m", [2, 3])
def test_algorithm_one_matches_each_pool_maximally(m):
    X = np.random.default_rng(m).random((400, 2)) * [1, 100]
    samples = meta_samples(X, m, n_anchors=80, radius=0.6)
    close = [cdist(samples.anchors, X[pool]) <= 0.6 for pool in samples.pools]
    within = np.linalg.norm(X[samples.rows] - samples.anchors[:, None], axis=2) <= 0.6

    assert_array_equal(np.sort(np.concatenate([samples.anchor_rows, *samples.pools])), np.arange(400))
    assert within.sum(axis=0).tolist() == [
        (maximum_bipartite_matching(csr_array(c)) >= 0).sum() for c in close
    ]
    assert_array_equal(samples.well_matched, within.all(axis=1))
    assert all(np.isin(rows, pool).all() for rows, pool in zip(samples.rows.T, samples.pools, strict=True))
    assert len(np.unique(samples.rows)) == 80 * m


def test_naive_takes_the_nearest_of_each_pool():
    X = np.random.default_rng(0).random((200, 3))
    samples = meta_samples(X, sampler="naive")

    for rows, pool in zip(samples.rows.T, samples.pools, strict=True):
        assert_array_equal(rows, pool[cdist(samples.anchors, X[pool]).argmin(axis=1)])


@pytest.mark.parametrize(("statistic", "d"), [(Variance(), 2), (CentralMoment(3), 1)])
def test_nearby_averages_all_close_sets_without_listing_them(statistic, d):
    rng, m = np.random.default_rng(0), statistic.n_observations
    X, y = rng.random((40, d)), rng.normal(size=(40, 1))
    apart = cdist(X, X)
    close = np.array([rows for rows in combinations(range(40), m) if apart[np.ix_(rows, rows)].max() <= 0.2])

    samples = meta_samples(X, m, "nearby", radius=0.2)
    values = around_anchors(statistic, y, samples.anchor_rows, samples.neighborhoods, sharpen=False)

    assert_allclose(np.average(values, weights=samples.weights), statistic.target(y[close, 0]).mean())


@pytest.mark.parametrize("sampler", NAMES)
def test_no_sampler_joins_rows_of_one_group(sampler):
    x = np.repeat(np.arange(100.0), 3) + np.random.default_rng(0).random(300) / 10
    rows = meta_samples(x[:, None], sampler=sampler, groups=x.astype(int)).rows

    assert len(rows)
    assert (x[rows[:, 0]].astype(int) != x[rows[:, 1]].astype(int)).all()


@pytest.mark.parametrize("sampler", [*NAMES, "replicates", "auto"])
def test_rows_sorted_by_label_among_ties_give_the_true_variance(sampler):
    rng = np.random.default_rng(0)
    x, y = rng.integers(0, 40, 4000) / 40, np.sort(rng.normal(size=4000))

    predicted = PropertyRegressor(sampler=sampler).fit(x[:, None], y).predict(x[:, None])

    assert predicted.mean() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("sampler", NAMES)
def test_samples_do_not_depend_on_threads(sampler):
    X = np.random.default_rng(0).random((20_000, 1))

    assert_array_equal(*(meta_samples(X, sampler=sampler, n_jobs=n).rows for n in (1, 3)))


def test_replicates_are_dealt_out_once_each():
    samples = meta_samples(np.arange(7.0)[:, None], sampler="replicates", replicates=list("aabbbbc"))

    assert sorted(samples.rows.ravel()) == [0, 1, 2, 3, 4, 5]
    assert all((first < 2) == (second < 2) for first, second in samples.rows)


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (np.zeros((1, 1)), {}, "needs 2 rows"),
        (np.zeros((9, 1)), {"n_anchors": 4}, "Lower n_anchors"),
        (np.zeros((9, 2)), {"sampler": "sliding"}, "one feature"),
        (np.zeros((9, 1)), {"sampler": "best"}, "Unknown sampler 'best'"),
        (np.zeros((9, 1)), {"radius": -1}, "radius must"),
        (np.eye(9), {"sampler": "replicates"}, "No 2 rows have equal X"),
        (pd.DataFrame({"dose": [1, 2, np.nan]}), {}, "'dose' has missing values"),
        (pd.DataFrame({"dose": [1, 2, np.inf]}), {}, "'dose' has an infinite"),
    ],
)
def test_misuse_is_named(X, options, message):
    with pytest.raises(ValueError, match=message):
        meta_samples(X, **options)
