"""Multinomial logistic regression on the shares of classes."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from bagwise.data.arrays import Floats
from bagwise.data.splits import Folds
from bagwise.learners.crossfit import CrossFit, pool_held_out
from bagwise.learners.task import Fit, Task, fit_on
from bagwise.predictors.algebra import Linear
from bagwise.runtime.threads import thread_map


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
        return float((penalty / 2 - (counts * logs).sum()) / mass), slope.ravel() / mass

    options = {"maxiter": 60, "ftol": 1e-5}
    return minimize(objective, start.ravel(), jac=True, method="L-BFGS-B", options=options).x.reshape(
        start.shape
    )


def _fit_softmax(X: Floats, counts: Floats, folds: Folds, n_jobs: int | None) -> CrossFit[Linear]:
    """Multinomial regression; the penalty falls until the last fold's held-out loss stops doing so."""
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


def softmax_regression(task: Task) -> Fit:
    """The labels are each item's shares of the classes; its weight is the number of labels behind them."""
    X = task.features["dense"]
    center = X.mean(axis=0)
    fit = _fit_softmax(X - center, task.y * task.weights[:, None], task.folds, task.n_jobs)
    linear = Linear(fit.predictor.coefficients, fit.predictor.intercept - center @ fit.predictor.coefficients)
    return fit_on(task.features.views["dense"], CrossFit(linear, fit.held_out), "softmax")
