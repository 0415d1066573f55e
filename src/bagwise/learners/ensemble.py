"""The one ensemble: learners and a loss in, one predictor out."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bagwise.data.arrays import Floats
from bagwise.data.progress import report
from bagwise.learners.blending import Blend, blend_weights, fit_blend, fit_credibility
from bagwise.learners.crossfit import CrossFit, fit_constant
from bagwise.learners.task import Fit, Learner, Task
from bagwise.predictors.algebra import Sum
from bagwise.runtime.threads import in_lanes, resolve_n_jobs

# From this many items on, learners run one after the other, so that their working memory does not add up.
_MANY_ITEMS = 10_000


@dataclass(frozen=True)
class Ensemble(CrossFit[Sum]):
    """With the `fits` of all members that were tried, and the `shares` of those and of the constant.

    The predictor's parts are those of the members `used`.
    """

    fits: Mapping[str, Fit]
    shares: dict[str, float]
    used: list[str]


def fit_members(task: Task, *stages: Mapping[str, Learner], verbose: bool = False) -> dict[str, Fit]:
    """The task's earlier fits, and those of the learners that suit it. A stage sees the stages before."""
    fits = dict(task.earlier)
    for stage in stages:
        n_threads = resolve_n_jobs(task.n_jobs)
        n_lanes = min(2, n_threads, len(stage)) if len(task) < _MANY_ITEMS else 1
        shared = replace(task, earlier=dict(fits), n_jobs=n_threads // max(1, n_lanes))

        def fit(member: tuple[str, Learner], task: Task = shared) -> Fit | None:
            found = member[1](task)
            report(verbose and found is not None, f"Fitted {member[0]}")
            return found

        found = in_lanes(fit, stage.items(), n_lanes)
        fits |= {name: each for name, each in zip(stage, found, strict=True) if each is not None}
    return fits


def recentred(task: Task, fit: Fit) -> Floats:
    """See `HoldOut.recentred`."""
    return (
        fit.held_out if fit.hold_out is None else fit.hold_out.recentred(fit.held_out, task.y, task.weights)
    )


def _weigh(
    task: Task, candidates: Floats, y: Floats, prior: Floats, shrinkage: float, precisions: Floats | float
) -> CrossFit[Blend]:
    """The best blend, drawn to the `prior` shares as far as its gain may be chance."""
    weights = task.weights
    if task.loss == "gamma":  # Errors count between their own size and their size relative to the prediction.
        least = np.nan_to_num(candidates[:, 0, :-1].min(axis=1))
        weights = weights / (least / np.average(y[:, 0], weights=weights) + 0.1)
    fit = fit_blend(candidates, y, weights * precisions, task.folds, loss=task.loss, shrinkage=shrinkage)
    if task.loss == "brier":  # Classes are drawn to their base rates once they are calibrated.
        return fit
    units = task.blocks if task.validation.units is None else task.validation.units
    loss = "absolute" if task.loss == "absolute" else "squared"
    belief = fit_credibility(fit.held_out, candidates @ prior, y, weights, task.folds, units, loss)
    best, trust = fit.predictor, belief.predictor
    scaled = trust * best.slope * best.shares + (1 - trust) * prior
    slope = scaled.sum(keepdims=True)
    return CrossFit(Blend(scaled / slope, slope, trust * best.offset), belief.held_out)


def blend_members(
    task: Task,
    fits: Mapping[str, Fit],
    *,
    baseline: Sequence[str] = (),
    bounds: Floats | tuple[float, float] = (-np.inf, np.inf),
    shrinkage: float = 1.0,
    precisions: Floats | float = 1.0,
) -> Ensemble:
    """Weigh the members and the constant by their held-out predictions, which are held within the `bounds`.

    Unless the evidence is against it, the result stays near the mean of the `baseline` members or, without
    any, the constant. Classes share their weights, so that their shares still sum to one; targets each have
    their own. The members are judged most on items with high `precisions`. See `blend_weights` for
    `shrinkage`.
    """
    names, y, classes = [*fits, "constant"], task.y, task.loss == "brier"
    level = fit_constant(y, task.weights, task.folds, task.loss)
    # Recentring moves a prediction by 1/n of its label: nothing to a class, but much to a precise amount.
    votes = [recentred(task, fit) if classes else fit.held_out for fit in fits.values()]
    votes.append(np.broadcast_to(level.predictor, y.shape) if classes else level.held_out)
    candidates = np.dstack([vote.clip(*bounds) for vote in votes])
    prior = np.isin(names, baseline or "constant").astype(float)
    prior /= prior.sum()
    if len(fits) <= min(1, len(baseline)):
        unchanged = Blend(prior, np.ones(y.shape[1]), np.zeros(y.shape[1]))
        weighed = [CrossFit(unchanged, unchanged.apply(candidates))]
    else:
        outputs = [slice(None)] if classes else [slice(k, k + 1) for k in range(y.shape[1])]
        weighed = [_weigh(task, candidates[:, k], y[:, k], prior, shrinkage, precisions) for k in outputs]
    # A member that corrects others passes its weight on to them too.
    mixing = np.eye(len(names))
    for row, fit in zip(mixing, fits.values(), strict=False):
        row += [fit.base.get(name, 0) for name in names]
    shares = np.array([each.predictor.shares for each in weighed]) @ mixing
    slope, offset = np.hstack([(each.predictor.slope, each.predictor.offset) for each in weighed])
    weights, held_out = slope[:, None] * shares, np.hstack([each.held_out for each in weighed])
    used = np.flatnonzero(np.abs(weights[:, :-1]).max(axis=0) > 1e-9)
    parts = tuple(fits[names[k]].predictor for k in used)
    predictor = Sum(parts, weights[:, used], offset + weights[:, -1] * level.predictor)
    by_name = dict(zip(names, shares.mean(axis=0).tolist(), strict=True))
    return Ensemble(predictor, held_out.clip(*bounds), fits, by_name, [names[k] for k in used])


def correcting(smooth: Collection[str], learner: Learner, against: Collection[str] | None = None) -> Learner:
    """A learner of what the members in `smooth` leave, at the shares that they earn `against` others.

    By default, those are all earlier members.
    """

    def correct(task: Task) -> Fit | None:
        rivals = [name for name in task.earlier if against is None or name in (*smooth, *against)]
        shares = blend_weights(
            np.dstack([task.earlier[name].held_out for name in rivals]), task.y, task.weights
        )
        base = {name: float(share) for name, share in zip(rivals, shares, strict=True) if name in smooth}
        start = sum(share * task.filled(task.earlier[name]) for name, share in base.items())
        fit = learner(replace(task, y=task.y - start))
        return None if fit is None else replace(fit, held_out=start + fit.held_out, base=base, hold_out=None)

    return correct
