"""The shapes of a row model's distribution: at new design points, and at those that were visited."""

from dataclasses import dataclass, replace

import numpy as np

from bagwise.data.arrays import Floats, Ints
from bagwise.data.splits import restrict_folds
from bagwise.data.validation import Validation
from bagwise.multiobs.design.points import DesignPoints
from bagwise.uncertainty.scaled import Errors, LocationScale
from bagwise.uncertainty.shape import Shape
from bagwise.uncertainty.shape_fitting import MOST_LABELS, Held, fit_shape
from bagwise.uncertainty.target import Target


@dataclass(frozen=True)
class LeftOut:
    """Some `entries` of the points' labels, each with its `mean` and `errors` as predicted without it.

    Among many runs of a point, those tell the one that is left out. So a forest is shown the point's own mean
    and scale, `shown`, where that is not NaN.
    """

    entries: Ints
    mean: Floats
    errors: Errors
    shown: Floats | None = None


@dataclass(frozen=True)
class ShapeStudy:
    """The points with their `features`; each entry's label as given; the `center` and `unit` of the fit."""

    points: DesignPoints
    features: Floats
    labels: Floats
    center: float
    unit: float

    def _held(self, left_out: LeftOut, target: Target) -> tuple[Held, Ints]:
        """A bounded number of single labels, with their points."""
        points, counts = self.points, self.points.sets.counts[left_out.entries]
        if counts.sum() <= MOST_LABELS:
            chosen = np.repeat(np.arange(len(counts)), counts.astype(int))
        else:
            ranks = points.rng().choice(int(counts.sum()), MOST_LABELS, replace=False)
            chosen = np.searchsorted(counts.cumsum(), np.sort(ranks), side="right")
        entries, errors = (
            left_out.entries[chosen],
            replace(left_out.errors, scales=self.unit * left_out.errors.scales),
        )
        owners, weights = points.sets.owners[entries], points.label_weights[entries]
        exposure = (
            None if points.table.exposure is None else points.table.exposure[points.label_rows[entries]]
        )
        base = LocationScale(self.center + self.unit * left_out.mean, [errors]).take(chosen)
        outlook = target.outlook(base, self.features[owners], exposure)
        if left_out.shown is not None:
            mean, scale = left_out.shown[chosen].T
            known = ~np.isnan(mean)
            outlook.rows[known, 0] = target.means(self.center + self.unit * mean[known], None)
            outlook.rows[known, 1] += np.log(scale / left_out.errors.scales[chosen])[known]
        weights = weights if exposure is None else weights / exposure
        return Held(
            outlook, self.labels[entries], weights, None, [], points.validation.seed, points.n_jobs
        ), owners

    def at_new_points(self, left_out: LeftOut, target: Target) -> Shape:
        (held, owners), points = self._held(left_out, target), self.points
        folds = restrict_folds(points.folds, owners, len(points))
        units = owners if points.groups is None else points.groups[owners]
        return fit_shape(replace(held, units=units, folds=folds), target.support)

    def at_visited_points(self, left_out: LeftOut, target: Target) -> Shape:
        held, owners = self._held(left_out, target)
        groups = self.points.table.groups
        plan = Validation(len(owners), seed=held.seed).joined(
            None if groups is None else groups[self.points.rows[owners]]
        )
        return fit_shape(replace(held, units=plan.units, folds=plan.folds()), target.support)
