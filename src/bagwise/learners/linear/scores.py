"""A member that reads scores which were learned in each fold, and only puts them on the labels' scale."""

import numpy as np
from scipy.special import expit

from bagwise.data.arrays import Floats, Ints
from bagwise.learners.blending import turns
from bagwise.learners.crossfit import CrossFit, pool_held_out, standardize
from bagwise.learners.task import Fit, Learner, Task, fit_on
from bagwise.predictors.algebra import Apply, Linear, affine, chain

# The prior spread of the log odds for each standard deviation of a score.
_ODDS_SPREAD, _DOUBTS, _NEWTON_STEPS = 5.0, 4, 8


def rising_line(scores: Floats, y: Floats, weights: Floats, logistic: bool) -> Linear:
    """For each output, a rising line in its score: by least squares, or for the log odds."""
    standard, center, scale = standardize(scores, weights)
    slope, level = np.average(standard * y, axis=0, weights=weights), np.average(y, axis=0, weights=weights)
    if logistic:
        design, mass = np.dstack([standard, np.ones(y.shape)]), weights[:, None] / weights.mean()
        # As in Platt's method, a few imagined cases of doubt keep a perfect split from giving certainty.
        theta, y = np.zeros((y.shape[1], 2)), (y * len(y) + _DOUBTS * level) / (len(y) + _DOUBTS)
        for _ in range(_NEWTON_STEPS):
            p = expit((design * theta).sum(axis=2))
            pull = np.einsum("io,ioj->oj", mass * (y - p), design) - theta / _ODDS_SPREAD**2
            curvature = np.einsum("io,ioj,iok->ojk", mass * p * (1 - p), design, design)
            theta += np.linalg.solve(curvature + np.eye(2) / _ODDS_SPREAD**2, pull[..., None])[..., 0]
        slope, level = theta.T
    slope = slope.clip(min=0) / np.where(scale > 0, scale, 1)
    return affine(slope, level - slope * center)


def calibrated_scores(view: str) -> Learner:
    """The view has a score for each output from each of some models, which are averaged."""

    def learn(task: Task) -> Fit:
        features, n_outputs, logistic = task.features, task.y.shape[1], task.loss == "brier"
        tested = zip(task.folds, features.by_fold[view], strict=True)
        scores = pool_held_out(len(task), task.folds, [features.values[np.ix_(t, c)] for (_, t), c in tested])
        scored, taming = ~np.isnan(scores[:, 0]), chain()
        if logistic:  # A few bags with far scores would flatten the curve for the rest.
            low, middle, high = np.quantile(scores[scored], [0.25, 0.5, 0.75], axis=0)
            width = (high - low).clip(min=1e-6) / 2
            taming = chain(affine(1 / width, -middle / width), Apply("asinh"))
            scores = taming.predict(scores)

        def on(rows: Ints) -> Linear:
            return rising_line(scores[rows], task.y[rows], task.weights[rows], logistic)

        folds = turns(task.folds, scored)
        held_out = pool_held_out(len(task), folds, [on(train).predict(scores[test]) for train, test in folds])
        n_models = len(features.views[view]) // n_outputs
        mean = Linear(np.tile(np.eye(n_outputs), (n_models, 1)) / n_models, np.zeros(n_outputs))
        fit = CrossFit(chain(mean, taming, on(np.flatnonzero(scored))), held_out)
        return fit_on(features.views[view], fit, "logit" if logistic else "identity")

    return learn
