"""An ensemble on one encoding of the bags."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from bagwise.data.arrays import Floats, Ints
from bagwise.data.outliers import natural_bounds
from bagwise.distribution.members import bag_members
from bagwise.distribution.representations.encoder import BagEncoder
from bagwise.learners.blending import blend_weights
from bagwise.learners.crossfit import CrossFit, fit_constant, standardize
from bagwise.learners.ensemble import Ensemble, blend_members, fit_members, recentred
from bagwise.learners.task import Fit, Task
from bagwise.predictors.algebra import Sum
from bagwise.predictors.base import Predictor, is_array, require

# With few bags, near ties among the members are luck: this many imagined bags spread the weight among them.
# A class says less about a member than an amount does.
_SHRINKAGE, _SHRINKAGE_FOR_CLASSES = 8, 32
# Twice a log likelihood ratio: three standard errors.
_EVIDENCE = 9.0


@dataclass(frozen=True, eq=False)
class Stack:
    """A `blend` of members that read the `encoder`'s rows. `bounds` has the lower ends, then the upper."""

    encoder: BagEncoder
    blend: Sum
    bounds: Floats
    # The positions of the parts that read a soft maximum over the points.
    maxima: tuple[int, ...] = ()
    # Where a few points decide the label, the best such member.
    deciding: Predictor | None = None

    def __post_init__(self) -> None:
        require(is_array(self.bounds, np.floating, 2, len(self.blend.offset)), self, "bounds")
        require(set(self.maxima) <= set(range(len(self.blend.parts))), self, "maxima")

    def combine(self, votes: Floats) -> Floats:
        return self.blend.combine(votes).clip(*self.bounds)

    def of_maxima(self) -> Sum:
        """Their terms of the blend."""
        parts = tuple(self.blend.parts[k] for k in self.maxima)
        return Sum(parts, self.blend.weights[:, list(self.maxima)], 0 * self.blend.offset)

    def statistics(self, rows: Floats) -> Floats:
        return rows[:, : len(self.encoder.statistics.kept)]


@dataclass(frozen=True)
class StackFit:
    """With its task, its ensemble, and its bags' effective sizes; for thinned bags, their `origins`."""

    stack: Stack
    task: Task
    ensemble: Ensemble
    sizes: Floats
    origins: Ints | None = None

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


def _admitted(task: Task, fits: dict[str, Fit], learned: Collection[str]) -> dict[str, Fit]:
    """Without the `learned` members that neither beat the others' blend nor clearly add to it.

    They vary far more than the others, and those that were kept are the lucky ones.
    """
    usual = {name: fit for name, fit in fits.items() if name not in learned and not fit.base}
    if len(usual) == len(fits):
        return fits
    votes = np.dstack([fit.held_out for fit in usual.values()])
    blend = CrossFit(None, votes @ blend_weights(votes, task.y, task.weights, shrinkage=_SHRINKAGE))

    def earns(fit: Fit) -> bool:
        pair = np.dstack([blend.held_out, fit.held_out])
        both = CrossFit(None, pair @ blend_weights(pair, task.y, task.weights))
        return min(task.error(fit), task.error(both) * np.exp(_EVIDENCE / len(task))) < task.error(blend)

    kept = {name for name, fit in fits.items() if name in usual or earns(fit)}
    # A correction needs all that it corrects.
    kept |= {part for name in kept for part, share in fits[name].base.items() if share}
    return {name: fit for name, fit in fits.items() if name in kept}


def _deciding(task: Task, ensemble: Ensemble, peaked: Mapping[str, Fit]) -> Predictor | None:
    """The best of the `peaked` members if they lead the blend, or for classes do nearly as well."""
    if not peaked:
        return None
    best, spread = (
        min(peaked.values(), key=task.error),
        task.error(fit_constant(task.y, task.weights, task.folds)),
    )
    leads = sum(ensemble.shares.get(name, 0) for name in peaked) > 1 / 3
    level = task.loss == "brier" and spread - task.error(best) > 0.85 * (spread - task.error(ensemble))
    return best.predictor if leads or level else None


def fit_stack(
    encoder: BagEncoder, task: Task, sizes: Floats, *, without: Collection[str] = (), verbose: bool = False
) -> StackFit:
    members = [
        {name: each for name, each in stage.items() if name not in without}
        for stage in bag_members(encoder.representations)
    ]
    bounds, shrinkage = natural_bounds(task.y), _SHRINKAGE_FOR_CLASSES if task.loss == "brier" else _SHRINKAGE
    fits = fit_members(task, *members, verbose=verbose)
    learned = {name for name, each in encoder.representations.items() if each.predicts}
    ensemble = blend_members(task, _admitted(task, fits, learned), bounds=bounds, shrinkage=shrinkage)
    if task.loss == "squared" and not np.isnan(ensemble.held_out).any():
        # The trees' median falls short of the mean of skewed labels, and bounds cut off one side.
        shift = np.average(task.y - ensemble.held_out, axis=0, weights=task.weights)
        blend = replace(ensemble.predictor, offset=ensemble.predictor.offset + shift)
        ensemble = replace(ensemble, predictor=blend, held_out=(ensemble.held_out + shift).clip(*bounds))
    peaked = {
        name: fits[name] for name in fits if name in learned and encoder.representations[name].is_maximum
    }
    maxima = tuple(k for k, name in enumerate(ensemble.used) if name in peaked)
    deciding = _deciding(task, ensemble, peaked)
    read = {*ensemble.used, *(name for name, fit in peaked.items() if fit.predictor is deciding)}
    return StackFit(
        Stack(encoder.muted(learned - read), ensemble.predictor, bounds, maxima, deciding),
        task,
        ensemble,
        sizes,
    )
