"""A blend of members on one set of views."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from bagwise.data.arrays import Floats
from bagwise.data.bags import Bags
from bagwise.data.source import BagSource
from bagwise.distribution.members import Member, fit_members
from bagwise.distribution.task import Task
from bagwise.distribution.views import Views
from bagwise.learners.blending import Blend, fit_blend, fit_constant, fit_credibility
from bagwise.learners.crossfit import CrossFit, standardize
from bagwise.learners.lumpy import natural_bounds
from bagwise.learners.predictors import is_array, require

# With few bags, near ties among the members are luck: this many imagined bags spread the weight among them.
# A class says less about a member than an amount does.
_SHRINKAGE, _SHRINKAGE_FOR_CLASSES = 8, 32
_BLOCK = 8192


@dataclass(frozen=True, eq=False)
class Stack:
    """offset + slope · the members' weighted mean, held within `bounds`.

    `weights` has shape (n_outputs, n_members); `bounds` has a row of lower and a row of upper ends.
    """

    views: Views
    members: tuple[Member, ...]
    weights: Floats
    slope: Floats
    offset: Floats
    bounds: Floats

    def __post_init__(self) -> None:
        require(is_array(self.weights, np.floating, None, len(self.members)), self, "weights")
        n_outputs = len(self.weights)
        require(self.slope.shape == self.offset.shape == (n_outputs,), self, "slope or offset")
        require(is_array(self.bounds, np.floating, 2, n_outputs), self, "bounds")
        columns = np.concatenate([member.columns for member in self.members])
        require(
            0 <= columns.min() <= columns.max() < self.views.width, self, "a member's column does not exist"
        )

    def votes(self, rows: Floats, n_jobs: int | None) -> Floats:
        """Each member's prediction, shape (n_bags, n_outputs, n_members)."""
        return np.stack([member.predict(rows, n_jobs) for member in self.members], axis=-1)

    def unbounded(self, votes: Floats) -> Floats:
        # Starting from one vote keeps the precision of labels that lie far from zero.
        return self.offset + self.slope * (
            votes[..., 0] + ((votes - votes[..., :1]) * self.weights).sum(axis=-1)
        )

    def combine(self, votes: Floats) -> Floats:
        return self.unbounded(votes).clip(*self.bounds)


@dataclass(frozen=True)
class StackFit:
    """With the training bags' rows, their recentred votes, and predictions held out from the blend too.

    `shares` and `errors` are the weight and the held-out error of every member tried, and of the constant.
    """

    stack: Stack
    rows: Floats
    votes: Floats
    held_out: Floats
    shares: dict[str, float]
    errors: dict[str, float]


def _blend(votes: Floats, y: Floats, task: Task) -> CrossFit[Blend]:
    """For one target, or for all classes, which are shrunk to the constant only after their calibration."""
    weights, folds, loss = task.weights, task.folds, task.loss
    constant = fit_constant(y, weights, folds, loss)
    if task.classify:
        constant = CrossFit(constant.predictor, np.broadcast_to(constant.predictor, y.shape))
        return fit_blend(votes, constant, y, weights, folds, shrinkage=_SHRINKAGE_FOR_CLASSES)
    fit = fit_blend(votes, constant, y, weights, folds, loss=loss, shrinkage=_SHRINKAGE)
    belief = fit_credibility(fit.held_out, constant.held_out, y, weights, folds, task.groups, loss)
    return CrossFit(fit.predictor.shrunk(belief.predictor, constant.predictor), belief.held_out)


def _relative_errors(votes: Floats, task: Task) -> Floats:
    """Each member's held-out squared error, and last the constant's, as a share of the labels' variance."""
    votes = np.dstack([votes, fit_constant(task.y, task.weights, task.folds, task.loss).held_out])
    known, spread = ~np.isnan(votes).any(axis=(1, 2)), standardize(task.y, task.weights)[2]
    misses = (votes[known] - task.y[known, :, None]) / np.where(spread > 0, spread, 1)[:, None]
    return np.average((misses**2).mean(axis=1), axis=0, weights=task.weights[known])


def training_rows(
    views: Views, source: BagSource, sample: Bags, owner: str, n_jobs: int | None
) -> tuple[Views, Floats]:
    """The views scaled for these bags, and their rows: in single precision where they are very many."""
    summaries = views.summarise(source, sample, owner, False, n_jobs)
    views = views.standardised(summaries)
    rows = np.empty((len(source), views.width), float if len(source) * views.width < 2**25 else np.float32)
    for start in range(0, len(rows), _BLOCK):
        rows[start : start + _BLOCK] = views.rows(summaries.take(slice(start, start + _BLOCK)))
    return views, rows


def fit_stack(views: Views, rows: Floats, task: Task, only: Collection[str] | None = None) -> StackFit:
    """Fit the members, and weigh them by their held-out predictions."""
    fits = fit_members(views, rows, task, only)
    recentred, bounds = np.stack([fit.recentred for fit in fits], axis=-1), natural_bounds(task.y)
    # Recentring moves a prediction by 1/n of its label: nothing to a class, but much to a precise amount.
    votes = recentred if task.classify else np.stack([fit.held_out for fit in fits], axis=-1)
    # Classes share their weights, so that their shares still sum to one; targets each have their own.
    n_outputs, bounded = task.y.shape[1], votes.clip(*bounds[..., None])
    outputs = [slice(None)] if task.classify else [slice(k, k + 1) for k in range(n_outputs)]
    fitted = [_blend(bounded[:, k], task.y[:, k], task) for k in outputs]
    blends = [fit.predictor for fit in fitted]
    weights = np.broadcast_to([blend.weights for blend in blends], (n_outputs, len(fits)))
    used = np.flatnonzero(weights.any(axis=0))
    line = np.hstack([(blend.slope, blend.offset) for blend in blends])
    held_out = np.hstack([fit.held_out for fit in fitted])
    if task.loss == "squared" and not task.classify and not np.isnan(held_out).any():
        # The trees' median falls short of the mean of skewed labels, and bounds cut off one side.
        shift = np.average(task.y - held_out.clip(*bounds), axis=0, weights=task.weights)
        line[1], held_out = line[1] + shift, held_out + shift
    stack = Stack(views, tuple(fits[k].predictor for k in used), weights[:, used], line[0], line[1], bounds)
    names = [*(fit.predictor.name for fit in fits), "constant"]
    shares = np.mean([np.r_[blend.share * blend.weights, 1 - blend.share] for blend in blends], axis=0)
    return StackFit(
        stack,
        rows,
        recentred[..., used],
        held_out.clip(*bounds),
        dict(zip(names, shares.clip(min=0).tolist(), strict=True)),
        dict(zip(names, _relative_errors(votes, task).tolist(), strict=True)),
    )
