"""An ensemble on one encoding of the bags."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from bagwise.data.arrays import Floats
from bagwise.data.outliers import natural_bounds
from bagwise.distribution.members import bag_members
from bagwise.distribution.representations.encoder import BagEncoder
from bagwise.learners.crossfit import fit_constant, standardize
from bagwise.learners.ensemble import Ensemble, blend_members, fit_members, recentred
from bagwise.learners.task import Task
from bagwise.predictors.algebra import Sum
from bagwise.predictors.base import is_array, require

# With few bags, near ties among the members are luck: this many imagined bags spread the weight among them.
# A class says less about a member than an amount does.
_SHRINKAGE, _SHRINKAGE_FOR_CLASSES = 8, 32


@dataclass(frozen=True, eq=False)
class Stack:
    """A `blend` of members that read the `encoder`'s rows. `bounds` has the lower ends, then the upper."""

    encoder: BagEncoder
    blend: Sum
    bounds: Floats

    def __post_init__(self) -> None:
        require(is_array(self.bounds, np.floating, 2, len(self.blend.offset)), self, "bounds")

    def combine(self, votes: Floats) -> Floats:
        return self.blend.combine(votes).clip(*self.bounds)

    def statistics(self, rows: Floats) -> Floats:
        return rows[:, : len(self.encoder.statistics.kept)]


@dataclass(frozen=True)
class StackFit:
    """With its task, its ensemble, and its bags' effective sizes."""

    stack: Stack
    task: Task
    ensemble: Ensemble
    sizes: Floats

    def votes(self) -> Floats:
        """The held-out terms of the blend, recentred so that they do not give their labels away."""
        votes = (recentred(self.task, self.ensemble.fits[name]) for name in self.ensemble.used)
        return np.dstack([np.zeros((*self.task.y.shape, 0)), *votes])

    def relative_errors(self) -> dict[str, float]:
        """Each member's held-out squared error, and the constant's, as a share of the labels' variance."""
        task, fits = self.task, self.ensemble.fits
        level = fit_constant(task.y, task.weights, task.folds, task.loss)
        votes = np.dstack([fit.held_out for fit in (*fits.values(), level)])
        known, spread = ~np.isnan(votes).any(axis=(1, 2)), standardize(task.y, task.weights)[2]
        misses = (votes[known] - task.y[known, :, None]) / np.where(spread > 0, spread, 1)[:, None]
        errors = np.average((misses**2).mean(axis=1), axis=0, weights=task.weights[known])
        return dict(zip([*fits, "constant"], errors.tolist(), strict=True))


def fit_stack(
    encoder: BagEncoder, task: Task, sizes: Floats, *, without: Collection[str] = (), verbose: bool = False
) -> StackFit:
    members = [
        {name: each for name, each in stage.items() if name not in without}
        for stage in bag_members(encoder.representations)
    ]
    bounds, shrinkage = natural_bounds(task.y), _SHRINKAGE_FOR_CLASSES if task.loss == "brier" else _SHRINKAGE
    ensemble = blend_members(
        task, fit_members(task, *members, verbose=verbose), bounds=bounds, shrinkage=shrinkage
    )
    if task.loss == "squared" and not np.isnan(ensemble.held_out).any():
        # The trees' median falls short of the mean of skewed labels, and bounds cut off one side.
        shift = np.average(task.y - ensemble.held_out, axis=0, weights=task.weights)
        blend = replace(ensemble.predictor, offset=ensemble.predictor.offset + shift)
        ensemble = replace(ensemble, predictor=blend, held_out=(ensemble.held_out + shift).clip(*bounds))
    return StackFit(Stack(encoder, ensemble.predictor, bounds), task, ensemble, sizes)
