"""A kernel classifier of points, trained on those that a deep set ranks highest, as in MI-SVM.

A network can learn the very points that it was shown, where a wide kernel extends to more of their kind. No
validation shows the difference if the same points stand in many bags, so a tie goes to the kernel.
"""

from itertools import pairwise

import numpy as np
from scipy.stats import rankdata

from bagwise.data.arrays import Floats, Ints
from bagwise.distribution.learned.examples import Examples, SetFunction, View
from bagwise.distribution.learned.pools import Maximum
from bagwise.predictors.algebra import Apply, Linear, affine, chain
from bagwise.predictors.base import Predictor, predict_in_blocks

_MOST_BAGS, _PENALTY = 400, 0.1
# Areas under the ROC curve that are this close count as tied.
_TIE = 0.005


def _ranked(examples: Examples, function: SetFunction) -> Ints:
    """Each bag's first, second and middle point by each column of scores: shape (n_bags, 3, n_columns)."""
    scores = np.asarray(predict_in_blocks(function.predictor, examples.sets.points))
    return np.array(
        [
            start + np.argsort(-scores[start:stop], axis=0, kind="stable")[[0, min(1, n - 1), n // 2]]
            for start, stop in pairwise(examples.sets.offsets)
            for n in [stop - start]
        ]
    )


def _gaussians(centers: Floats, variance: float) -> Predictor:
    """The kernel with each centre. It is so wide that one product in single precision gives the distances."""
    slopes = np.vstack([centers.T, np.full((1, len(centers)), -0.5, np.float32)]) / variance
    return chain(Apply("lift"), Linear(slopes, (centers**2).sum(axis=1) / (-2 * variance)), Apply("exp"))


def _area(examples: Examples, function: SetFunction) -> float:
    """Under the ROC curve of the held-out scores, averaged over the classes."""
    scores = examples.held_out(function.scores(examples.sets))
    known = ~np.isnan(scores[:, 0])
    ranks, y = rankdata(scores[known], axis=0), examples.y[known]
    n_in, n_out = y.sum(axis=0), (1 - y).sum(axis=0)
    return float(np.mean(((ranks * y).sum(axis=0) - n_in * (n_in + 1) / 2) / (n_in * n_out).clip(min=1)))


def on_witnesses(examples: Examples, view: View, signs: Floats, function: SetFunction) -> SetFunction:
    """In place of a `function` that is a maximum with these `signs`, unless that does clearly better."""
    some = examples.at_most(_MOST_BAGS)
    ranked, n_outputs = _ranked(some, function), some.y.shape[1]
    marked = np.tile(some.y - 0.5, len(some.trains)) * signs > 0
    # Of a bag that has the mark only the top point surely bears it, and in any other bag none does.
    used = some.trains.T.repeat(n_outputs, axis=1)[:, None] & (
        ~marked[:, None] | (np.arange(3) == 0)[:, None]
    )
    rows = np.unique(ranked[used])
    centers = np.asarray(view.predictor.predict(some.sets.points[rows]))
    variance = float(view.values[:: 1 + len(view.values) // 5000].var(axis=0).sum())
    basis = _gaussians(centers.astype(np.float32), variance or 1.0)
    gram, coefficients = basis.predict(centers).astype(float), np.zeros((len(rows), len(signs)), np.float32)
    for k in range(len(signs)):
        at, first = np.unique(np.searchsorted(rows, ranked[..., k][used[..., k]]), return_index=True)
        bags = np.nonzero(used[..., k])[0][first]
        penalties = np.diag(_PENALTY * some.weights.mean() / some.weights[bags])
        coefficients[at, k] = np.linalg.solve(gram[np.ix_(at, at)] + penalties, marked[bags, k])
    scores = chain(view.predictor, basis, Linear(coefficients, 0 * signs))
    hard = Maximum().function(np.full((1, len(signs)), -np.inf), scores)
    found = SetFunction(hard.predictor, chain(hard.link, affine(signs, (1 - signs) / 2)), True)
    return found if _area(examples, found) >= _area(examples, function) - _TIE else function
