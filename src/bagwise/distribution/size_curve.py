"""Held-out error against points per bag and against the number of bags: which to collect more of."""

import copy
import warnings
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier

from bagwise.data.arrays import Array, Floats, Ints
from bagwise.data.bags import Bags
from bagwise.data.repairs import DataRepairWarning
from bagwise.data.splits import Folds
from bagwise.distribution.brackets import thinned
from bagwise.distribution.representations.points import size_cap
from bagwise.distribution.training import Training
from bagwise.learners.crossfit import pool_held_out
from bagwise.runtime.threads import thread_map

_MOST_CELLS = 2**25
_SHARES_OF_BAGS = (0.125, 0.25, 0.5)
_FEWEST_BAGS, _MOST_SIZES = 10, 6
# Errors within this share of each other count as the same.
_TOLERANCE = 0.05


@dataclass(frozen=True)
class BagSizeCurve:
    """Two learning curves, which share their last entry: all bags, with all their points.

    Attributes
    ----------
    n_points, points_error, points_se : arrays
        The cap on a bag's points (last, the median size); the error;
        the standard error of its difference from the last.
    n_bags, bags_error, bags_se : arrays
        The same against the mean number of training bags.
    metric : str
        "RMSE", or for classes "root Brier score". Several targets are each divided by their spread.
    baseline : float
        The error of always predicting the mean.
    gain_from_points, gain_from_bags : float
        The share of the error that the last doubling removed; the next one will usually remove less.
    enough_points : int
        The fewest of `n_points` from which on the error stays within 5% of the last.
    """

    n_points: Ints
    points_error: Floats
    points_se: Floats
    n_bags: Ints
    bags_error: Floats
    bags_se: Floats
    metric: str
    baseline: float

    @property
    def gain_from_points(self) -> float:
        return _gain(self.n_points, self.points_error)[0]

    @property
    def gain_from_bags(self) -> float:
        return _gain(self.n_bags, self.bags_error)[0]

    @property
    def enough_points(self) -> int:
        worse = np.flatnonzero(self.points_error > (1 + _TOLERANCE) * self.points_error[-1])
        return int(self.n_points[worse[-1] + 1 if len(worse) else 0])

    @property
    def collect(self) -> str:
        """What to collect: "points", "bags", or "neither" if no gain is above 2% and its standard error."""
        curves = {
            "points": _gain(self.n_points, self.points_error, self.points_se),
            "bags": _gain(self.n_bags, self.bags_error, self.bags_se),
        }
        clear = {name: gain for name, (gain, noise) in curves.items() if gain > max(0.02, noise)}
        return max(clear, key=clear.__getitem__, default="neither")

    @property
    def advice(self) -> str:
        """The verdict in plain words."""
        if self.points_error[-1] >= self.baseline:
            return "The model does no better than a constant, so these curves cannot say what to collect."
        verdict = {
            "points": "Collect more points per bag.",
            "bags": "Collect more bags.",
            "neither": "Neither more bags nor more points clearly helps; other columns might.",
        }[self.collect]
        verdict += f" The last doubling of bags {_in_words(self.gain_from_bags)}"
        if len(self.n_points) == 1:
            return f"{verdict}; these bags cannot be thinned."
        verdict += f"; that of points {_in_words(self.gain_from_points)}."
        if self.enough_points < self.n_points[-1]:
            few = "One point" if self.enough_points == 1 else f"About {self.enough_points:,} points"
            verdict += f" {few} a bag would do as well, to within {_TOLERANCE:.0%}."
        return verdict

    def __str__(self) -> str:
        return self.advice


def _in_words(gain: float) -> str:
    return f"cut the error by {gain:.0%}" if gain >= 0.005 else "did not cut the error"


def _gain(counts: Ints, errors: Floats, noise: Floats | None = None) -> tuple[float, float]:
    """The share of the error removed per doubling between the last two entries, and its standard error."""
    if len(counts) < 2 or not errors[-2:].all():
        return 0.0, 0.0
    n_doublings = np.log2(counts[-1] / counts[-2])
    spread = 0.0 if noise is None else noise[-2] / errors[-2] / n_doublings
    return float(1 - (errors[-1] / errors[-2]) ** (1 / n_doublings)), float(spread)


def _point_counts(bags: Bags) -> list[int]:
    """Caps below the median size. An exact mixture is no sample, so it has none."""
    half = int(np.median(bags.sizes)) // 2
    if not bags.sampled or half < 1:
        return []
    n_sizes = min(_MOST_SIZES - 1, int(np.log2(half)) + 1)
    return sorted({round(size) for size in np.geomspace(half, max(1, half // 256), n_sizes)})


def _fewer_bags(folds: Folds, share: float, groups: Ints, strata: Ints | None, seed: int) -> Folds:
    """Whole groups are left out, the same ones in every fold; every class keeps its share."""
    ranks = np.random.default_rng(seed).permutation(groups.max() + 1)[groups]
    classes = np.zeros(len(groups), int) if strata is None else strata

    def kept(train: Ints) -> Ints:
        limits = np.zeros(classes.max() + 1)
        for code in np.unique(classes[train]):
            known = np.unique(ranks[train[classes[train] == code]])
            limits[code] = known[min(len(known), max(2, round(share * len(known)))) - 1]
        return train[ranks[train] <= limits[classes[train]]]

    return [(kept(train), test) for train, test in folds]


def _losses(
    model: Any, bags: Bags, y: Array, truth: Floats, weights: Floats | None, folds: Folds, n_jobs: int | None
) -> Floats:
    """Each bag's mean held-out squared error; NaN if it was never held out."""

    def run(fold: tuple[Ints, Ints]) -> Floats:
        train, test = fold
        options = {} if weights is None else {"sample_weight": weights[train]}
        fitted = clone(model).fit(bags.take(train), y[train], **options)
        if not is_classifier(model):
            return ((fitted.predict(bags.take(test)).reshape(len(test), -1) - truth[test]) / scales) ** 2
        shares = np.zeros((len(test), truth.shape[1]))
        shares[:, np.searchsorted(np.unique(y), fitted.classes_)] = fitted.predict_proba(bags.take(test))
        return (shares - truth[test]) ** 2

    scales = _scales(truth, is_classifier(model))
    # The data's own faults were named once, and what thinning makes look like one is none of the user's.
    with warnings.catch_warnings(action="ignore", category=DataRepairWarning):
        return pool_held_out(len(y), folds, thread_map(run, folds, n_jobs)).mean(axis=1)


def _scales(truth: Floats, classify: bool) -> Floats:
    spread = truth.std(axis=0)
    return np.ones(1) if classify or truth.shape[1] == 1 else np.where(spread > 0, spread, 1)


def _root_means(losses: list[Floats], weights: Floats, groups: Ints) -> tuple[Floats, Floats]:
    """Root mean losses, and the standard errors of their differences from the last, by group."""
    known = ~np.isnan(losses[-1])
    table, mass = np.array(losses)[:, known], weights[known] / weights[known].sum()
    errors = np.sqrt(table @ mass)
    gaps = (table - errors[:, None] ** 2) / (2 * errors[:, None] + 1e-300)
    return errors, np.array(
        [np.linalg.norm(np.bincount(groups[known], mass * gap)) for gap in gaps - gaps[-1]]
    )


def bag_size_curve(
    model: Any,
    bags: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    cv: Any = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
) -> BagSizeCurve:
    """Cross-validate `model` with fewer points in every bag, and with fewer training bags.

    The paper's theorem says that past some bag size, more points no longer help and only more bags do.
    This measures where your data stands. It costs about ten fits for each fold.

    Parameters
    ----------
    model : regressor or classifier of bags
        It is cloned. A `cv` of its own must be one that suits any number of bags.
    bags : Bags, or anything else that `model.fit` takes
        Training and test bags are thinned alike. Beyond 2²⁵ values in all, a sample stands for all points.
    y : a label for each bag
    sample_weight, groups : arrays, optional
    cv : int, splitter or list of splits, optional
        By default, three shuffled folds of whole groups.
    random_state : int, generator or None
    n_jobs : int, optional

    Returns
    -------
    BagSizeCurve

    Examples
    --------
    >>> import numpy as np
    >>> from bagwise import DistributionRidge
    >>> rng = np.random.default_rng(0)
    >>> y = rng.random(150)
    >>> bags = [rng.normal(mean, 0.5, size=(16, 1)) for mean in y]
    >>> bag_size_curve(DistributionRidge(kernel="linear"), bags, y).collect
    'points'
    """
    settings, classify = (
        SimpleNamespace(cv=cv, random_state=random_state, n_jobs=n_jobs),
        is_classifier(model),
    )
    data = Training.check(settings, bags, y, sample_weight, groups, fewest=2, classify=classify)
    source, seed, weights, codes = data.source, data.seed, data.weights, data.validation.units
    if data.classes is None:
        strata, labels, truth = None, data.y, data.y.reshape(len(source), -1)
    else:
        present, strata = np.unique(data.y, return_inverse=True)
        labels, truth = data.classes[data.y], np.eye(len(present))[strata]
    if codes is not None and codes.max() < 2:
        raise ValueError("The curve holds groups out twice over, so it needs at least 3. Pass finer groups.")
    folds = data.validation.folds(3)
    whole = copy.copy(source.sample(size_cap(source.sizes, _MOST_CELLS // source.width), seed))
    whole.groups, units = codes, np.arange(len(source)) if codes is None else codes

    def losses(bags: Bags, folds: Folds) -> Floats:
        return _losses(model, bags, labels, truth, None if sample_weight is None else weights, folds, n_jobs)

    def mean_size(folds: Folds) -> int:
        return round(np.mean([len(train) for train, _ in folds]))

    full, rng, counts = losses(whole, folds), np.random.default_rng(seed), _point_counts(whole)
    by_points = [losses(thinned(whole.sample(2 * n, seed), n, rng), folds) for n in counts]
    fewer = {
        mean_size(f): f for share in _SHARES_OF_BAGS for f in [_fewer_bags(folds, share, units, strata, seed)]
    }
    fewer = {n: f for n, f in fewer.items() if _FEWEST_BAGS <= n < mean_size(folds)}
    spread = (truth - np.average(truth, axis=0, weights=weights)) / _scales(truth, classify)
    return BagSizeCurve(
        np.array([*counts, int(np.median(whole.sizes))]),
        *_root_means([*by_points, full], weights, units),
        np.array([*fewer, mean_size(folds)]),
        *_root_means([*(losses(whole, f) for f in fewer.values()), full], weights, units),
        metric="root Brier score" if classify else "RMSE",
        baseline=float(np.sqrt(np.average((spread**2).mean(axis=1), weights=weights))),
    )
