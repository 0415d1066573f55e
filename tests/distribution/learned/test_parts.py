"""The parts of set functions, against literal formulas and finite differences."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logsumexp
from sklearn.model_selection import KFold, LeaveOneOut, TimeSeriesSplit

from bagwise.data.segments import offsets_of
from bagwise.distribution.learned.examples import View, whitening
from bagwise.distribution.learned.gathering import Models
from bagwise.distribution.learned.network import DeepSet, _Sampler, _Scorer
from bagwise.distribution.learned.pools import Maximum, Mean, Share
from bagwise.distribution.point_predictions import point_support, within
from bagwise.kernels.runs import PointSets
from bagwise.predictors.algebra import chain

quick = settings(max_examples=25, deadline=None, derandomize=True)
POOLS = {
    Mean: (0, lambda shape, s, w: w @ s),
    Maximum: (1, lambda shape, s, w: np.exp(shape[0]) * logsumexp(s / np.exp(shape[0]), 0, w[:, None])),
    Share: (3, lambda shape, s, w: np.exp(shape[0]) * (w @ expit(np.exp(shape[2]) * (s - shape[1])))),
}


def some_sets(rng, n_columns=2):
    sizes = rng.integers(1, 9, 5)
    weights = np.concatenate([rng.dirichlet(np.ones(size)) for size in sizes])
    return PointSets(rng.normal(size=(sizes.sum(), n_columns)), offsets_of(sizes), weights)


@pytest.mark.parametrize("kind", POOLS)
@quick
@given(st.integers(0, 10**6))
def test_a_pool_and_its_saved_form_follow_the_formula_and_its_derivatives(kind, seed):
    rng, (n_numbers, formula) = np.random.default_rng(seed), POOLS[kind]
    sets, shape = some_sets(rng), rng.uniform(-1.5, -0.1, (n_numbers, 2))
    cuts, weights = sets.offsets[1:-1], sets.weights

    def literal(shape, scores):
        return np.array(
            [
                formula(shape, *bag)
                for bag in zip(np.split(scores, cuts), np.split(weights, cuts), strict=True)
            ]
        )

    pooled, expected = (
        kind()(shape, sets.points, sets.offsets[:-1], weights[:, None]),
        literal(shape, sets.points),
    )

    assert_allclose(pooled.outputs, expected, atol=1e-9)
    assert_allclose(kind().function(shape, chain()).scores(sets), expected, atol=1e-9)
    step, turn = 1e-7 * rng.normal(size=sets.points.shape), 1e-7 * rng.normal(size=shape.shape)
    change = np.add.reduceat(pooled.slopes * step, sets.offsets[:-1]) + (pooled.by_shape * turn[:, None]).sum(
        0
    )
    assert_allclose(literal(shape + turn, sets.points + step) - expected, change, atol=1e-11)


@pytest.mark.parametrize("activation", ["relu", "sin"])
def test_a_networks_gradients_are_finite_differences_and_models_share_no_unit(activation):
    rng = np.random.default_rng(0)
    scorer = _Scorer(np.empty((0, 3)), 2, 2, DeepSet(Mean(), (1,), 1, 4, activation), rng)
    scorer.outer += scorer.own * rng.normal(size=scorer.own.shape)
    X, start, pulls = rng.normal(size=(20, 3)), rng.normal(size=(20, 4)), rng.normal(size=(20, 4))
    assert_allclose(scorer.predictor(View(chain(), X), None).predict(X), scorer(X, 0 * start), atol=1e-5)
    before = (scorer(X, start) * pulls).sum()

    gradients = scorer.gradients(X, start, pulls, 0.0)

    assert not gradients[2][:4, 2:].any()
    assert not gradients[2][4:, :2].any()
    for values, gradient in zip(scorer.parameters, gradients, strict=True):
        values += (step := 1e-4 * np.sign(gradient))
        after = (scorer(X, start) * pulls).sum()
        assert after - before == pytest.approx((gradient * step).sum(), rel=0.01)
        values -= step


def test_samples_give_each_bags_mean_without_bias_and_small_bags_whole():
    rng = np.random.default_rng(0)
    sets = some_sets(rng, 1)
    sampler, bags = _Sampler(sets, np.exp(2 * sets.points)), np.arange(len(sets))

    def estimate(n):
        rows, sizes, weights = sampler.draw(bags, n, rng)
        return np.add.reduceat(sets.points[rows] * weights, offsets_of(sizes)[:-1])

    assert_allclose(np.mean([estimate(3) for _ in range(4000)], axis=0), sets.means(), atol=0.04)
    assert_allclose(estimate(100_000), sets.means(), atol=1e-6)


def test_whitening_without_a_ridge_gives_unit_covariance():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 5)) @ rng.normal(size=(5, 5)) + 3
    assert_allclose(np.cov(whitening(X, 0.0).predict(X).T, bias=True), np.eye(5), atol=1e-3)


@pytest.mark.parametrize("cv", [KFold(5), KFold(20), LeaveOneOut(), TimeSeriesSplit(9)])
def test_a_folds_model_trains_on_none_but_its_training_bags_and_many_folds_share_models(cv):
    folds = list(cv.split(np.arange(60)))
    models = Models.of(folds, np.arange(60))

    for (train, test), model in zip(folds, models.of_fold, strict=True):
        assert set(np.flatnonzero(models.trains[model])) <= set(train)
        assert models.tests[model, test].all()
    assert len(models.trains) <= 8
    assert models.trains[-1].all()


@quick
@given(st.integers(0, 10**6))
def test_scores_are_brought_within_the_support_by_one_shift_that_keeps_the_mean(seed):
    sets = some_sets(np.random.default_rng(seed), 1)

    values = within(sets, np.array([[0.0], [1.0]]))

    assert values.min() >= 0
    assert values.max() <= 1
    assert_allclose(sets.around(values).means(), sets.means().clip(0, 1), atol=1e-9)
    for new, old in zip(*(np.split(each, sets.offsets[1:-1]) for each in (values, sets.points)), strict=True):
        shifts = (new - old)[(new > 0) & (new < 1)]
        assert_allclose(shifts, shifts[:1].sum(), atol=1e-9)


def test_the_support_of_shares_amounts_numbers_counts_and_totals():
    y = np.array([[0.1, 0.5, -1, 3, 3.5], [0.7, 7, 2, 8, 8.2]])
    low, high = point_support(y, np.arange(5) >= 3)
    assert_array_equal(low, [0, 0, -np.inf, 0, -np.inf])
    assert_array_equal(high, [1, np.inf, np.inf, np.inf, np.inf])
