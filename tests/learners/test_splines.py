import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import RegularGridInterpolator
from scipy.special import expit

from bagwise.data.splits import make_folds
from bagwise.learners.splines import fitting as splines
from bagwise.learners.splines.fitting import fit_splines
from bagwise.predictors.splines import Spline, Term


def rms(values):
    return np.sqrt(np.mean(values**2))


def test_a_spline_interpolates_its_knots_and_is_level_beyond():
    rng = np.random.default_rng(0)
    a, b, c = (np.sort(rng.random(n)) for n in (7, 2, 5))
    curve, surface, X = rng.normal(size=7), rng.normal(size=(2, 5)), rng.uniform(-1, 2, (600, 3))
    spline = Spline((Term((1,), (a,)), Term((0, 2), (b, c))), (curve, surface.ravel()), 3.0)
    inside = X[:, [0, 2]].clip([b[0], c[0]], [b[-1], c[-1]])

    literal = 3 + np.interp(X[:, 1], a, curve) + RegularGridInterpolator((b, c), surface)(inside)

    assert_allclose(spline.predict(X)[:, 0], literal)


@pytest.mark.parametrize("link", ["identity", "log", "logit"])
def test_curves_and_an_interaction_are_found_and_idle_columns_dropped(link):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (6000, 8))
    truth = np.sin(3 * X[:, 0]) + 1.5 * X[:, 1] * X[:, 2]
    draws = {
        "identity": truth + rng.normal(size=6000),
        "log": np.exp(truth) * rng.exponential(size=6000),
        "logit": 1.0 * (rng.random(6000) < expit(truth)),
    }
    fit = fit_splines(X, draws[link], None, make_folds(6000), link=link)

    assert rms(fit.held_out[:, 0] - truth) < (0.15 if link == "logit" else 0.07)
    assert {column for term in fit.predictor.terms for column in term.columns} == {0, 1, 2}


def test_a_fast_curve_gets_more_knots():
    rng = np.random.default_rng(0)
    X = rng.random((6000, 3))
    truth = 5 * np.sin(100 * X[:, 1])

    assert rms(fit_splines(X, truth + rng.normal(size=6000), None, []).held_out[:, 0] - truth) < 0.25


def test_held_out_scores_do_not_flatter():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 60))
    y = X @ rng.normal(size=60) + rng.normal(size=300)
    fit = fit_splines(X, y, None, make_folds(300))

    assert rms(y - fit.predictor.predict(X)[:, 0]) < 1 < rms(y - fit.held_out[:, 0]) < 1.3


def test_many_small_effects_add_up():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 30))
    truth = X @ rng.choice([-0.035, 0.035], 30)

    assert rms(fit_splines(X, truth + rng.normal(size=2000), None, []).held_out[:, 0] - truth) < 0.75 * rms(
        truth
    )


def test_a_sampled_hessian_gives_the_same_fit_even_for_a_rare_category(monkeypatch):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.random(40_000), np.arange(40_000) < 5])
    y = np.sin(5 * X[:, 0]) + 20 * X[:, 1] + rng.normal(size=40_000)
    sampled = fit_splines(X, y, None, []).held_out
    monkeypatch.setattr(splines, "_SAMPLED_ROWS", 10**9)

    assert_allclose(sampled, fit_splines(X, y, None, []).held_out, atol=0.03)


@pytest.mark.parametrize("n_real", [2, 300])
def test_hundreds_of_lines_are_fitted_only_if_they_show_promise(n_real):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 300))
    truth = X[:, :n_real].sum(axis=1) / n_real**0.5
    y = truth[:1000] + rng.normal(0, 0.5, 1000)
    assert (len(splines.Basis(X[:1000], y - y.mean()).terms) == 300) == (n_real == 300)
    fit = fit_splines(X[:1000], y, None, [])
    assert np.mean((fit.predictor.predict(X[1000:])[:, 0] - truth[1000:]) ** 2) < 0.2
