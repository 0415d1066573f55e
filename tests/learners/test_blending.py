import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import norm
from sklearn.model_selection import KFold

from bagwise.data.splits import make_folds
from bagwise.learners.blending import blend_weights, fit_blend, fit_credibility


@pytest.mark.parametrize(("loss", "power"), [("squared", 2), ("absolute", 1)])
def test_weights_match_a_general_optimiser(loss, power):
    rng = np.random.default_rng(0)
    y, weights = rng.normal(size=400), rng.uniform(0.2, 2, 400)
    held_out = y[:, None] + rng.standard_t(2, size=(400, 4)) * [1, 1.5, 2, 9] + rng.normal(size=(400, 1))

    def risk(shares):
        return np.average(np.abs(held_out @ shares - y) ** power, weights=weights)

    simplex = {"bounds": [(0, 1)] * 4, "constraints": {"type": "eq", "fun": lambda v: v.sum() - 1}}
    padded = np.vstack([held_out, np.full(4, np.nan)]), np.r_[y, 0], np.r_[weights, 1]
    shares = blend_weights(*padded, loss=loss, shrinkage=0)

    assert shares.min() >= 0
    assert shares.sum() == pytest.approx(1)
    assert risk(shares) == pytest.approx(minimize(risk, np.full(4, 0.25), **simplex).fun, rel=1e-3)


def test_copies_share_their_weight_and_a_perfect_member_takes_all():
    y, noise = np.random.default_rng(0).normal(size=(2, 50))
    assert blend_weights(np.c_[y + noise, y + noise], y) == pytest.approx([0.5, 0.5])
    assert blend_weights(np.c_[y + noise, y], y) == pytest.approx([0, 1], abs=1e-6)


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_a_folds_blend_is_the_one_fitted_without_it(loss):
    rng, ones, folds = np.random.default_rng(0), np.ones(60), make_folds(60)
    y = rng.normal(size=(60, 1))
    votes = 0.5 * y[..., None] + rng.normal(size=(60, 1, 6))
    train, test = folds[2]
    blend = fit_blend(votes[train], y[train], ones[train], make_folds(48), loss=loss).predictor

    held_out = fit_blend(votes, y, ones, folds, loss=loss).held_out

    assert_allclose(held_out[test], blend.offset + blend.slope * (votes[test] @ blend.shares))


def test_credibility_is_the_posterior_from_normal_likelihoods():
    rng = np.random.default_rng(0)
    guess, constant = rng.normal(0, 0.4, (50, 1)), np.zeros((50, 1))
    y = guess + rng.normal(size=(50, 1))
    ours, theirs = (norm.logpdf(y, p, np.sqrt(np.mean((y - p) ** 2))).sum() for p in (guess, constant))
    belief = fit_credibility(guess, constant, y, np.ones(50), make_folds(50)).predictor
    assert belief == pytest.approx(expit((ours - theirs) / 2 - 1.5))

    units = np.arange(50).repeat(4)
    copied = (guess[units], constant[units], y[units], np.ones(200), make_folds(200, groups=units), units)
    assert fit_credibility(*copied).predictor == pytest.approx(belief)


def test_one_folds_confident_errors_do_not_undo_the_others_evidence():
    y, folds = np.eye(2)[np.arange(60) % 2], list(KFold(5).split(np.arange(60)))
    held_out = y.clip(1e-6, 1 - 1e-6)
    held_out[:6] = 1 - held_out[:6]

    belief = fit_credibility(held_out, np.full((60, 2), 0.5), y, np.ones(60), folds, loss="log").predictor

    assert 0.85 < belief < 0.95
