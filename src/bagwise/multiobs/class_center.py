"""Cross-fitted class probabilities, whose Σp² needs only recalibrating to be an agreement."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from bagwise.data.arrays import Floats
from bagwise.data.splits import Folds, restrict_folds
from bagwise.learners.blending import blend_weights
from bagwise.learners.boosting import fit_boosting
from bagwise.learners.crossfit import CrossFit, pool_held_out
from bagwise.learners.predictors import Linear
from bagwise.multiobs.label_sets import LabelSets
from bagwise.multiobs.models import BumpyLinear, Member, Mixture, bumps, mixed, stacked
from bagwise.multiobs.sites import Training
from bagwise.multiobs.trees import WIDE, tree_settings
from bagwise.runtime.threads import thread_map

_BUMPS = 60
_MAX_CLASSES = 64
_MAX_TREE_CLASSES = 12


def class_shares(sets: LabelSets) -> Floats:
    """Each site's shares of the commonest classes, most common first; the last column holds any others."""
    codes = sets.labels[:, 0].astype(np.int64)
    totals = np.bincount(codes, sets.counts)
    width = int(np.clip(np.count_nonzero(totals), 2, _MAX_CLASSES))
    columns = np.minimum(np.argsort(np.argsort(-totals, kind="stable"))[codes], width - 1)
    counts = np.bincount(sets.owners * width + columns, sets.counts, sets.n_sets * width)
    return counts.reshape(-1, width) / sets.sizes[:, None]


def _softmax_regression(X: Floats, counts: Floats, alpha: float, start: Floats) -> Floats:
    """Coefficients, the intercept last, that minimise the cross-entropy of `counts` plus alpha ‖β‖² / 2."""
    totals, mass = counts.sum(axis=1, keepdims=True), counts.sum()

    def objective(flat: Floats) -> tuple[float, Floats]:
        beta = flat.reshape(start.shape)
        logs = log_softmax(X @ beta[:-1].astype(X.dtype) + beta[-1], axis=1)
        errors = totals * np.exp(logs) - counts
        slope = np.vstack(
            [(errors.astype(X.dtype).T @ X).T + alpha * beta[:-1], errors.sum(axis=0) + 0.01 * beta[-1]]
        )
        penalty = alpha * (beta[:-1] ** 2).sum() + 0.01 * (beta[-1] ** 2).sum()
        return float(penalty / 2 - (counts * logs).sum()) / mass, slope.ravel() / mass

    options = {"maxiter": 60, "ftol": 1e-5}
    return minimize(objective, start.ravel(), jac=True, method="L-BFGS-B", options=options).x.reshape(
        start.shape
    )


def _fit_softmax(X: Floats, counts: Floats, folds: Folds, n_jobs: int | None) -> CrossFit[Linear]:
    """Multinomial regression; the penalty falls until the first fold's held-out loss stops doing so."""
    X, (train, test) = X.astype(np.float32), folds[-1]
    start, best, part = np.zeros((X.shape[1] + 1, counts.shape[1])), (np.inf, 1.0), X[train]
    beta = start
    for alpha in 30.0 * X.shape[1] * 0.3 ** np.arange(12):
        beta = _softmax_regression(part, counts[train], alpha, beta)
        loss = -(counts[test] * log_softmax(X[test] @ beta[:-1] + beta[-1], axis=1)).sum()
        if loss > best[0]:
            break
        best = (loss, alpha)
    betas = thread_map(
        lambda fold: _softmax_regression(X[fold[0]], counts[fold[0]], best[1], start), folds, n_jobs
    )
    scores = [X[test] @ beta[:-1] + beta[-1] for beta, (_, test) in zip(betas, folds, strict=True)]
    beta = np.mean(betas, axis=0)
    return CrossFit(Linear(beta[:-1], beta[-1]), pool_held_out(len(X), folds, scores))


def fit_bumpy_softmax(
    training: Training, X: Floats, counts: Floats, folds: Folds, emphasis: Floats | None = None
) -> CrossFit[BumpyLinear]:
    """Multinomial regression on the columns, times their `emphasis`, and on Nyström features of a few."""
    emphasis = np.ones(X.shape[1]) if emphasis is None else emphasis
    centers = np.unique(training.rng().choice(X, _BUMPS), axis=0)[: _BUMPS * (X.shape[1] <= WIDE)]
    width, design, to_bumps = 0.8 * float(X.var(axis=0).sum()) + 1e-12, X * emphasis, np.zeros((0, 0))
    if len(centers):
        spectrum, basis = np.linalg.eigh(bumps(centers, centers, width))
        heights, to_bumps = bumps(X, centers, width), basis / np.sqrt(spectrum.clip(min=1e-4))
        to_bumps *= np.sqrt(width / ((heights @ to_bumps).var(axis=0).sum() + 1e-12))
        design = np.hstack([design, heights @ to_bumps])
    means = design.mean(axis=0)
    fit = _fit_softmax(design - means, counts, folds, training.n_jobs)
    plain, bent = np.split(fit.predictor.coefficients, [X.shape[1]])
    intercept = fit.predictor.intercept - means @ fit.predictor.coefficients
    linear = Linear(np.vstack([emphasis[:, None] * plain, to_bumps @ bent]), intercept)
    return CrossFit(BumpyLinear(linear, centers, width), fit.held_out)


def _boost_classes(training: Training, counts: Floats) -> CrossFit[Member]:
    sites, classes = np.nonzero(counts)
    folds = restrict_folds(training.site_folds, sites, len(counts))
    settings = tree_settings(
        training, len(sites), num_leaves=8, learning_rate=0.25, lambda_l2=3.0, max_bin=63
    )
    settings["stopping"] = replace(settings["stopping"], patience=10, tolerance=1e-3)
    plain, categorical = training.features.plain[sites], training.features.categorical
    fit = fit_boosting(
        plain,
        1.0 * classes,
        counts[sites, classes],
        folds,
        loss="multiclass",
        categorical=categorical,
        **settings,
    )
    return stacked(
        "softmax", CrossFit(fit.predictor, fit.held_out[np.searchsorted(sites, np.arange(len(counts)))])
    )


def class_center(training: Training, shares: Floats) -> CrossFit[Mixture]:
    """Class probabilities from a linear model and, for few classes and columns, trees."""
    weights, dense = training.sites.masses, training.features.dense
    counts = shares * (weights / training.sites.weights.mean())[:, None]
    fits = [stacked("softmax", fit_bumpy_softmax(training, dense, counts, training.site_folds))]
    if shares.shape[1] <= _MAX_TREE_CLASSES and dense.shape[1] <= WIDE and shares[:, -1].any():
        fits.append(_boost_classes(training, counts))
    return mixed(fits, blend_weights(np.stack([fit.held_out for fit in fits], axis=-1), shares, weights))
