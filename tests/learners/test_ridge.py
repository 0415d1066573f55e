import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneGroupOut, TimeSeriesSplit

from bagwise.data.validation import Validation
from bagwise.learners.crossfit import HoldOut
from bagwise.learners.linear.ridge import fit_ridge

GROUPS = np.random.default_rng(1).integers(0, 9, 24)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("n_columns", "is_gram"), [(4, False), (40, False), (40, True)])
@pytest.mark.parametrize(("groups", "cv"), [(None, None), (GROUPS, None), (None, TimeSeriesSplit(3))])
def test_shortcuts_match_refitting_scikit_learns_ridge(intercept, n_columns, is_gram, groups, cv):
    rng = np.random.default_rng(0)
    X, y, weights = rng.normal(1, 1, (24, n_columns)), rng.normal(3, 1, (24, 2)), rng.uniform(0.2, 3, 24)
    peer, expected = Ridge(0.3, fit_intercept=intercept), np.full(y.shape, np.nan)
    labels = np.arange(24) if groups is None else groups
    for train, test in cv.split(X) if cv else LeaveOneGroupOut().split(X, groups=labels):
        expected[test] = peer.fit(X[train], y[train], weights[train]).predict(X[test])
    design, hold_out = X @ X.T if is_gram else X, HoldOut.of(Validation.plan(24, cv, groups=groups))

    fit = fit_ridge(design, y, weights, hold_out, alpha=0.3, is_gram=is_gram, intercept=intercept)

    assert_allclose(fit.held_out, expected, atol=1e-8)
    assert_allclose(fit.predictor.predict(design), peer.fit(X, y, weights).predict(X), atol=1e-8)


def test_the_chosen_alpha_is_as_good_as_any():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 30))
    problem = (X, X @ rng.normal(size=(30, 1)) + rng.normal(0, 4, (60, 1)), np.ones(60), HoldOut())
    best = min(fit_ridge(*problem, alpha=alpha).error for alpha in np.logspace(-4, 4, 60))
    assert fit_ridge(*problem).error < 1.01 * best


@pytest.mark.parametrize("n_columns", [14, 200])
@pytest.mark.parametrize("shift", [0, 1e9])
def test_a_nearly_exact_fit_does_not_leak_labels_into_held_out_predictions(n_columns, shift):
    rng, groups = np.random.default_rng(0), np.arange(60) // 4
    design, y = rng.normal(size=(15, n_columns))[groups], rng.normal(size=(15, 1))[groups]
    folds = [(np.flatnonzero(groups != g), np.flatnonzero(groups == g)) for g in range(15)]
    shortcut, refitted = (
        fit_ridge(design, y + shift, np.ones(60), hold_out, alpha=1e-5).held_out - shift
        for hold_out in (HoldOut(groups), HoldOut(groups, folds))
    )
    assert_allclose(shortcut, refitted, atol=1e-3)


def test_held_out_predictions_of_a_chosen_alpha_are_not_flattered():
    rng, gains = np.random.default_rng(0), []
    for _ in range(200):
        y = rng.normal(size=(30, 1))
        fit = fit_ridge(rng.normal(size=(30, 25)), y, np.ones(30), HoldOut())
        constant = ((y - y.mean()) * 30 / 29).var()
        gains.append([1 - np.mean((fit.held_out - y) ** 2) / constant, 1 - fit.error * y.var() / constant])
    honest, flattered = np.mean(gains, axis=0)
    assert honest < 0.015
    assert honest < flattered - 0.01


@pytest.mark.parametrize("hold_out", [HoldOut(), HoldOut(GROUPS), HoldOut(folds=Validation(24).folds())])
def test_a_recentred_constant_says_nothing_of_its_own_label(hold_out):
    y, weights = np.random.default_rng(0).random((2, 24))
    held_out = fit_ridge(np.zeros((24, 1)), y[:, None], weights, hold_out, alpha=1.0).held_out
    assert_allclose(hold_out.recentred(held_out, y[:, None], weights), np.average(y, weights=weights))
