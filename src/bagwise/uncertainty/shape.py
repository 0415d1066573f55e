"""From a prediction and a scaled error to a distribution on the labels' support, whose shape follows x.

Three members each give a distribution: the scaled error's; a forest's, of the labels themselves; and a
textbook law of amounts. They are pooled under one set of weights for the point masses, and another for the
rest. The rest is then recalibrated, by the distribution of its held-out levels (the probability integral
transform).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from bagwise.data.arrays import Bools, Floats, Ints
from bagwise.predictors.base import Predictor, is_array, require
from bagwise.uncertainty.amounts import Amounts
from bagwise.uncertainty.curves import Curves, cumulative, interpolate
from bagwise.uncertainty.scaled import LocationScale
from bagwise.uncertainty.support import Support

# The levels at which a law has its knots: 3% apart in the middle, and out to a billionth in the tails.
LEVELS = expit(1.5 * np.sinh(np.linspace(-3.3, 3.3, 81)))
SCALED, LABELS, AMOUNTS = range(3)
# The labels' forest gives way where its distribution is over this many times as wide as the scaled error.
_COARSE = 1.15
# What was learned fades over this many stds beyond the training predictions, and over this much of the
# logarithm beyond their stds and exposures.
_FADING = np.array([1.0, 0.35, 0.35])


@dataclass(frozen=True)
class Outlook:
    """What a distribution is made from: each item's `base` law, its `exposure`, and the forests' `rows`.

    Those begin with a summary: the prediction, and the logarithms of its std and of the exposure.
    """

    base: LocationScale
    exposure: Floats
    rows: Floats

    def take(self, items: Ints | slice) -> Outlook:
        return Outlook(self.base.take(items), self.exposure[items], self.rows[items])

    @property
    def center(self) -> Floats:
        return self.rows[:, 0]

    @property
    def summary(self) -> Floats:
        return self.rows[:, :3]


@dataclass(frozen=True, eq=False)
class Conditional:
    """A variable has the distribution function `levels` at its `knots`, over all items.

    For one item, the `predictor` says what becomes of the levels `cuts`. Those between move in proportion.
    """

    knots: Floats
    levels: Floats
    cuts: Floats
    predictor: Predictor

    def __post_init__(self) -> None:
        require(is_array(self.levels, np.floating, len(self.knots)) and len(self.knots), self, "levels")
        require(is_array(self.cuts, np.floating, None), self, "cuts")

    def cdf(self, values: Floats, at_cuts: Floats) -> Floats:
        ends = np.ones((len(at_cuts), 1))
        at_cuts = np.maximum.accumulate(at_cuts.clip(0, 1), axis=1)
        overall = interpolate(values, self.knots, self.levels)
        return interpolate(overall, np.r_[0, self.cuts, 1], np.hstack([0 * ends, at_cuts, ends]))


@dataclass(frozen=True)
class Members:
    """Each item's `knots`; which segments between them are point masses; each member's `chances` of those."""

    knots: Floats
    is_mass: Bools
    chances: dict[int, Floats]

    def take(self, items: Ints) -> Members:
        chances = {k: each[items] for k, each in self.chances.items()}
        return Members(self.knots[items], self.is_mass[items], chances)

    def _spread(self, member: int) -> Floats:
        """Half the mean distance between two draws."""
        levels = self.chances[member].cumsum(axis=1) - self.chances[member] / 2
        return (levels * (1 - levels).clip(min=0) * np.diff(self.knots)).sum(axis=1, keepdims=True)

    @cached_property
    def _rests(self) -> dict[int, Floats]:
        # A member may have nothing beside the point masses.
        last_resort = 1e-30 * self.chances[SCALED] * ~self.is_mass + np.where(
            self.is_mass, 1e-300, 1e-200
        ) * (np.diff(self.knots) > 0)
        rests = {k: cumulative(each * ~self.is_mass + last_resort) for k, each in self.chances.items()}
        if LABELS in rests:  # A forest cannot follow the items that are predicted far better than the others.
            ratios = _COARSE * self._spread(SCALED) / (self._spread(LABELS) + 1e-300)
            rests[LABELS] += (1 - ratios.clip(max=1) ** 4) * (rests[SCALED] - rests[LABELS])
        return rests

    def rest(self, member: int) -> Floats:
        """Its levels, given that the label is on no point mass."""
        return self._rests[member]

    def pooled_rest(self, weights: Floats) -> Floats:
        return np.sum([weights[k] * self.rest(k) for k in np.flatnonzero(weights).tolist()], axis=0)


@dataclass(frozen=True, eq=False)
class Shape:
    """The members' weights are `of_masses` and `of_rest`. `pit` is the law of the rest's levels.

    Beyond the `reach` of the training items' summaries, a row of least and one of greatest values, the
    `fallback` member takes over.
    """

    labels: Conditional
    amounts: Amounts | None
    of_masses: Floats
    of_rest: Floats
    pit: Conditional | None
    reach: Floats
    fallback: int

    def __post_init__(self) -> None:
        for name, shape in (("of_masses", [3]), ("of_rest", [3]), ("reach", [2, 3])):
            require(is_array(getattr(self, name), np.floating, *shape), self, name)
        require(self.fallback in (SCALED, AMOUNTS), self, "fallback")

    def members(self, outlook: Outlook, support: Support, at_cuts: Floats | None = None) -> Members:
        """Those that have a weight. `at_cuts` stands in for the predictions of the labels' forest."""
        quantiles = outlook.base.ppf(LEVELS)
        own = support.above(support.nearest(quantiles))
        own = np.c_[support.below(support.nearest(quantiles[:, 0])), own]
        low, high = support.low, float(support.above(np.array(support.high)))
        low = float(support.below(np.array(low))) if support.is_closed(low) else low
        shared = np.broadcast_to(self.labels.knots, (len(own), len(self.labels.knots)))
        knots = np.sort(np.hstack([own, shared]).clip(low, high), axis=1, kind="stable")
        levels = {SCALED: interpolate(knots, quantiles, np.r_[0, LEVELS[1:-1], 1])}
        used = self.of_masses + self.of_rest > 0
        if used[LABELS]:
            at_cuts = self.labels.predictor.predict(outlook.rows) if at_cuts is None else at_cuts
            levels[LABELS] = self.labels.cdf(knots, at_cuts)
        if self.amounts is not None:
            levels[AMOUNTS] = self.amounts.cdf(knots, outlook.center, outlook.exposure)
        for each in levels.values():  # What lies beyond a bound falls on it if it can, and else is cut off.
            each[(knots == low) & support.is_closed(support.low)] = 0
            each[(knots == high) & support.is_closed(support.high)] = 1
        is_mass = np.isin(knots[:, 1:], support.above(support.masses)) & (np.diff(knots) > 0)
        return Members(knots, is_mass, {k: np.diff(each).clip(min=0) for k, each in levels.items()})

    def _familiarity(self, summary: Floats) -> Floats:
        beyond = np.abs(summary - summary.clip(*self.reach)) / _FADING
        beyond[:, 0] /= np.exp(summary[:, 1])
        return np.exp(-(beyond.clip(max=30) ** 2).sum(axis=1, keepdims=True))

    def curves(self, outlook: Outlook, support: Support) -> Curves:
        members = self.members(outlook, support)
        rest = members.pooled_rest(self.of_rest)
        if self.pit is not None:
            rest = self.pit.cdf(rest, self.pit.predictor.predict(outlook.rows))
        masses = members.is_mass * sum(self.of_masses[k] * each for k, each in members.chances.items())
        chances = masses + (1 - masses.sum(axis=1, keepdims=True)).clip(min=0) * np.diff(rest).clip(min=0)
        familiar = self._familiarity(outlook.summary)
        chances = familiar * chances + (1 - familiar) * members.chances[self.fallback] + 1e-300 * chances
        return Curves(members.knots, cumulative(chances), support)
