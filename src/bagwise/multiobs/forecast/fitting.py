"""Fitting a `Forecaster`: the mean, then the size of its held-out errors, then the noise among those."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from bagwise.data.arrays import Bools, Floats, Ints
from bagwise.data.equality import first_of, in_order
from bagwise.data.progress import report
from bagwise.data.segments import spread_positions
from bagwise.learners.crossfit import CrossFit, unit_weights
from bagwise.learners.ensemble import Ensemble, blend_members, correcting, fit_members
from bagwise.learners.process.fitting import GaussianProcess
from bagwise.learners.registry import stages
from bagwise.learners.splines.fitting import fit_splines
from bagwise.learners.splines.learner import Splines, level_effects
from bagwise.learners.task import Fit, Task, only_if, with_effort
from bagwise.learners.trees.boosting import Boosting
from bagwise.learners.trees.forest import Forest
from bagwise.learners.trend import for_later_items
from bagwise.multiobs.design.plan import Design
from bagwise.multiobs.design.points import DesignPoints, pool_runs
from bagwise.multiobs.forecast.model import RESOLUTION, Forecaster
from bagwise.multiobs.forecast.noise import fit_noise, study_noise
from bagwise.multiobs.forecast.revisits import fit_revisits
from bagwise.multiobs.forecast.shapes import LeftOut, ShapeStudy
from bagwise.multiobs.forecast.visited import Revisits, Visited
from bagwise.predictors.algebra import Apply, Join, Select, added, affine, chain
from bagwise.predictors.base import Predictor
from bagwise.predictors.kernels import Drift
from bagwise.runtime.threads import in_lanes, resolve_n_jobs
from bagwise.uncertainty.disagreement import Disagreement, fit_disagreement
from bagwise.uncertainty.errors import ErrorModel, cross_fit_errors
from bagwise.uncertainty.support import infer_support
from bagwise.uncertainty.target import Target, luck, plan_target

_N_DONORS = 32
_FEWEST_FOR_SPLINES, _WIDEST_FOR_SPLINES, _MANY_POINTS = 40, 32, 10_000
# With effects more uncertain than this, a level's few rows are predicted from each other. Their errors then
# mirror each other, which would pass for a noise of that level's own.
_SPARSE = 0.35


def _standardize(labels: Floats) -> tuple[float, float]:
    """A centre and a unit for the labels."""
    center = float(np.quantile(labels, 0.5, method="lower"))
    if not (reach := float(np.abs(labels - center).max())):
        return center, abs(center) or 1.0
    return center, reach * float(np.std((labels - center) / reach))


def _suits_splines(task: Task) -> bool:
    return (
        _FEWEST_FOR_SPLINES <= len(task) < _MANY_POINTS
        and 0 < len(task.features.views["coded"]) <= _WIDEST_FOR_SPLINES
    )


def _precisions(task: Task, mean: Floats, disagreement: Floats) -> Floats:
    """Factors under which errors count about in proportion to their expected size, as in a likelihood."""
    known, weights = np.flatnonzero(~np.isnan(mean[:, 0])), np.ones(len(task))
    X, sizes, some = (
        np.hstack([mean, disagreement])[known],
        np.abs(task.y - mean)[known, 0],
        1 + len(known) // 3000,
    )
    if len(known) >= 50 and sizes.any():
        pilot = fit_splines(
            X[::some], sizes[::some] / sizes.mean() + 0.01, None, [], link="log", surfaces=False
        )
        variances = np.exp(2 * pilot.predictor.predict(X)[:, 0])
        weights[known] /= variances / variances.mean() + 0.15
    return weights


def _fit_mean(task: Task) -> tuple[Ensemble, CrossFit[Disagreement]]:
    """Boosting starts from the share that the process earns against the forest.

    Where the function is smooth, the trees only correct it, and stop early.
    """
    cautious = Boosting({"feature_fraction": 1, "feature_fraction_bynode": 0.7, "lambda_l2": 5})
    members = stages(
        {
            "kernel": GaussianProcess(),
            "splines": only_if(_suits_splines, Splines(nested=True)),
            "forest": with_effort(0.45, Forest()),
        },
        {"boosting": correcting(["kernel"], cautious, against=["forest"])},
        without=("lasso", "ridge"),
    )
    fits = fit_members(task, *members)
    disagreement = fit_disagreement(task, fits["kernel"], fits["forest"])
    precisions = _precisions(task, blend_members(task, fits).held_out, disagreement.held_out)
    return blend_members(task, fits, precisions=precisions), disagreement


def _error_features(task: Task, summary: Floats, levels: Fit | None) -> tuple[Floats, Ints, Predictor]:
    """What may foretell an error; which of it is large categories; how to get it for a row and `summary`."""
    features, width = task.features, task.features.width
    columns = features.views["coded"]
    chosen = Select(np.r_[width + np.arange(summary.shape[1]), columns])
    values = chosen.predict(np.hstack([features.values, summary]))
    factors = summary.shape[1] + np.flatnonzero(features.categorical[columns])
    if levels is None:
        return values, factors, chosen
    if np.median(levels.detail.excess) > _SPARSE:
        values[:, factors] = -1
    # Without this, the scale would learn which levels were unseen in their folds, as none now is.
    uncertain = chain(Select(columns), levels.detail.variances, affine(1.0, 1.0), Apply("log"))
    held_out = np.log1p(levels.detail.excess / unit_weights(task.weights, len(task)))
    return np.column_stack([values, held_out]), factors, Join((chosen, uncertain))


@dataclass(frozen=True)
class _ErrorFit:
    """With each point's held-out `scales` and the `features` of its shape; and the errors of revisits."""

    model: ErrorModel
    scales: Floats
    features: Floats
    revisits: tuple[Revisits, LeftOut] | None


def _fit_errors(
    design: Design, points: DesignPoints, summary: Floats, tested: Bools, levels: Fit | None, target: Target
) -> _ErrorFit:
    """The `summary`'s first column is the mean."""
    sets, validation, codes = points.sets, points.validation, in_order(design.points[points.rows])
    residuals, weights = sets.labels[:, 0] - summary[sets.owners, 0], points.label_weights
    if (exposure := design.rows.exposure) is not None:
        residuals = residuals / luck(target.half_exposure, exposure[points.label_rows])
        weights = weights / exposure[points.label_rows]
    task = for_later_items(points.task(points.mean(np.abs(residuals))))[0]
    (X, factors, reader), revisits = _error_features(task, summary, levels), None
    # Unless replicates were declared otherwise, a later row with the same X is one more draw there.
    if (
        exposure is None
        and not validation.forward
        and tested.all()
        and codes.any()
        and (codes == in_order(design.items[points.rows])).all()
    ):
        groups = None if design.rows.groups is None else design.rows.groups[points.rows]
        labelled = (X, sets, weights, validation.seed, points.n_jobs)
        revisits = fit_revisits(*labelled, points=codes, groups=groups, factors=factors)
    fit = cross_fit_errors(
        X,
        np.where(tested[sets.owners], residuals, np.nan),
        weights * sets.counts / (1 if revisits is None else sets.sizes[sets.owners]),
        points.folds,
        groups=validation.units,
        crossed=validation.crossed,
        owners=sets.owners,
        factors=factors,
        resolution=RESOLUTION,
        random_state=validation.seed,
        n_jobs=points.n_jobs,
    )
    fit.held_out[~tested] = fit.predictor.scale.predict(X[~tested], points.n_jobs)
    model = replace(fit.predictor, scale=chain(reader, fit.predictor.scale))
    features = X[:, summary.shape[1] :][:, : len(task.features.views["coded"])]
    return _ErrorFit(model, fit.held_out[:, 0], features, revisits)


def _fit_errors_and_noise(
    design: Design,
    points: DesignPoints,
    summary: Floats,
    smooth: Floats,
    tested: Bools,
    levels: Fit | None,
    target: Target,
) -> tuple[_ErrorFit, Predictor | None]:
    """The noise's targets need only the means, so they are made beside the model of the errors."""
    if design.rows.exposure is not None:  # No two labels share a distribution.
        return _fit_errors(design, points, summary, tested, levels, target), None
    at, n_threads = points.of_rows(), resolve_n_jobs(points.n_jobs)
    n_lanes, plan = min(2, n_threads), design.validation
    # The noise is learned from tested rows alone, and a split or two leave none of those to train on.
    if len(points.folds) <= 2 and not tested.all():
        plan = replace(plan, splits=None, forward=False)
    means, each = np.c_[summary[:, 0], smooth][at], n_threads // n_lanes
    excess = np.zeros(len(at)) if levels is None else levels.detail.excess[at]
    slower = replace(points, n_jobs=each).seen_as(points.features)
    jobs: list[Callable[[], Any]] = [
        partial(_fit_errors, design, slower, summary, tested, levels, target),
        partial(study_noise, replace(design, validation=plan), means, tested[at], excess, each),
    ]
    errors, study = in_lanes(lambda job: job(), jobs, n_lanes)
    more = np.c_[summary[:, 0], np.log(errors.scales)][at]
    return errors, study and fit_noise(study[0], study[1], more, n_threads)


def _fit_shapes(study: ShapeStudy, errors: _ErrorFit, means: Floats, target: Target) -> Target:
    """`means` are the points' held-out ones, or NaN."""
    entries = np.flatnonzero(~np.isnan(means[study.points.sets.owners]))
    owners = study.points.sets.owners[entries]
    left_out = LeftOut(entries, means[owners], errors.model.errors(errors.scales[owners]))
    shapes = [study.at_new_points(left_out, target)]
    if errors.revisits is not None:
        shapes.append(study.at_visited_points(errors.revisits[1], target))
    return replace(target, shapes=tuple(shapes))


def fit_forecaster(
    design: Design, support: Any, n_jobs: int, verbose: bool
) -> tuple[CrossFit[Forecaster], Target, dict[str, float]]:
    """The models, with each row's held-out rate; the labels' support and shapes; and the members' shares."""
    given, groups, design = design.labels, design.rows.groups, design.in_rates()
    support = infer_support(
        given.labels[:, 0], given.counts, None if groups is None else groups[given.owners], support
    )
    rows, (center, unit) = design.rows, _standardize(design.labels.labels[:, 0])
    design = replace(design, labels=replace(design.labels, labels=(design.labels.labels - center) / unit))
    points = pool_runs(design, n_jobs)
    report(verbose, f"Fitting the mean at {len(points):,} design points")
    task, codes = points.task(points.mean(points.sets.labels[:, 0])), in_order(design.points[points.rows])
    # Runs of one point share whatever no curve explains, so they are not several witnesses to a curve.
    task = replace(task, blocks=codes if codes.max() + 1 < len(codes) else None)
    task, muting = for_later_items(task, steady=False)
    task, levels = level_effects(task)
    offsets = np.zeros(task.y.shape) if levels is None else levels.held_out
    ensemble, disagreement = _fit_mean(replace(task, y=task.y - offsets))
    process, tested = ensemble.fits["kernel"], ~np.isnan(ensemble.held_out[:, 0])
    disagreement.held_out[~tested] = disagreement.held_out[tested].mean(axis=0)
    summary, smooth = (
        np.c_[task.filled(ensemble) + offsets, disagreement.held_out],
        task.filled(process) + offsets,
    )

    report(verbose, "Calibrating its errors, and telling the noise from them")
    means, sets = np.where(tested, summary[:, 0], np.nan), points.sets
    labels = given.labels[np.argsort(points.of_rows()[given.owners], kind="stable"), 0]
    exposure = None if rows.exposure is None else rows.exposure[points.label_rows]
    exposed = 1 if exposure is None else exposure
    held_out, weights = center + unit * means[sets.owners], points.label_weights * sets.counts / exposed
    target = plan_target(support, labels / exposed, held_out, weights, exposure, means=True)
    errors, noise = _fit_errors_and_noise(design, points, summary, smooth, tested, levels, target)
    report(verbose, "Learning the shape of the distribution")
    target = _fit_shapes(ShapeStudy(points, errors.features, labels, center, unit), errors, means, target)
    revisits = None if errors.revisits is None else errors.revisits[0]
    mean = chain(
        muting, ensemble.predictor if levels is None else added(ensemble.predictor, levels.predictor)
    )
    drift = chain(Select(task.features.views["dense"]), Drift(process.detail.predictor))
    visited = Visited.record(rows.values[points.rows[first := first_of(codes)]], summary[first, 1:], revisits)
    donors = rows.values[points.rows[spread_positions(len(points), _N_DONORS, task.seed)]]
    parts = mean, disagreement.predictor, errors.model, drift, visited, noise, donors
    model = Forecaster(center, unit, *parts, points.features.views["coded"])
    held_out = np.append(means, np.nan)[points.of_rows()[design.originals]]
    return CrossFit(model, center + unit * held_out[:, None]), target, ensemble.shares
