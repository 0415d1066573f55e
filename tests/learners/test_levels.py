import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from bagwise.data.splits import make_folds
from bagwise.learners.splines.basis import FACTOR
from bagwise.learners.splines.fitting import fit_level_effects, fit_splines

SOURCES = np.array([0, FACTOR])


def table(rng, n_levels, n_rows):
    level = rng.integers(n_levels, size=n_rows)
    return np.column_stack([rng.random(n_rows), level]), level


def test_effects_are_the_posterior_means_of_a_normal_random_effect():
    rng = np.random.default_rng(0)
    X, level = table(rng, 3000, 12_000)
    residuals = rng.normal(rng.normal(0, 0.7, 3000)[level])

    fit = fit_level_effects(X, 10 * X[:, 0] + residuals, np.ones(len(X)), make_folds(len(X)), SOURCES)

    posterior = np.bincount(level, residuals) / (np.bincount(level) + 1 / 0.49)
    assert np.std(fit.predictor.predict(X)[:, 0] - posterior[level]) < 0.07


def test_idle_levels_get_no_effects():
    found = []
    for rng in map(np.random.default_rng, range(20)):
        X = table(rng, 100, 500)[0]
        found.append(fit_level_effects(X, rng.normal(X[:, 0]), np.ones(500), make_folds(500), SOURCES))
    assert sum(fit is not None for fit in found) <= 1


@pytest.mark.parametrize("link", ["log", "logit"])
def test_well_known_levels_get_their_own_means_through_a_link(link):
    rng = np.random.default_rng(0)
    X, level = table(rng, 20, 20_000)
    means = {"log": np.exp, "logit": expit}[link](rng.normal(size=20))[level]
    y = rng.exponential(means) if link == "log" else 1.0 * (rng.random(len(X)) < means)

    spline = fit_splines(X, y, None, [], link=link, sources=SOURCES).predictor

    own = np.bincount(level, y) / np.bincount(level)
    assert_allclose({"log": np.exp, "logit": expit}[link](spline.predict(X)[:, 0]), own[level], rtol=0.1)
