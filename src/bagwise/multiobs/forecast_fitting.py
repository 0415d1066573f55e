"""Fitting a `Forecaster`: the mean, then the size of its held-out errors, then the noise among those."""

from dataclasses import replace
from functools import partial

import numpy as np

from bagwise.data.arrays import Floats, Ints
from bagwise.data.equality import first_of
from bagwise.data.progress import report
from bagwise.distribution.encoding import spread_positions
from bagwise.learners.crossfit import CrossFit, alongside, unit_weights
from bagwise.learners.error_scale import ErrorModel, cross_fit_errors
from bagwise.learners.levels import LevelFit
from bagwise.learners.mean import MeanFit, Task, fit_mean
from bagwise.learners.spline_terms import FACTOR
from bagwise.learners.splines import fit_level_effects
from bagwise.multiobs.design import Design
from bagwise.multiobs.features import Features
from bagwise.multiobs.forecast import RESOLUTION, Forecaster
from bagwise.multiobs.noise import fit_noise, study_noise
from bagwise.multiobs.places import Places, gather_places
from bagwise.multiobs.revisits import fit_revisits
from bagwise.multiobs.visited import Revisits, Visited

# The mean and the two doubts about it come before a row's own columns among the clues to its error.
_N_SUMMARIES = 3
_N_DONORS = 32
# With more doubt than this, a level's few rows are predicted from each other. Their errors then mirror each
# other, which would pass for a noise of that level's own.
_SPARSE = 0.35


def _standardize(labels: Floats) -> tuple[float, float]:
    """A centre and a unit for the labels."""
    center = float(np.quantile(labels, 0.5, method="lower"))
    if not (reach := float(np.abs(labels - center).max())):
        return center, abs(center) or 1.0
    return center, reach * float(np.std((labels - center) / reach))


def _for_later_rows(features: Features, y: Floats, places: Places, steady: bool) -> Features:
    """The mean's and the scale's learners ignore a constant column, so one need not be muted again later."""
    if not places.validation.forward:
        return features
    return features.for_later_rows(y, places.masses, places.folds, steady=steady)[0]


def _fit_mean(places: Places, features: Features, n_jobs: int | None) -> tuple[MeanFit, LevelFit | None]:
    """The effects of large categories, and a model of the rest. Held-out means hold both."""
    sets, validation = places.sets, places.validation
    means = places.mean(sets.labels[:, 0])
    within = (
        sets.counts @ (sets.labels[:, 0] - means[sets.owners]) ** 2 / max(1, sets.sizes.sum() - len(places))
    )
    features = _for_later_rows(features, means, places, steady=False)
    coded, sources = features.for_splines
    levels = fit_level_effects(coded, means, places.masses, places.folds, sources) if np.ptp(means) else None
    offsets = np.zeros(len(means)) if levels is None else levels.held_out[:, 0]
    views = (features.plain, features.categorical, features.dense, sources[: len(features.sources)])
    labelled = (means - offsets, sets.mean(places.weights), sets.sizes, float(within))
    fit = fit_mean(
        Task(*views, *labelled, places.folds, validation.independent, validation.seed, validation.units),
        n_jobs,
    )
    # A place that no fold tests gets its fitted mean and average doubts.
    summary, untested = fit.held_out.copy(), np.isnan(fit.held_out[:, 0])
    plain, dense = features.plain[untested], features.dense[untested]
    summary[untested, :1] = fit.predictor.predict(plain, dense, n_jobs, doubts=False)
    summary[untested, 1:] = summary[~untested, 1:].mean(axis=0)
    summary[:, 0] += offsets
    return MeanFit(fit.predictor, summary, fit.smooth + offsets), levels


def _fit_errors(
    places: Places, clues: Floats, factors: Ints, by_place: bool, n_jobs: int
) -> CrossFit[ErrorModel]:
    """The errors at new places, whose first clue is the mean. Each label counts once, or else each place."""
    sets, validation, tested = places.sets, places.validation, places.tested
    fit = cross_fit_errors(
        clues,
        sets.labels[:, 0] - np.where(tested, clues[:, 0], np.nan)[sets.owners],
        places.weights * sets.counts / (sets.sizes[sets.owners] if by_place else 1),
        places.folds,
        groups=validation.units,
        crossed=validation.crossed,
        owners=sets.owners,
        factors=factors,
        resolution=RESOLUTION,
        random_state=validation.seed,
        n_jobs=n_jobs,
    )
    fit.held_out[~tested, 0] = fit.predictor.scale.predict(clues[~tested], n_jobs)
    return fit


def _fit_errors_and_revisits(
    design: Design, places: Places, features: Features, summary: Floats, levels: LevelFit | None, n_jobs: int
) -> tuple[CrossFit[ErrorModel], Revisits | None]:
    sizes = places.mean(np.abs(places.sets.labels[:, 0] - summary[places.sets.owners, 0]))
    coded, sources = _for_later_rows(features, sizes, places, steady=True).for_splines
    clues, factors = np.hstack([summary, coded]), _N_SUMMARIES + np.flatnonzero(sources == FACTOR)
    if (
        levels is not None
    ):  # Or the scale would learn which levels were unseen in their folds, as none now is.
        clues = np.column_stack([clues, np.log1p(levels.excess / unit_weights(places.masses, len(places)))])
        if np.median(levels.excess) > _SPARSE:
            clues[:, factors] = -1
    revisits, groups = None, None if design.rows.groups is None else design.rows.groups[places.rows]
    if places.recurring and places.tested.all():
        labelled = (clues, places.sets, places.weights, places.validation.seed, n_jobs)
        revisits = fit_revisits(*labelled, points=places.points, groups=groups, factors=factors)
    return _fit_errors(places, clues, factors, revisits is not None, n_jobs), revisits


def fit_forecaster(design: Design, n_jobs: int | None, verbose: bool) -> CrossFit[Forecaster]:
    """The models, and each row's held-out mean."""
    rows, (center, unit) = design.rows, _standardize(design.labels.labels[:, 0])
    design = replace(design, labels=replace(design.labels, labels=(design.labels.labels - center) / unit))
    places = gather_places(design)
    features, at = rows.row_encoder.features(rows.values[places.rows]), places.of_row
    report(verbose, f"Fitting the mean at {len(places):,} places")
    mean, levels = _fit_mean(places, features, n_jobs)
    summary, known = mean.held_out, places.tested

    report(verbose, "Calibrating its errors, and telling the noise from them")
    # The noise is learned from tested rows alone, and a split or two leave none of those to train on.
    plan = (
        design.validation
        if len(places.folds) > 2 or known.all()
        else replace(design.validation, splits=None, forward=False)
    )
    means = np.c_[summary[:, 0], mean.smooth][at]
    excess = np.zeros(len(at)) if levels is None else levels.excess[at]
    calibrated, study = alongside(
        partial(_fit_errors_and_revisits, design, places, features, summary, levels),
        partial(study_noise, replace(design, validation=plan), means, known[at], excess),
        n_jobs,
    )
    (errors, revisits), first = calibrated, first_of(places.points)
    visited = Visited.record(rows.values[places.rows[first]], summary[first, 1:], revisits)
    noise = None if study is None else fit_noise(study, summary[at, 0], errors.held_out[at, 0], n_jobs)
    donors = rows.values[places.rows[spread_positions(len(places), _N_DONORS, places.validation.seed)]]
    effects = (None, donors, None) if levels is None else (levels.predictor, donors, levels.doubts)
    held_out = (
        center + unit * np.append(np.where(known, summary[:, 0], np.nan), np.nan)[at[design.originals], None]
    )
    return CrossFit(
        Forecaster(center, unit, mean.predictor, errors.predictor, visited, noise, *effects), held_out
    )
