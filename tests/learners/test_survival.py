"""Survival analysis, against SciPy and against literal definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

from bagwise.learners import survival

pytestmark = pytest.mark.parametrize("seed", range(3))


def study(seed, n=60):
    """With ties in time."""
    rng = np.random.default_rng(seed)
    X, ends = rng.normal(size=(n, 2)), rng.exponential(2, n)
    times = rng.exponential(np.exp(-X[:, 0]))
    return X, np.c_[np.minimum(times, ends).round(1), times < ends], rng.uniform(0.5, 2, n)


def test_kaplan_meier_is_scipys(seed):
    _, y, _ = study(seed)
    expected = stats.ecdf(stats.CensoredData.right_censored(y[:, 0], y[:, 1] == 0)).sf
    assert_allclose(survival.kaplan_meier(y, np.ones(60), at := np.linspace(0, 3, 40)), expected.evaluate(at))


def test_cox_maximises_the_literal_partial_likelihood(seed):
    X, y, w = study(seed)

    def loss(beta):
        risks = X @ beta
        terms = (
            w[i] * (np.log((w * np.exp(risks))[y[:, 0] >= y[i, 0]].sum()) - risks[i])
            for i in np.flatnonzero(y[:, 1])
        )
        return sum(terms) + beta @ beta

    assert_allclose(survival.fit_cox(X, y, w, 2.0), optimize.minimize(loss, [0, 0]).x, atol=2e-3)


def test_concordance_counts_the_pairs(seed):
    X, y, _ = study(seed)
    risks = X[:, 0].round()
    pairs = [(i, j) for i, j in np.ndindex(60, 60) if y[i, 1] and (y[j, 0], -y[j, 1]) > (y[i, 0], -1)]
    right, comparable = survival.concordant_pairs(risks, y, np.ones(60)).sum(axis=1)
    assert right / comparable == pytest.approx(
        np.mean([(1 + np.sign(risks[i] - risks[j])) / 2 for i, j in pairs])
    )


def test_censoring_changes_neither_the_brier_score_nor_the_mean_normal_score(seed):
    rng, at = np.random.default_rng(seed), np.array([0.3, 1.0])
    times, ends = rng.exponential([[1], [3]], (2, 20_000))
    y = np.c_[np.minimum(times, ends), times < ends]
    found = survival.brier_scores(np.exp(-at), at, y, y).mean()
    assert found == pytest.approx(np.mean(np.exp(-at) * (1 - np.exp(-at))), abs=0.004)
    scores = survival.normal_scores(y, np.ones(len(y)))
    assert abs(scores.mean()) < 1e-6
    assert np.abs(scores - stats.norm.isf(1 - np.exp(-times)))[y[:, 1] == 1].mean() < 0.02
