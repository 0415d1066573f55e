"""Predictions at design points that the training data visited, whose own labels may say more than any model.

A label's residual is its point's random effect plus noise. If the effect makes up a share ρ of the variance,
then n runs reveal nρ / (1 + (n - 1)ρ) of it. A run is a label or, with groups, a group's labels at the point.
Each training label is predicted in this way from the other runs, which calibrates the error of doing so.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from bagwise.data.arrays import Floats, Ints
from bagwise.data.equality import Sketch, first_of, row_hashes, search_tree
from bagwise.data.validation import Validation
from bagwise.learners.conformal import Calibration
from bagwise.learners.error_scale import cross_fit_errors
from bagwise.learners.predictors import is_array, require
from bagwise.learners.strata import Stratum
from bagwise.multiobs.label_sets import LabelSets

_EFFECT_SHARES = 1 / (1 + np.geomspace(1e4, 1e-8, 49))
_FEWEST_LABELS = 20
# With this many labels to a point, few points carry all that is known about the noise.
_CROWDED = 10
_LABELS_PER_PART = 6
# A row is at a point, up to rounding, within this distance in the columns' spreads, and this share of the
# way to the next point.
_ROUNDING, _ALONE = 1e-3, 0.01


@dataclass(frozen=True, eq=False)
class Revisits:
    """For each point, the mean and the scale of its next label; and its `stratum`, if there are `strata`."""

    means: Floats
    scales: Floats
    calibration: Calibration
    stratum: Ints | None = None
    strata: tuple[Calibration, ...] = ()

    def __post_init__(self) -> None:
        require(is_array(self.means, np.floating, None), self, "means")
        require(is_array(self.scales, np.floating, len(self.means)), self, "scales")
        require(isinstance(self.calibration, Calibration), self, "calibration")
        if self.stratum is not None:
            valid = is_array(self.stratum, np.integer, len(self.means))
            require(valid and np.isin(self.stratum, range(len(self.laws))).all(), self, "stratum")

    @property
    def laws(self) -> tuple[Calibration | Stratum, ...]:
        return tuple(Stratum(own, self.calibration) for own in self.strata) or (self.calibration,)

    def take(self, points: Ints) -> "Revisits":
        stratum = None if self.stratum is None else self.stratum[points]
        return replace(self, means=self.means[points], scales=self.scales[points], stratum=stratum)


@dataclass(frozen=True, eq=False)
class Visited:
    """The training points, in the order of the `hashes` of their features, with their `sketches`.

    Trees that have seen a point agree about it however noisy it is, so its `doubts` are the held-out ones.
    """

    hashes: Ints
    doubts: Floats
    revisits: Revisits | None
    sketch: Sketch | None = None
    sketches: Floats | None = None

    def __post_init__(self) -> None:
        require(is_array(self.hashes, np.uint64, None) and len(self.hashes), self, "hashes")
        require(is_array(self.doubts, np.floating, len(self.hashes), 2), self, "doubts")
        require(
            self.sketch is None or is_array(self.sketches, np.floating, len(self.hashes), None),
            self,
            "sketches",
        )
        if self.revisits is not None:
            require(len(self.revisits.means) == len(self.hashes), self, "revisits")

    @classmethod
    def record(cls, values: Floats, doubts: Floats, revisits: Revisits | None) -> "Visited":
        """From each point's aligned values."""
        (hashes, order), sketch = np.unique(row_hashes(values), return_index=True), Sketch.fit(values)
        return cls(hashes, doubts[order], revisits and revisits.take(order), sketch, sketch(values)[order])

    @cached_property
    def _tree(self) -> KDTree:
        assert self.sketches is not None
        return search_tree(self.sketches)

    def find(self, values: Floats) -> Ints:
        """Each row's point, up to rounding, or -1."""
        hashes = row_hashes(values)
        positions = np.searchsorted(self.hashes, hashes).clip(max=len(self.hashes) - 1)
        found = np.where(self.hashes[positions] == hashes, positions, -1)
        if self.sketch is not None and len(others := np.flatnonzero(found < 0)):
            sketches = self.sketch(values[others])
            near = np.isfinite(self._tree.query(sketches, distance_upper_bound=_ROUNDING)[0])
            distances, nearest = self._tree.query(sketches[near], 2)
            found[others[near]] = np.where(distances[:, 0] <= _ALONE * distances[:, 1], nearest[:, 0], -1)
        return found


@dataclass(frozen=True)
class _Runs:
    """For each label: its residual, how many other runs its point has, and their total residual.

    Both residuals are from the label's own held-out mean. `n_all` is the number of runs at all points.
    """

    residuals: Floats
    n_others: Floats
    others: Floats
    n_all: float

    def factor(self, share: float, n_runs: Floats) -> Floats:
        """What to multiply the sum of n residuals by. A run counts at least as it does in the grand mean."""
        return np.maximum(share / (1 + (n_runs - 1) * share), 1 / self.n_all)

    def left_out(self, share: float) -> Floats:
        """Each residual less its prediction from the other runs, in units of the noise."""
        factor = self.factor(share, self.n_others)
        return (self.residuals - factor * self.others) / np.sqrt(1 + factor)

    def best_share(self, weights: Floats) -> tuple[float, float]:
        """The likeliest ρ under Laplace errors, and what it gains over 0 in log likelihood a label."""

        def loss(share: float) -> float:
            inflation = np.average(np.log1p(self.factor(share, self.n_others)) / 2, weights=weights)
            return np.log(np.average(np.abs(self.left_out(share)), weights=weights) + 1e-300) + inflation

        losses = np.array([loss(share) for share in _EFFECT_SHARES])
        return float(_EFFECT_SHARES[losses.argmin()]), float(losses[0] - losses.min())


def _parts(sets: LabelSets, seed: int) -> Ints:
    """Each entry's part. Large sets are dealt out, so that each fold has some of them."""
    n_parts = np.clip(sets.sizes // _LABELS_PER_PART, 1, max(5, 200 // sets.n_sets)).astype(np.int64)
    n_parts[sets.total(sets.counts > 1) > 0] = 1
    order = np.lexsort((np.random.default_rng(seed).permutation(len(sets.owners)), sets.owners))
    return (np.cumsum(n_parts) - n_parts)[sets.owners] + order.argsort() % n_parts[sets.owners]


def fit_revisits(
    clues: Floats,
    sets: LabelSets,
    weights: Floats,
    seed: int,
    n_jobs: int | None,
    *,
    points: Ints | None = None,
    groups: Ints | None = None,
    factors: Ints | None = None,
) -> Revisits | None:
    """From each place's held-out clues (the mean first) and labels; None if those add little to the model.

    With `groups`, a place is one group's run of one of the `points`. See `cross_fit_errors` for `factors`.
    """
    points = np.arange(sets.n_sets) if points is None else points
    labels, means, of_label = sets.labels[:, 0], clues[sets.owners, 0], points[sets.owners]
    own_run = labels if groups is None else sets.mean(labels)[sets.owners]
    masses = sets.counts / (1 if groups is None else sets.sizes[sets.owners])
    n_runs, totals, centers = (np.bincount(of_label, masses * v).astype(float) for v in (1, labels, means))
    repeated = n_runs > 1.5
    at = np.flatnonzero(repeated[of_label])
    n_labels, n_others = sets.counts[at].sum(), n_runs[of_label[at]] - 1
    if n_labels < min(_FEWEST_LABELS, sets.sizes.sum() / 2):
        return None
    others = totals[of_label[at]] - own_run[at] - n_others * means[at]
    runs, weights = _Runs((labels - means)[at], n_others, others, n_runs.sum()), (weights * sets.counts)[at]
    share, gain = runs.best_share(weights)
    # The gain must pay for one parameter, and for a mean that was fitted without a fifth of the data.
    if sets.sizes.sum() < _CROWDED * len(n_runs) and gain < max(0.03, 1 / n_labels):
        return None
    parts = _parts(sets.select(repeated[points]), seed) if groups is None else sets.owners[at]
    parts = np.unique(parts, return_inverse=True)[1]
    if len(places := sets.owners[at][first_of(parts)]) < 2:
        return None
    validation = Validation(len(places), seed=seed).joined(None if groups is None else groups[places])
    options: dict[str, Any] = {
        "groups": validation.units,
        "owners": parts,
        "factors": factors,
        "resolution": 1e-9,
    }
    fit = cross_fit_errors(
        clues[places],
        runs.left_out(share),
        weights,
        validation.folds(),
        random_state=seed,
        n_jobs=n_jobs,
        **options,
    )
    scales = np.bincount(points[places], fit.held_out[:, 0], len(n_runs)).astype(float)
    scales[repeated] /= np.bincount(points[places], minlength=len(n_runs))[repeated]
    scales[~repeated] = fit.predictor.scale.predict(clues[first_of(points)[~repeated]], n_jobs)
    factor, errors = runs.factor(share, n_runs), fit.predictor
    predictions = centers / n_runs + factor * (totals - centers)
    return Revisits(
        predictions, scales * np.sqrt(1 + factor), errors.calibration, errors.law_of(scales), errors.strata
    )
