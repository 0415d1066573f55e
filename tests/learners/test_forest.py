from dataclasses import replace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.model_selection import KFold, cross_val_predict

from bagwise.learners.trees.forest import fit_forest
from bagwise.predictors.trees import MedianVote


def folds(n):
    return list(KFold(4).split(np.zeros(n)))


def test_held_out_error_matches_scikit_learn():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 12))
    y = np.column_stack([np.sin(2 * X[:, 0]) + X[:, 1], X[:, 1] * X[:, 2]])
    peer = ExtraTreesRegressor(50, max_features=0.5, min_samples_leaf=2, random_state=0)
    expected = cross_val_predict(peer, X, y, cv=folds(600))

    fit = fit_forest(X, y, None, folds(600), n_trees=200, max_features=0.5, min_leaf=2)

    assert_allclose(((fit.held_out - y) ** 2).mean(0), ((expected - y) ** 2).mean(0), rtol=0.12)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(4, 60), st.integers(1, 20), st.sampled_from([1e-12, 1.0, 1e6]), st.sampled_from([0, 1e9]))
def test_full_trees_reproduce_their_training_labels_in_any_units(n, d, scale, shift):
    rng = np.random.default_rng(n * d)
    X, y = (rng.permuted(np.indices((n, d))[0], axis=0) + shift) * scale, rng.normal(size=n)
    X[0, 0] = np.nan
    fit = fit_forest(X, y, rng.uniform(0.1, 2, n), folds(n), n_trees=8, refit=True)
    assert_allclose(fit.predictor.predict(X)[:, 0], y, atol=1e-9)


def test_leaves_hold_weighted_means_of_at_least_min_leaf_rows():
    X, y = np.arange(8.0)[:, None], np.repeat([0.0, 1.0], 4)
    fit = fit_forest(X, y, 1 + 2 * y, folds(8), min_leaf=5, refit=True)
    assert_allclose(fit.predictor.predict(X), 0.75)


def test_threads_do_not_change_the_result():
    X = np.random.default_rng(0).normal(size=(100, 5))
    one, two = (fit_forest(X, X[:, 0], None, folds(100), n_jobs=n).held_out for n in (1, 2))
    assert_array_equal(one, two)


def test_the_median_vote_is_the_median_of_single_trees_and_is_held_out():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(80, 3)), rng.exponential(size=(80, 2))
    fit = fit_forest(X, y, None, folds(80), n_trees=16, refit=True)
    trees, new = fit.predictor, rng.normal(size=(9, 3))
    singles = [
        replace(trees, roots=trees.roots[[k]], outputs=trees.outputs[[k]], leaves=16 * trees.leaves).predict(
            new
        )
        for k in range(16)
    ]
    assert_allclose(MedianVote(trees).predict(new), np.median(singles, axis=0))
    assert np.abs(fit.derived(MedianVote, X, 1) - y).mean() > 0.5


def test_copies_of_a_target_give_its_own_trees():
    """Many targets are summed in another order than few."""
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(900, 5)), rng.uniform(0.5, 2, 900)
    y, folds = X[:, :1] * X[:, 1:2] + rng.normal(size=(900, 1)), [(np.arange(700), np.arange(700, 900))]
    one, many = (fit_forest(X, y.repeat(n, axis=1), weights, folds, n_trees=5, min_leaf=20) for n in (1, 6))
    np.testing.assert_allclose(many.held_out[:, 3], one.held_out[:, 0], atol=1e-9)
