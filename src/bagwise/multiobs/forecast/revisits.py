"""Predictions at design points that the training data visited, whose own labels may say more than any model.

A label's residual is its point's random effect plus noise. If the effect's variance is λ times the noise's,
then n runs reveal nλ / (1 + nλ) of it. A run is a label or, with groups, a group's labels at the point. The
noise's variance is a random effect too. Each training label is predicted in this way from the other runs,
which calibrates the error of doing so.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bagwise.data.arrays import Floats, Ints
from bagwise.data.equality import first_of
from bagwise.data.validation import Validation
from bagwise.learners.splines.fitting import fit_splines
from bagwise.multiobs.forecast.shapes import LeftOut
from bagwise.multiobs.forecast.visited import Revisits
from bagwise.multiobs.properties.label_sets import LabelSets
from bagwise.uncertainty.errors import cross_fit_errors

_RATIOS, _PRIOR_FREEDOMS = np.geomspace(1e-4, 1e12, 65), np.geomspace(1e6, 0.01, 25)
_FEWEST_LABELS = 20
# With this many labels to a point, few points carry all that is known about the noise.
_CROWDED = 10
# The prior on a point's noise reads this many features at most.
_PRIOR_FEATURES = 32


@dataclass(frozen=True)
class _Runs:
    """Sets of runs: their number, their mean, and their sum of squares about it."""

    n: Floats
    mean: Floats
    squares: Floats

    @classmethod
    def pooled(cls, values: Floats, masses: Floats, owners: Ints) -> _Runs:
        n = np.bincount(owners, masses).astype(float)
        mean = np.bincount(owners, masses * values) / n
        return cls(n, mean, np.bincount(owners, masses * (values - mean[owners]) ** 2).astype(float))

    def without(self, values: Floats, owners: Ints) -> _Runs:
        """For each of these runs, the others of its set."""
        n, deviations = self.n[owners] - 1, values - self.mean[owners]
        squares = (self.squares[owners] - deviations**2 * (n + 1) / n).clip(min=0)
        return _Runs(n, self.mean[owners] - deviations / n, squares)

    def noise(self, prior: Floats, freedom: float) -> Floats:
        """Smyth's moderated variance: the `prior` one counts as that many degrees of freedom."""
        return (freedom * prior + self.squares) / (freedom + self.n - 1)

    def factor(self, ratio: float, noise: Floats, n_all: float) -> Floats:
        """The weight of each run, where λ is `ratio` at the pooled noise; at least that in the grand mean.

        Noisy points tend to have large effects too, so they are shrunk no more than a usual one.
        """
        ratios = ratio / noise.clip(max=1)
        return np.maximum(ratios / (1 + self.n * ratios), 1 / n_all)


def _likeliest(
    candidates: Floats, errors: Callable[[float], tuple[Floats, Floats]], weights: Floats
) -> tuple[float, float]:
    """The best candidate and its gain a label over the first, for Laplace errors of these variances."""

    def loss(candidate: float) -> float:
        misses, variances = errors(candidate)
        size = np.average(np.abs(misses) / np.sqrt(variances), weights=weights)
        return np.log(size + 1e-300) + np.average(np.log(variances), weights=weights) / 2

    losses = np.array([loss(candidate) for candidate in candidates])
    return float(candidates[losses.argmin()]), float(losses[0] - losses.min())


def _noise(
    runs: _Runs, others: _Runs, at: Ints, values: Floats, features: Floats, weights: Floats
) -> tuple[Floats, Floats]:
    """The variance of each point's runs, and of the `others` beside the runs `values` at the points `at`.

    Both are relative to the pooled variance. A smooth function of the features is the prior.
    """
    repeated = runs.n > 1.5
    freedoms, X = runs.n[repeated] - 1, features[:, :_PRIOR_FEATURES]
    if not (pooled := runs.squares.sum() / freedoms.sum()) > 1e-18:
        return np.ones(len(runs.n)), np.ones(len(at))
    variances = runs.squares[repeated] / freedoms + 1e-3 * pooled
    smooth = fit_splines(X[repeated], variances, freedoms, [], link="log", surfaces=False).predictor
    prior = np.exp(smooth.predict(X)[:, 0]).clip(variances.min(), variances.max())
    misses = (values - others.mean) / np.sqrt(1 + 1 / others.n)
    freedom, gain = _likeliest(_PRIOR_FREEDOMS, lambda k: (misses, others.noise(prior[at], k)), weights)
    freedom = freedom if gain * len(misses) > 1 else _PRIOR_FREEDOMS[0]
    return runs.noise(prior, freedom) / pooled, others.noise(prior[at], freedom) / pooled


def fit_revisits(
    features: Floats,
    sets: LabelSets,
    weights: Floats,
    seed: int,
    n_jobs: int | None,
    *,
    points: Ints | None = None,
    groups: Ints | None = None,
    factors: Ints | None = None,
) -> tuple[Revisits, LeftOut] | None:
    """From each run's held-out features (the mean first) and labels; None if those add little to the model.

    With `groups`, a set is one group's run of one of the `points`. See `cross_fit_errors` for `factors`.
    """
    points = np.arange(sets.n_sets) if points is None else points
    values = sets.labels[:, 0] if groups is None else sets.mean(sets.labels[:, 0])[sets.owners]
    masses = sets.counts / (1 if groups is None else sets.sizes[sets.owners])
    runs = _Runs.pooled(values, masses, points[sets.owners])
    used = runs.n[points[sets.owners]] > 1.5
    repeated, tested = np.unique(sets.owners[used], return_inverse=True)
    if len(repeated) < 2 or (n_labels := sets.counts[used].sum()) < min(_FEWEST_LABELS, sets.sizes.sum() / 2):
        return None
    at, labels, means, n_all = (
        points[repeated][tested],
        sets.labels[used, 0],
        features[repeated, 0][tested],
        runs.n.sum(),
    )
    others, weights, of_points = (
        runs.without(values[used], at),
        (weights * sets.counts)[used],
        features[first_of(points)],
    )
    noise, noise_of_others = _noise(runs, others, at, values[used], of_points, weights)

    def left_out(ratio: float) -> tuple[Floats, Floats]:
        factor = others.factor(ratio, noise_of_others, float(n_all))
        return labels - means - factor * others.n * (others.mean - means), noise_of_others * (1 + factor)

    ratio, gain = _likeliest(_RATIOS, left_out, weights)
    # The gain must pay for a mean that was fitted without a fifth of the data, and for one parameter: the
    # more so, the fewer of all labels these are, as they then speak for points that may be unlike theirs.
    if sets.sizes.sum() < _CROWDED * len(runs.n) and gain < max(0.03, sets.sizes.sum() / n_labels**2):
        return None
    plan, (misses, variances) = (
        Validation(len(repeated), seed=seed).joined(None if groups is None else groups[repeated]),
        left_out(ratio),
    )
    errors = cross_fit_errors(
        features[repeated],
        misses / np.sqrt(variances),
        weights,
        plan.folds(),
        groups=plan.units,
        owners=tested,
        factors=factors,
        resolution=1e-9,
        random_state=seed,
        n_jobs=n_jobs,
    )
    held_out = np.full(len(points), np.nan)
    held_out[repeated] = errors.held_out[:, 0]
    held_out[np.isnan(held_out)] = errors.predictor.scale.predict(features[np.isnan(held_out)], n_jobs)[:, 0]
    centers, scales = (np.bincount(points, each) / np.bincount(points) for each in (features[:, 0], held_out))
    factor, model = runs.factor(ratio, noise, float(n_all)), errors.predictor
    predictions = centers + factor * runs.n * (runs.mean - centers)
    of_next = scales * np.sqrt(noise * (1 + factor))
    revisits = Revisits(predictions, of_next, model.calibration, model.law_of(scales), model.strata)
    shown = np.where(runs.n[at, None] > _CROWDED, np.c_[predictions, of_next][at], np.nan)
    of_runs = model.errors(errors.held_out[tested, 0], np.sqrt(variances))
    return revisits, LeftOut(np.flatnonzero(used), labels - misses, of_runs, shown)
