from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bagwise
from bagwise import BagClassifier, BagRegressor, MeanVarianceRegressor, PropertyRegressor
from bagwise.data.validation import Validation
from bagwise.learners.ensemble import blend_members, correcting, fit_members
from bagwise.learners.features import Features
from bagwise.learners.linear.ridge import Ridge
from bagwise.learners.registry import LEARNERS
from bagwise.learners.task import Fit, Task, with_effort
from bagwise.learners.trees.forest import Forest
from bagwise.predictors.algebra import Clip, Product, Select, affine, chain
from bagwise.uncertainty.disagreement import fit_disagreement


def task_of(function, n, noise=0.05):
    rng = np.random.default_rng(0)
    X, new = rng.uniform(-1.7, 1.7, (2, n, 3))
    y, plan = function(X) + noise * rng.normal(size=n), Validation(n)
    return Task(Features.of(X), y[:, None], np.ones(n), plan, plan.folds()), new, function(new)


@pytest.mark.parametrize("name", LEARNERS)
def test_every_learner_finds_a_slope_and_nothing_in_noise(name):
    task, new, truth = task_of(lambda X: X[:, 1], 400, noise=0.3)
    fit = LEARNERS[name](task)
    assert np.std(fit.predictor.predict(new)[:, 0] - truth) < 0.2
    assert np.std(fit.held_out - task.y) > 0.95 * np.std(task.y[:, 0] - task.features.values[:, 1])
    noise = task_of(lambda X: 0 * X[:, 0], 400, noise=1)[0]
    assert noise.error(LEARNERS[name](noise)) > 0.97 * noise.y.var()


@pytest.mark.parametrize(
    ("function", "winners", "error"),
    [
        (lambda X: np.sin(X.sum(axis=1) * 1.5), ["kernel"], 0.05),
        (lambda X: 2.0 * (X[:, 0] > 0.3) * (X[:, 1] > -0.5), ["forest", "boosting"], 0.03),
        (lambda X: 0 * X[:, 0], ["constant"], 0.01),
    ],
    ids=["smooth", "steps", "noise"],
)
def test_the_weight_goes_to_the_members_that_suit_the_function(function, winners, error):
    task, new, truth = task_of(function, 400)
    ensemble = blend_members(task, fit_members(task, LEARNERS))
    assert sum(ensemble.shares[name] for name in winners) > 0.6
    assert np.median(np.abs(ensemble.predictor.predict(new)[:, 0] - truth)) < error


def test_a_correction_carries_what_it_corrects():
    task, new, truth = task_of(lambda X: 5 * X[:, 0] + (X[:, 1] * X[:, 2] > 0), 1500)
    fits = fit_members(task, {"ridge": Ridge()}, {"forest": correcting(["ridge"], Forest())})
    ensemble = blend_members(task, fits)
    assert_allclose([ensemble.shares["ridge"], ensemble.shares["forest"]], 1, atol=0.03)
    assert np.std(ensemble.predictor.predict(new)[:, 0] - truth) < 0.2


def test_new_rows_show_the_same_disagreement_as_held_out_ones():
    task, new, _ = task_of(lambda X: X[:, 0] * X[:, 1], 8000, noise=0.5)
    fit = fit_disagreement(task, Ridge()(task), with_effort(0.4, Forest())(task))
    assert_allclose(fit.predictor.predict(new).mean(axis=0), fit.held_out.mean(axis=0), atol=0.03)


def parity(task):
    """A learner of what no other can see: the sign of the product of the first eight columns."""
    columns = task.features.views["dense"][:8]
    signs = chain(Select(columns), affine(np.full(len(columns), 1e9)), Clip(-1.0, 1.0))
    product = chain(signs, Product(tuple(Select(np.array([j])) for j in range(len(columns)))))
    fit = Ridge()(replace(task, features=Features.of(product.predict(task.features.values))))
    return Fit(chain(product, fit.predictor), fit.held_out)


@pytest.mark.parametrize("make", [BagRegressor, BagClassifier, MeanVarianceRegressor, PropertyRegressor])
def test_one_line_makes_a_learner_serve_bags_means_and_properties(make, monkeypatch, tmp_path):
    monkeypatch.setitem(LEARNERS, "parity", parity)
    rng = np.random.default_rng(0)
    X = rng.choice([-1, 1], (700, 8)) * rng.uniform(1, 2, (700, 8))
    truth = 1 + 4 * (X.prod(axis=1) > 0)
    y = {
        BagClassifier: truth,
        PropertyRegressor: bagwise.Repeats(rng.normal(0, truth[:, None] ** 0.5, (700, 20))),
    }
    y, X = y.get(make, rng.normal(truth, 0.3)), X[:, None] if make in (BagRegressor, BagClassifier) else X

    bagwise.save(make().fit(X[:300], y[:300]), tmp_path / "model")

    assert np.std(bagwise.load(tmp_path / "model").predict(X[300:]) - truth[300:]) < 0.3
