"""The variance of the noise alone, for a model whose mean and error scale are already fitted.

The targets are those of `PropertyRegressor("variance")`. They are regressed on a row, its mean and scale.
"""

from dataclasses import replace

from bagwise.data.arrays import Bools, Floats
from bagwise.learners.crossfit import tempered
from bagwise.learners.splines.learner import Splines
from bagwise.learners.trend import for_later_items
from bagwise.multiobs.components import fit_component
from bagwise.multiobs.design.plan import Design
from bagwise.multiobs.design.points import DesignPoints, pool_replicates
from bagwise.multiobs.properties.statistics import POSITIVE, Variance
from bagwise.multiobs.targets.automatic import AutomaticTargets
from bagwise.multiobs.targets.centers import Center, Centers
from bagwise.multiobs.targets.sources import Targets, with_pure_error
from bagwise.predictors.algebra import chain
from bagwise.predictors.base import Predictor

# A variance needs two degrees of freedom beyond a mean and a slope.
_FEWEST_LABELS = 4
# Beyond this many targets the scale carries the steps and interactions, and additive splines do the rest.
_MANY_TARGETS = 12_000


class _GivenCenters(Centers):
    """Centres that fit nothing. The smooth one serves a rough mean, where trees leave jagged residuals."""

    def __init__(self, points: DesignPoints, best: Center, smooth: Center) -> None:
        super().__init__(points, False, best)
        self.smooth = smooth

    def additive(self) -> None:
        return None


def study_noise(
    design: Design, means: Floats, known: Bools, excess: Floats, n_jobs: int
) -> tuple[DesignPoints, Targets] | None:
    """Targets for the variance; None for few rows.

    `means` has two columns, held out where `known`: the best prediction of each row, and a smooth one. For
    `excess`, see `Center`.
    """
    rows = replace(design.rows, weights=tempered(design.rows.weights))
    points = pool_replicates(replace(design, rows=rows), n_jobs=n_jobs)
    sizes = points.sets.sizes[known[points.rows]]
    if len(sizes) < 2 or sizes.sum() < _FEWEST_LABELS:
        return None
    best, smooth = (
        Center(chain(), column[points.rows, None], known[points.rows], excess[points.rows, None])
        for column in means.T
    )
    targets = AutomaticTargets(_GivenCenters(points, best, smooth), None).targets(Variance())
    return points, with_pure_error(targets, points, Variance())


def fit_noise(points: DesignPoints, targets: Targets, summary: Floats, n_jobs: int | None) -> Predictor:
    """`summary` has each row's held-out mean, and the logarithm of its scale."""
    task = targets.task(points, points.features.joined(summary[points.rows]))
    task, muting = for_later_items(replace(task, n_jobs=n_jobs), n_fitted=summary.shape[1])
    if len(task) < _MANY_TARGETS or not task.y.any():
        return chain(muting, fit_component(task, POSITIVE).predictor)
    return chain(muting, Splines(surfaces=False)(replace(task, folds=[], loss="gamma")).predictor)
