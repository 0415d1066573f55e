"""Confidence intervals for a property at each row.

A generalised linear model corrects the model's held-out values, and so undoes its shrinkage. An interval is
the corrected value give or take that correction's standard error, together with a jackknife estimate of the
model's own error beyond what the correction covers.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, stdtrit

from bagwise.data.arrays import Floats, Ints
from bagwise.learners.crossfit import standardize
from bagwise.multiobs.inference.evidence import Evidence
from bagwise.multiobs.inference.regression import ONE, curves, is_between, lines, products, regress, terms_of
from bagwise.predictors.base import is_array, require

_MOST_COLUMNS, _PER_CURVE, _STEPS = 16, 40, 8
# A fit on four fifths of the data is a quarter of its variance from one on all.
_JACKKNIFE = 4


def _linked(values: Floats, link: str, least: float) -> Floats:
    if link == "identity":
        return values
    return np.log(values.clip(min=least)) if link == "log" else logit(values.clip(least, 1 - least))


def _unlinked(scores: Floats, link: str) -> Floats:
    return scores if link == "identity" else np.exp(scores.clip(max=700)) if link == "log" else expit(scores)


@dataclass(frozen=True, eq=False)
class Correction:
    """A linear model of the `terms` of some standardised `columns` of the features, under a `link`.

    It adds to the model's value if it `follows` that, kept `least` from the link's ends. Its `coefficients`
    have a `covariance`, estimated on `n_free` degrees of freedom, and the model errs by the variance
    `remainder`.
    """

    link: str
    follows: bool
    least: float
    columns: Ints
    center: Floats
    scale: Floats
    terms: Ints
    coefficients: Floats
    covariance: Floats
    remainder: float
    n_free: float

    def __post_init__(self) -> None:
        require(self.link in ("identity", "log", "logit") and self.n_free > 0, self, "link or n_free")
        require(is_array(self.terms, np.integer, len(self.coefficients), 3), self, "terms")
        require(is_array(self.covariance, np.floating, len(self.terms), len(self.terms)), self, "covariance")

    def interval(self, features: Floats, values: Floats, coverage: float) -> Floats:
        """Shape (n_rows, 2). It always holds the model's own `values`."""
        A = terms_of((features[:, self.columns] - self.center) / self.scale, self.terms)
        variances = ((A @ self.covariance) * A).sum(axis=1).clip(min=0)
        middle = A @ self.coefficients + self.follows * _linked(values, self.link, self.least)
        if self.link == "log":  # The logarithm of an unbiased estimate is too low.
            middle += variances.clip(max=1) / 2
        reach = stdtrit(self.n_free, (1 + coverage) / 2) * np.sqrt(variances + self.remainder)
        low, high = _unlinked(middle - reach, self.link), _unlinked(middle + reach, self.link)
        return np.column_stack([np.minimum(low, values), np.maximum(high, values)])


def _terms(X: Floats, sources: Ints) -> Ints:
    """Lines; and as far as there are values, curves, and products of the leading columns."""
    columns = np.arange(X.shape[1])
    pairs = [t for t in products(columns[:4], columns[:4]) if sources[t[0]] < sources[t[1]]]
    more = [*curves(X, columns[:4]), *pairs]
    return np.array([(ONE, ONE, ONE), *lines(columns), *more[: max(0, len(X) // _PER_CURVE - X.shape[1])]])


def _leading(X: Floats, scores: Floats, most: int) -> Ints:
    """The columns that the model's values follow most closely, by a line or a parabola."""
    centered = scores - scores.mean()
    strength = sum((centered @ standardize(X**power, np.ones(len(X)))[0]) ** 2 for power in (1, 2))
    order = np.argsort(-strength, kind="stable")
    return order[np.ptp(X, axis=0)[order] > 0][:most]


def fit_correction(evidence: Evidence, features: Floats, columns: Ints, sources: Ints) -> Correction | None:
    """From these `columns` of the design points' features; None for fewer than three values."""
    targets, link = evidence.targets, evidence.link
    if evidence.parts is not None and len(targets.at) < min(len(columns), _MOST_COLUMNS) + 5:
        targets = evidence.parts
    if (n := len(targets.at)) < 3:
        return None
    y, weights, clusters = (
        targets.values,
        targets.weights / targets.weights.mean(),
        evidence.clusters(targets),
    )
    level = np.average(y, weights=weights)
    least = 0.3 / (n + 1) if link == "logit" else 1e-9 * abs(float(level)) + 1e-300
    held_out, fitted = (
        _linked(np.full(n, level) if each is None else each[targets.at], link, least)
        for each in (evidence.held_out, evidence.fitted)
    )
    X, center, scale = standardize(features[np.ix_(targets.at, columns)], weights)
    chosen = _leading(X, y if evidence.fitted is None else fitted, min(_MOST_COLUMNS, (n - 2) * 2 // 3))
    A = terms_of(X[:, chosen], terms := _terms(X[:, chosen], sources[chosen]))
    change, ratio = np.zeros(n), None
    for _ in range(1 if link == "identity" else _STEPS):  # Iteratively reweighted least squares.
        means = _unlinked(held_out + change, link)
        slopes = {"identity": np.ones(n), "log": means, "logit": means * (1 - means) + least}[link]
        precisions = weights * (slopes / slopes.mean() if link == "logit" else 1)
        fit = regress(A, z := change + (y - means) / slopes, precisions, clusters, ratio)
        step, ratio = A @ fit.coefficients - change, fit.ratio
        change = (change + step / (1 if link == "identity" else max(1, np.abs(step).max()))).clip(
            *((-np.inf, np.inf) if link == "identity" else (-6, 6))
        )
    coefficients = regress(A, change, precisions, None).coefficients
    # A variance is known less well where the errors have heavy tails.
    squares = precisions * (z - change) ** 2
    n_free = fit.n_free * 2 / max(2, np.mean(squares**2) / (np.mean(squares) ** 2 + 1e-300) - 1)
    if clusters is not None and ratio:
        n_free = min(n_free, clusters.max() + 1 - np.linalg.matrix_rank(A[:, is_between(A, clusters)]))
    moved = fitted - held_out
    moved -= A @ regress(A, moved, weights, None).coefficients
    coefficients[0] += 0 if evidence.fitted is not None else held_out[0]
    return Correction(
        link,
        evidence.fitted is not None,
        least,
        columns[chosen],
        center[chosen],
        scale[chosen],
        terms,
        coefficients,
        fit.variance * fit.estimable(),
        _JACKKNIFE * float(np.average(moved**2, weights=weights)),
        float(max(n_free, 1)),
    )
