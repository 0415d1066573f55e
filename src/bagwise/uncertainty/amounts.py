"""The textbook laws of counts and amounts, which hold at any exposure."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import betainc, betaln, expit, gammainc, gammaln

from bagwise.data.arrays import Floats
from bagwise.predictors.base import require

_MOST_LABELS = 4000


@dataclass(frozen=True)
class Amounts:
    """A label's mean m is `trust` times its prediction plus `rate` times its exposure.

    Its variance v is `linear` · m + `quadratic` · m². Counts are negative binomial. An amount is zero with
    the chance exp(-`events` · m² / v), as a compound Poisson one is, and otherwise gamma.
    """

    trust: float
    rate: float
    linear: float
    quadratic: float
    events: float | None

    def __post_init__(self) -> None:
        require(self.trust >= 0 and min(self.rate, self.linear, self.quadratic) > 0, self, "a parameter")

    def _parameters(self, center: Floats, exposure: Floats) -> tuple[Floats, ...]:
        """Of counts: successes, and their chance. Of amounts: zero's log chance, a shape and a scale."""
        mean = self.trust * center.clip(min=0) + self.rate * exposure
        ratio = self.linear + self.quadratic * mean
        if self.events is None:
            return mean / (ratio - 1), 1 / ratio
        log_zero = -self.events * mean / ratio
        positive = mean / -np.expm1(log_zero)
        scale = (ratio + mean - positive).clip(min=1e-9 * positive)
        return log_zero, positive / scale, scale

    def log_chances(self, y: Floats, center: Floats, exposure: Floats) -> Floats:
        if self.events is None:
            size, p = self._parameters(center, exposure)
            return size * np.log(p) + y * np.log1p(-p) - np.log(size + y) - betaln(size, y + 1)
        log_zero, shape, scale = self._parameters(center, exposure)
        z = np.where(y > 0, y, 1) / scale
        density = (shape - 1) * np.log(z) - z - gammaln(shape) - np.log(scale)
        return np.where(y > 0, np.log(-np.expm1(log_zero)) + density, log_zero)

    def cdf(self, knots: Floats, center: Floats, exposure: Floats) -> Floats:
        """At each item's rising knots, of which small counts repeat most."""
        new = np.diff(knots, prepend=-np.inf) > 0
        at, items = knots[new], np.nonzero(new)[0]
        parameters = [each[items] for each in self._parameters(center, exposure)]
        if self.events is None:
            levels = betainc(parameters[0], np.floor(at.clip(min=0)) + 1, parameters[1])
        else:
            zero, shape, scale = np.exp(parameters[0]), *parameters[1:]
            levels = zero + (1 - zero) * gammainc(shape, at.clip(min=0) / scale)
        return np.maximum.accumulate(((at >= 0) * levels)[new.cumsum() - 1].reshape(knots.shape), axis=1)


def fit_amounts(y: Floats, center: Floats, exposure: Floats, weights: Floats, counts: bool) -> Amounts:
    """By maximum likelihood, from held-out predictions of labels that are not all zero."""
    mean, rate = float(np.average(y, weights=weights)), float(weights @ y / (weights @ exposure))
    unit = float(np.average((y - center) ** 2, weights=weights)) / mean + 1e-9 * mean
    some = slice(None, None, 1 + len(y) // _MOST_LABELS)

    def law(raw: Floats) -> Amounts:
        doubt, (linear, quadratic, events) = float(expit(raw[0])), np.exp(raw[1:]).tolist()
        linear, quadratic = counts + unit * linear, quadratic * unit / mean
        return Amounts(1 - doubt, doubt * rate, linear, quadratic, None if counts else 1 + events)

    def loss(raw: Floats) -> float:
        chances = law(raw).log_chances(y[some], center[some], exposure[some])
        return -float(np.average(chances, weights=weights[some]))

    return law(minimize(loss, [-3, -1, -1, 0], method="L-BFGS-B", bounds=[(-9, 5)] * 4, tol=1e-6).x)
