from dataclasses import replace

import numpy as np
from numpy.testing import assert_allclose

from bagwise.data.splits import make_folds
from bagwise.learners.forest import fit_forest
from bagwise.learners.lumpy import median_vote, natural_bounds


def test_the_median_vote_is_the_median_of_single_trees_and_is_held_out():
    rng, folds = np.random.default_rng(0), make_folds(80)
    X, y = rng.normal(size=(80, 3)), rng.exponential(size=(80, 2))
    fit = fit_forest(X, y, None, folds, n_trees=15, refit=True)
    trees, new = fit.predictor, rng.normal(size=(9, 3))
    singles = [
        replace(trees, roots=trees.roots[[k]], outputs=trees.outputs[[k]], leaves=15 * trees.leaves).predict(
            new
        )
        for k in range(15)
    ]
    median = median_vote(fit, X, folds)
    assert_allclose(median.predictor.predict(new), np.median(singles, axis=0))
    assert np.abs(median.held_out - y).mean() > 0.5


def test_only_a_pile_makes_a_bound():
    y = np.random.default_rng(0).normal(size=(100, 1))
    bounds = natural_bounds(np.hstack([y, y.clip(min=0), y.clip(-1, 1)]))
    assert bounds.tolist() == [[-np.inf, 0, -1], [np.inf, np.inf, 1]]
    assert natural_bounds(np.arange(100.0)[:, None] % 5 + [0, 1]).tolist() == [[0, -np.inf], [np.inf, np.inf]]
