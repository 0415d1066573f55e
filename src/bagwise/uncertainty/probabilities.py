"""Calibrating estimates of class shares on held-out predictions."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from bagwise.data.arrays import Floats, Ints
from bagwise.learners.blending import fit_credibility, turns
from bagwise.learners.crossfit import CrossFit, FoldList, pool_held_out
from bagwise.predictors.base import is_array, require

_FLOOR = 0.01
# The prior centre and spreads of the two slopes; the prior spread of each class's intercept.
_SLOPES, _SLOPE_SPREADS, _INTERCEPT_SPREAD = np.array([1.0, 0.7]), np.array([3.0, 0.5]), 0.25


def _terms(shares: Floats) -> Floats:
    return np.stack([shares, np.log(shares.clip(min=0) + _FLOOR)], axis=-1)


@dataclass(frozen=True, eq=False)
class ProbabilityMap:
    """softmax(a · share + b · log share + intercepts), for `slopes` a and b.

    The logarithm can leave well calibrated shares as they are; the line can sharpen timid ones.
    The result has the weight `credibility`, and the classes' `base_rates` have the rest.
    """

    slopes: Floats
    intercepts: Floats
    credibility: float = 1.0
    base_rates: Floats | None = None

    def __post_init__(self) -> None:
        require(
            is_array(self.slopes, np.floating, 2) and is_array(self.intercepts, np.floating, None),
            self,
            "shapes",
        )
        require(len(self.intercepts) >= 2, self, "there are fewer than two classes")
        require(0 <= self.credibility <= 1, self, "credibility")
        rates = self.base_rates
        require(rates is None or is_array(rates, np.floating, len(self.intercepts)), self, "base_rates")

    def apply(self, shares: Floats) -> Floats:
        chances = softmax(_terms(shares) @ self.slopes + self.intercepts, axis=1)
        if self.base_rates is None:
            return chances
        return self.credibility * chances + (1 - self.credibility) * self.base_rates


def fit_probability_map(held_out: Floats, one_hot: Floats, weights: Floats) -> ProbabilityMap:
    """By penalised likelihood, on the rows that have a held-out prediction."""
    known = ~np.isnan(held_out[:, 0])
    terms, mass, n_classes = _terms(held_out[known]), weights[known] / weights[known].mean(), one_hot.shape[1]
    # As in Platt's method, one imagined case of doubt keeps a perfect split from giving certainty.
    targets = (one_hot[known] * len(mass) + 1 / n_classes) / (len(mass) + 1)
    center = np.r_[_SLOPES, np.zeros(n_classes)]
    precision = np.r_[_SLOPE_SPREADS, np.full(n_classes, _INTERCEPT_SPREAD)] ** -2

    def objective(theta: Floats) -> tuple[float, Floats]:
        logs = log_softmax(terms @ theta[:2] + theta[2:], axis=1)
        pull, offset = mass[:, None] * (np.exp(logs) - targets), theta - center
        gradient = np.r_[np.tensordot(pull, terms), pull.sum(axis=0)] + precision * offset
        return precision @ offset**2 / 2 - mass @ (targets * logs).sum(axis=1), gradient

    bounds = [(0, None)] * 2 + [(None, None)] * n_classes
    theta = minimize(objective, center, jac=True, method="L-BFGS-B", bounds=bounds).x
    return ProbabilityMap(theta[:2], theta[2:])


def calibrate_classes(
    held_out: Floats, one_hot: Floats, weights: Floats, folds: FoldList, units: Ints | None = None
) -> CrossFit[ProbabilityMap]:
    """The map, believed as far as it beats the base rates, and probabilities that are held out from both.

    A fold's classes are rarer in the rest of the data, which would rank a constant far below chance. So the
    rest is post-stratified: each class keeps the weight that it has in all.
    """
    scored = ~np.isnan(held_out[:, 0])
    folds, totals, mapped = turns(folds, scored), weights[scored] @ one_hot[scored], []
    for train, test in folds:
        mass = (
            weights[train] * (one_hot[train] @ totals) / (one_hot[train] @ (weights[train] @ one_hot[train]))
        )
        mapped.append(fit_probability_map(held_out[train], one_hot[train], mass).apply(held_out[test]))
    rates = np.average(one_hot, axis=0, weights=weights)
    constant, mapped_all = np.broadcast_to(rates, one_hot.shape), pool_held_out(len(one_hot), folds, mapped)
    belief = fit_credibility(mapped_all, constant, one_hot, weights, folds, units, "log")
    fitted = fit_probability_map(held_out, one_hot, weights)
    return CrossFit(replace(fitted, credibility=belief.predictor, base_rates=rates), belief.held_out)
