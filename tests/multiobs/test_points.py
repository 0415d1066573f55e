import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import KFold, ShuffleSplit, TimeSeriesSplit

from bagwise.multiobs.design.inputs import read_rows
from bagwise.multiobs.design.plan import plan_design
from bagwise.multiobs.design.points import pool_runs
from bagwise.multiobs.properties.observations import as_observations


def gather(X, y, cv=None, weights=None, groups=None, replicates=None):
    rows, labels = read_rows(
        X,
        y,
        weights,
        groups,
        replicates,
        lambda y, n, _: as_observations(y, n),
        owner="test",
        seed=0,
        n_jobs=1,
    )
    return pool_runs(plan_design(rows, labels, cv, 0))


def sides(points):
    return [
        [np.sort(points.label_rows[np.isin(points.sets.owners, side)]) for side in fold]
        for fold in points.folds
    ]


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.integers(0, 1000),
    st.sampled_from(
        [None, 3, KFold(4), KFold(3, shuffle=True, random_state=0), ShuffleSplit(random_state=0)]
    ),
    st.booleans(),
)
def test_replicates_stay_on_one_side_and_keep_their_weighted_mean(seed, cv, declared):
    rng = np.random.default_rng(seed)
    site, y, weights = rng.integers(25, size=120), rng.normal(size=120), rng.uniform(0.5, 2, 120)
    X = site[:, None] + declared * rng.integers(2, size=(120, 1)) / 10

    points = gather(X, y, cv, weights, replicates=site if declared else None)

    assert all(set(site[train]).isdisjoint(site[test]) for train, test in sides(points))
    expected = [np.average(y[X[:, 0] == x], weights=weights[X[:, 0] == x]) for x in X[points.rows, 0]]
    assert_allclose(points.mean(points.sets.labels[:, 0]), expected)


def test_groups_that_share_their_settings_are_held_out_in_both():
    X, groups = np.arange(60)[:, None] % 3, np.arange(60) // 6
    points = gather(X, np.arange(60.0), groups=groups)
    assert len(points) == 30
    for codes in (groups, X[:, 0]):
        assert all(set(codes[train]).isdisjoint(codes[test]) for train, test in sides(points))


def test_a_forward_split_never_pools_the_past_with_the_future():
    X, cv = np.arange(60)[:, None] % 7, TimeSeriesSplit(3)
    for found, expected in zip(sides(gather(X, np.arange(60.0), cv)), cv.split(X), strict=True):
        assert_array_equal(np.concatenate(found), np.concatenate(expected))


def test_a_split_without_rows_on_both_sides_is_refused():
    with pytest.raises(ValueError, match="No split of cv"):
        sides(gather(np.arange(10.0)[:, None], np.arange(10.0), [([0, 1], [2])], np.r_[0, 0, np.ones(8)]))
