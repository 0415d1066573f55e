"""Fitting a `Shape` to labels and their held-out predictions."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logit
from scipy.stats import rankdata

from bagwise.data.arrays import Bools, Floats, Ints
from bagwise.data.splits import restrict_folds
from bagwise.data.validation import design_effect
from bagwise.learners.blending import blend_weights
from bagwise.learners.crossfit import CrossFit, FoldList, fit_constant
from bagwise.learners.trees.forest import fit_forest
from bagwise.predictors.algebra import Linear, Select, Sum, chain, constant
from bagwise.predictors.base import Predictor
from bagwise.predictors.trees import TreeEnsemble
from bagwise.uncertainty.amounts import fit_amounts
from bagwise.uncertainty.calibration import calibrate
from bagwise.uncertainty.curves import interpolate
from bagwise.uncertainty.shape import AMOUNTS, LABELS, LEVELS, SCALED, Conditional, Members, Outlook, Shape
from bagwise.uncertainty.support import Support

# So many labels settle a shape.
MOST_LABELS = 20_000
# Fewer labels than this show nothing of a shape.
_FEWEST = 30
# The levels at which forests learn the distributions of the labels, and of their levels.
_LABEL_CUTS: Floats = np.r_[0.02, np.arange(1, 18) / 18, 0.98]
_LEVEL_CUTS = np.array([0.03, 0.1, 0.2, 0.32, 0.44, 0.56, 0.68, 0.8, 0.9, 0.97])
# The leaves of those forests hold these multiples of √n labels.
_LABEL_LEAVES, _LEVEL_LEAVES, _TREES = (0.15, 1), (0.5, 2), 25
# A column that is named several times is offered as many cuts at a node.
_SUMMARY = np.array([0, 0, 0, 1, 1, 2])


@dataclass(frozen=True)
class Held:
    """Labels `y` with the `outlook` of each by models that never saw it. The `folds` keep `units` whole."""

    outlook: Outlook
    y: Floats
    weights: Floats
    units: Ints | None
    folds: FoldList
    seed: int
    n_jobs: int | None

    def take(self, items: Ints) -> Held:
        return replace(
            self,
            outlook=self.outlook.take(items),
            y=self.y[items],
            weights=self.weights[items],
            units=None if self.units is None else self.units[items],
            folds=restrict_folds(list(self.folds), items, len(self.y)),
        )


def _weigh(votes: Floats, truth: Floats, held: Held, weights: Floats | float = 1.0) -> Floats:
    """Shares for the votes (n_labels, n_values, n_members): all on the first, unless others clearly add."""
    weights, first = held.weights * weights, np.eye(votes.shape[2])[0]
    shares = blend_weights(votes, truth, weights)
    shares[shares < 0.03] = 0
    shares /= shares.sum()
    gains = np.nan_to_num((votes[..., 0] - truth) ** 2 - (votes @ shares - truth) ** 2).sum(axis=1)
    pulls = weights * (gains - np.average(gains, weights=weights))
    error = np.sqrt(pulls @ pulls * design_effect(gains, weights, held.units))
    return shares if weights @ gains > error else first


def _forest_on_ranks(X: Floats, truth: Floats, held: Held, min_leaf: int) -> CrossFit[TreeEnsemble]:
    """A random cut of a skewed column would rarely leave two large leaves; one of its ranks does."""
    # Values that differ by rounding alone could give a label away.
    ranks = rankdata(np.round((X - X[0]) / (np.ptp(X, axis=0) + 1e-6 * np.abs(X[0]) + 1e-300), 6), axis=0)
    fit = fit_forest(
        ranks,
        truth,
        held.weights,
        held.folds,
        n_trees=_TREES,
        max_features=min(0.75, 2.5 / X.shape[1] ** 0.5),
        min_leaf=min_leaf,
        random_state=held.seed,
        n_jobs=held.n_jobs,
    )
    trees = fit.predictor
    for j in np.unique(trees.features):
        (knots, first), nodes = np.unique(ranks[:, j], return_index=True), trees.features == j
        trees.thresholds[nodes] = np.interp(trees.thresholds[nodes], knots, X[first, j])
    return fit


def _fit_chances(held: Held, events: Bools, leaves: tuple[float, ...]) -> CrossFit[Predictor]:
    """The chance of each event: its overall one, blended with forests of the summary and of all features."""
    truth, rows, n = events.astype(float), held.outlook.rows, len(events)
    overall = np.average(truth, axis=0, weights=held.weights)
    if n < _FEWEST or not held.folds or not events.size:
        return CrossFit(constant(overall), (n * overall - truth) / max(n - 1, 1))  # Each label is left out.
    votes, parts = [fit_constant(truth, held.weights, held.folds).held_out], []
    for columns, leaf in [
        (_SUMMARY, 1),
        *((np.arange(rows.shape[1]), leaf) for leaf in leaves if rows.shape[1] > 3),
    ]:
        fit = _forest_on_ranks(rows[:, columns], truth, held, max(2, int(leaf * n**0.5)))
        votes.append(fit.held_out)
        parts.append(chain(Select(columns), fit.predictor))
    stacked = np.dstack(votes)
    stacked = np.where(np.isnan(stacked), overall[:, None], stacked)
    units = np.sqrt(overall * (1 - overall) + 0.01)  # The tails count as much as the middle.
    shares = _weigh(stacked / units[:, None], truth / units, held)
    # No event is ruled out because a leaf lacked it.
    shares += (np.eye(len(shares))[0] - shares) * 5 / n
    used = np.flatnonzero(shares[1:])
    weights = np.tile(shares[1:][used], (len(overall), 1))
    return CrossFit(Sum(tuple(parts[k] for k in used), weights, shares[0] * overall), stacked @ shares)


def _fit_labels(held: Held, support: Support) -> CrossFit[Conditional]:
    y, weights, on_mass = held.y, held.weights / held.weights.sum(), support.is_mass(held.y)
    edges = np.r_[support.below(support.masses), support.above(support.masses)]
    cuts, knots = edges, np.unique(edges)
    levels: Floats = np.zeros(len(knots))
    if not on_mass.all():
        rest = y[~on_mass]
        center, unit = np.median(rest), np.ptp(rest) or 1.0
        law = calibrate(
            (rest - center) / unit, weights[~on_mass], None if held.units is None else held.units[~on_mass]
        )
        ends = support.nearest(center + unit * law.quantiles(LEVELS[::2])).clip(support.low, support.high)
        cuts = np.r_[edges, support.above(np.quantile(rest, _LABEL_CUTS, method="lower"))]
        knots = np.unique(np.r_[support.below(ends[:1]), support.above(ends), cuts])
        levels = 1 - law.exceedance((knots - center) / unit) if law.spread else 1.0 * (knots >= center)
        levels = weights[~on_mass].sum() * levels
    levels = levels + weights[on_mass] @ (y[on_mass, None] <= knots)
    cuts = np.unique(cuts[(y.min() <= cuts) & (cuts < y.max())])
    fit = _fit_chances(held, y[:, None] <= cuts, _LABEL_LEAVES)
    return CrossFit(Conditional(knots, levels, np.interp(cuts, knots, levels), fit.predictor), fit.held_out)


def _weights(members: list[int], shares: Floats) -> Floats:
    return np.bincount(members, shares, 3).astype(float)


def _weigh_masses(held: Held, members: Members, support: Support) -> Floats:
    """By the Brier score. The labels' own shares of the point masses are the safe choice."""
    order, n = sorted(members.chances, key=lambda k: k != LABELS), len(held.y)
    if not len(support.masses):
        return np.zeros(3)
    votes = np.dstack([members.chances[k][members.is_mass].reshape(n, -1) for k in order])
    truth = support.above(held.y)[:, None] == support.above(support.masses)
    return _weights(order, _weigh(votes, truth.astype(float), held))


def _weigh_rest(held: Held, members: Members) -> Floats:
    """By the CRPS, in which the items with the widest errors count a little less."""
    widths, order, std = np.diff(members.knots), list(members.chances), held.outlook.base.std()
    roots = np.sqrt((np.pad(widths, ((0, 0), (1, 0))) + np.pad(widths, ((0, 0), (0, 1)))) / std.mean())
    votes = np.dstack([members.rest(k) * roots for k in order])
    truth = roots * (members.knots >= held.y[:, None])
    return _weights(order, _weigh(votes, truth, held, 1 / (1 + std / std.mean())))


def _fit_levels(held: Held, members: Members, of_rest: Floats, support: Support) -> Conditional:
    """A label on a grid has a range of levels, and takes a random one.

    The forests learn bins of the levels, which show a shape better than the chances below cuts do.
    """
    ends = np.c_[support.below(held.y), support.above(held.y)]
    low, high = interpolate(ends, members.knots, members.pooled_rest(of_rest)).T
    pit = low + np.random.default_rng(held.seed).random(len(low)) * (high - low)
    law = calibrate(logit(pit.clip(LEVELS[0], LEVELS[-1])), held.weights, held.units)
    knots, levels = np.r_[0, LEVELS[1:-1], 1], np.r_[0, 1 - law.exceedance(logit(LEVELS[1:-1])), 1]
    n_cuts = len(_LEVEL_CUTS)
    bins = np.searchsorted(_LEVEL_CUTS, np.interp(pit, knots, levels))[:, None] == np.arange(n_cuts + 1)
    # The bins' overall shares must leave the levels as they are.
    shares = np.average(bins, axis=0, weights=held.weights)
    widths = np.diff(np.r_[0, _LEVEL_CUTS, 1])
    below = np.triu(np.ones((n_cuts + 1, n_cuts)))
    predictor = chain(
        _fit_chances(held, bins, _LEVEL_LEAVES).predictor, Linear(below, (widths - shares) @ below)
    )
    return Conditional(knots, levels, _LEVEL_CUTS, predictor)


def fit_shape(held: Held, support: Support) -> Shape:
    outlook, labels, amounts = held.outlook, _fit_labels(held, support), None
    exposed, counts = bool((outlook.exposure != 1).any()), support.step == 1
    if support.low == 0 and held.y.any() and (counts or exposed):
        amounts = fit_amounts(held.y, outlook.center, outlook.exposure, held.weights, counts)
    reach = np.array([outlook.summary.min(axis=0), outlook.summary.max(axis=0)])
    reach[0, 1] = -np.inf
    fallback = AMOUNTS if amounts is not None and exposed else SCALED
    shape = Shape(labels.predictor, amounts, np.ones(3), np.eye(3)[SCALED], None, reach, fallback)
    members = shape.members(outlook, support, labels.held_out)
    shape = replace(shape, of_masses=_weigh_masses(held, members, support))
    rest = np.flatnonzero(~support.is_mass(held.y))
    n_independent = len(rest) / design_effect(rankdata(held.y - outlook.center), held.weights, held.units)
    # Beside point masses, the scaled error alone is no guide to the rest.
    if len(rest) >= 3 if len(support.masses) else n_independent >= _FEWEST:
        held, members = held.take(rest), members.take(rest)
        shape = replace(shape, of_rest=_weigh_rest(held, members))
        if len(rest) >= _FEWEST:
            shape = replace(shape, pit=_fit_levels(held, members, shape.of_rest, support))
    return shape
