"""Splines and random effects for a task."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bagwise.data.arrays import Floats, Ints
from bagwise.learners.crossfit import CrossFit, FoldList, pool_held_out
from bagwise.learners.features import Features
from bagwise.learners.splines.basis import FACTOR
from bagwise.learners.splines.fitting import fit_level_effects, fit_splines
from bagwise.learners.task import Fit, Task, fit_on
from bagwise.predictors.splines import Spline
from bagwise.runtime.threads import thread_map

# On fewer rows than this, terms that were chosen with a fold in sight would flatter its predictions.
_FEW_ROWS = 1500


def coded(features: Features) -> tuple[Floats, Ints]:
    """The columns and their sources as `fit_splines` takes them."""
    columns = features.views["coded"]
    return features["coded"], np.where(features.categorical[columns], FACTOR, features.sources[columns])


@dataclass(frozen=True)
class Splines:
    """Curves, random effects and `surfaces`, for one output. If `nested`, each fold chooses its terms."""

    surfaces: bool = True
    nested: bool = False

    def __call__(self, task: Task) -> Fit:
        (X, sources), y = coded(task.features), task.y[:, 0]

        def fit(rows: Ints | slice, folds: FoldList) -> CrossFit[Spline]:
            blocks = None if task.blocks is None else task.blocks[rows]
            options: dict[str, Any] = {"sources": sources, "blocks": blocks, "surfaces": self.surfaces}
            return fit_splines(
                X[rows], y[rows], task.weights[rows], folds, link=task.link, n_jobs=task.n_jobs, **options
            )

        if self.nested and len(task) <= _FEW_ROWS:
            tested = thread_map(
                lambda fold: fit(fold[0], []).predictor.predict(X[fold[1]]), task.folds, task.n_jobs
            )
            scores = CrossFit(fit(slice(None), []).predictor, pool_held_out(len(y), task.folds, tested))
        else:
            scores = fit(slice(None), task.folds)
        return fit_on(task.features.views["coded"], scores, task.link)


def level_effects(task: Task) -> tuple[Task, Fit | None]:
    """The task without its large categories; and unless they are idle, their random effects."""
    features, columns = task.features, task.features.views["coded"]
    if not features.categorical[columns].any():
        return task, None
    rest = replace(
        task,
        features=replace(
            features, views={**features.views, "coded": columns[~features.categorical[columns]]}
        ),
    )
    X, sources = coded(features)
    fit = (
        fit_level_effects(X, task.y[:, 0], task.weights, task.folds, sources, task.link)
        if np.ptp(task.y)
        else None
    )
    return rest, None if fit is None else fit_on(columns, fit, task.link)
