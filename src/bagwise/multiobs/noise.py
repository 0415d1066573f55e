"""The variance of the noise alone, for a model whose mean and error scale are already fitted.

The targets are those of `PropertyRegressor("variance")`. They are regressed on a row, its mean and scale.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from bagwise.data.arrays import Bools, Floats
from bagwise.learners.crossfit import tempered
from bagwise.learners.splines import fit_splines
from bagwise.multiobs.automatic import AutomaticTargets
from bagwise.multiobs.centers import Center, Centers
from bagwise.multiobs.components import fit_component
from bagwise.multiobs.design import Design
from bagwise.multiobs.features import Features
from bagwise.multiobs.models import Member, Mixture
from bagwise.multiobs.sites import Training, gather_sites
from bagwise.multiobs.statistics import POSITIVE, Variance
from bagwise.multiobs.targets import Targets, with_pure_error

# A variance needs two degrees of freedom beyond a mean and a slope.
_FEWEST_LABELS = 4
# Beyond this many targets the scale carries the steps and interactions, and additive splines do the rest.
_MANY_TARGETS = 12_000


class _GivenCenters(Centers):
    """Centres that fit nothing. The smooth one serves a rough mean, where trees leave jagged residuals."""

    def __init__(self, training: Training, best: Center, smooth: Center) -> None:
        super().__init__(training, False, best)
        self.smooth = smooth

    def additive(self) -> None:
        return None


def _extended(features: Features, means: Floats, scales: Floats) -> Features:
    return features.joined(np.column_stack([means, np.log(scales)]), alone=False)


def study_noise(
    design: Design, means: Floats, known: Bools, excess: Floats, n_jobs: int
) -> tuple[Training, Targets] | None:
    """Targets for the variance; None for few rows.

    `means` has two columns, held out where `known`: the best prediction of each row, and a smooth one. For
    `excess`, see `Center`.
    """
    sites = gather_sites(replace(design, rows=replace(design.rows, weights=tempered(design.rows.weights))))
    sizes = sites.sets.sizes[known[sites.rows]]
    if len(sizes) < 2 or sizes.sum() < _FEWEST_LABELS:
        return None
    training = Training.of(design, sites, n_jobs)
    best, smooth = (
        Center((), column[sites.rows, None], known[sites.rows], excess[sites.rows, None])
        for column in means.T
    )
    targets = AutomaticTargets(training, _GivenCenters(training, best, smooth), None).targets(Variance())
    return training, with_pure_error(targets, sites, Variance(), training.rng())


def fit_noise(study: tuple[Training, Targets], means: Floats, scales: Floats, n_jobs: int | None) -> Mixture:
    """From each row's held-out mean and scale."""
    training, targets = replace(study[0], n_jobs=n_jobs), study[1]
    rows = training.sites.rows[targets.sites]
    features = _extended(training.features.take(targets.sites), means[rows], scales[rows])
    features, idle = training.for_later_rows(features, targets.sites, targets.values, targets.weights)
    if len(rows) < _MANY_TARGETS or not targets.values.any():
        return replace(fit_component(training, features, targets, POSITIVE, None).predictor, muted=idle)
    X, sources = features.for_splines
    options: dict[str, Any] = {"sources": sources, "blocks": targets.blocks, "surfaces": False}
    fit = fit_splines(X, targets.values, targets.weights, [], link="log", **options)
    return Mixture((Member((fit.predictor,), "log"),), muted=idle)


def predict_noise(
    model: Mixture, features: Features, means: Floats, scales: Floats, n_jobs: int | None
) -> Floats:
    return model.predict(_extended(features, means, scales), n_jobs)[:, 0]
