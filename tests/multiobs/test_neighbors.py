import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.spatial.distance import cdist

from bagwise.multiobs.sampling.neighbors import NeighborTree

quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)
shapes = (st.integers(0, 10**6), st.integers(2, 300), st.integers(1, 9), st.booleans())


def points(rng, n, d, tied):
    return rng.integers(0, 4, (n, d)).astype(float) if tied else 3 * rng.random((n, d))


@quick
@given(*shapes, st.integers(1, 7))
def test_neighbors_are_the_nearest_outside_the_group(seed, n, d, tied, k):
    rng = np.random.default_rng(seed)
    X, groups = points(rng, n, d, tied), rng.integers(0, 5, n)
    literal = np.pad(
        np.where(groups[:, None] == groups, np.inf, cdist(X, X)), ((0, 0), (0, k)), constant_values=np.inf
    )

    distances, found = NeighborTree(X, rng).neighbors(np.arange(n), k, groups)

    assert_allclose(distances, np.sort(literal)[:, :k])
    assert_allclose(np.take_along_axis(literal, found, axis=1), distances)


@quick
@given(*shapes, st.floats(0, 1.5))
def test_matching_is_as_large_as_scipys_and_uses_no_point_twice(seed, n, d, tied, radius):
    rng = np.random.default_rng(seed)
    pool, anchors = points(rng, n, d, tied), points(rng, rng.integers(1, n + 1), d, tied)
    radius = round(radius * d / 2, 2)
    edges = cdist(anchors, pool) <= radius

    matches, within = NeighborTree(pool).match(anchors, radius)

    assert within.sum() == (maximum_bipartite_matching(csr_array(edges), perm_type="column") >= 0).sum()
    assert (edges[np.arange(len(anchors)), matches] == within).all()
    assert len(set(matches)) == len(anchors)


def test_tied_points_share_out_their_neighbors():
    found = NeighborTree(np.zeros((5000, 3)), np.random.default_rng(0)).neighbors(np.arange(5000), 1)[1]

    assert np.bincount(found[:, 0]).max() <= 2
