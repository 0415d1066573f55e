"""Random effects for the levels of large categories, by Bühlmann's credibility.

A level of weight n keeps n / (n + k) of its mean residual, and k is chosen on held-out rows. Time and memory
are linear in the rows and the levels.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bagwise.data.arrays import Floats, Ints
from bagwise.learners.crossfit import CrossFit, FoldList, pool_held_out
from bagwise.learners.splines.links import Link
from bagwise.predictors.splines import Spline, Term

_PRIOR_WEIGHTS = np.geomspace(1e-3, 1e3, 25)
# A category's effects are kept if they lower the held-out loss by this many standard errors.
_CLEAR = 1.5


@dataclass(frozen=True)
class LevelFit(CrossFit[Spline]):
    """A row that no fold tests has its fitted effects in `held_out`.

    `excess` is the posterior variance of each row's held-out effects, as a share of that of its noise.
    `variances` gives it for a new row of unit weight. An unseen level gets the rows' average there.
    """

    excess: Floats
    variances: Spline


@dataclass(frozen=True)
class _Category:
    """Codes from 0, and each row's weight, and its score and pull without this category's effects."""

    codes: Ints
    weights: Floats
    scores: Floats
    pulls: Floats
    link: Link

    def totals(self, rows: Ints | slice) -> Floats:
        codes, weights, size = self.codes[rows], self.weights[rows], int(self.codes.max()) + 1
        return np.array(
            [np.bincount(codes, weights * v, size) for v in (1, self.scores[rows], self.pulls[rows])]
        )

    def effects(self, totals: Floats, prior: float) -> Floats:
        mass, scores, pulls = totals
        return self.link.shift(scores / np.maximum(mass, 1e-300), pulls / (mass + prior))


class _Effects(NamedTuple):
    of_levels: Floats
    held_out: Floats
    excess: Floats
    variances: Floats


def _best_effects(category: _Category, y: Floats, folds: FoldList) -> _Effects | None:
    """None unless they clearly lower the held-out loss."""
    totals, loss = [category.totals(train) for train, _ in folds], category.link.loss
    without, weights = loss(y, category.scores), category.weights

    def held_out(prior: float) -> Floats:
        pairs = zip(totals, folds, strict=True)
        tested = [category.effects(seen, prior)[category.codes[test], None] for seen, (_, test) in pairs]
        return pool_held_out(len(y), folds, tested)[:, 0]

    def gains(prior: float) -> Floats:
        return weights * (without - loss(y, category.scores + np.nan_to_num(held_out(prior))))

    prior = max(_PRIOR_WEIGHTS, key=lambda prior: gains(prior).sum())
    if not (saved := gains(prior)).sum() > _CLEAR * saved.std() * np.sqrt(len(y)):
        return None
    effects, offsets = category.effects(category.totals(slice(None)), prior), held_out(prior)
    untested = np.isnan(offsets)
    offsets[untested] = effects[category.codes[untested]]
    masses = [seen[0][category.codes[test], None] for seen, (_, test) in zip(totals, folds, strict=True)]
    excess = np.nan_to_num(weights / (pool_held_out(len(y), folds, masses)[:, 0] + prior))
    mass = category.totals(slice(None))[0]
    variances = 1 / (mass + prior)
    return _Effects(effects, offsets, excess, np.where(mass > 0, variances, variances[category.codes].mean()))


def fit_levels(
    X: Floats, factors: Ints, y: Floats, scores: Floats, weights: Floats, link: Link, folds: FoldList
) -> LevelFit | None:
    """What to add to the raw `scores`, for the columns `factors` of X, which hold codes (-1 for none)."""
    found: dict[int, _Effects] = {}
    # Two categories may share an effect, which a second sweep hands to the right one.
    for column in factors.tolist() * min(len(factors), 2):
        found.pop(column, None)
        others = scores + sum(each.held_out for each in found.values())
        category = _Category(X[:, column].astype(np.int64) + 1, weights, others, link.pull(y, others), link)
        if X[:, column].max() >= 0 and (best := _best_effects(category, y, folds)) is not None:
            found[column] = best
    if not found:
        return None
    terms = tuple(Term((column,), (np.arange(-1.0, len(found[column].of_levels) - 1),)) for column in found)
    effects, offsets, excesses, variances = zip(*found.values(), strict=True)
    held_out, excess = np.sum(offsets, axis=0)[:, None], np.sum(excesses, axis=0)
    return LevelFit(Spline(terms, effects, 0.0), held_out, excess, Spline(terms, variances, 0.0))
