"""The one protocol of learners: a task in; a predictor and held-out predictions out."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bagwise.data.arrays import Floats, Ints
from bagwise.data.splits import Folds, restrict_folds
from bagwise.data.validation import Validation
from bagwise.learners.crossfit import CrossFit, HoldOut, best_constant, pool_held_out
from bagwise.learners.features import Features
from bagwise.predictors.algebra import Apply, Select, chain, constant
from bagwise.predictors.base import Predictor
from bagwise.runtime.threads import thread_map

# The inverse of each link: from a raw score to the label's scale.
RESPONSES = {"identity": "identity", "log": "exp", "logit": "expit", "softmax": "softmax"}


@dataclass(frozen=True, kw_only=True)
class Fit(CrossFit[Predictor]):
    """A predictor of all columns of the features, and held-out predictions, both on the labels' scale.

    A learner that starts from its training items' mean says how it did `hold_out` items. One that corrects
    earlier fits names their shares in its `base`, which is in its held-out predictions and not in its
    predictor. `detail` is whatever else it found.
    """

    hold_out: HoldOut | None = None
    base: Mapping[str, float] = field(default_factory=dict)
    detail: Any = None


@dataclass(frozen=True, eq=False)
class Task:
    """Labels `y`, with a column per output, to predict from `features` under positive `weights`.

    The `loss` is "squared" or "absolute"; "gamma" for positive amounts; "log" for a share; or "brier" for the
    indicators of classes. Items in one of the `blocks` may err together. `effort` multiplies a learner's
    work. `earlier` holds the fits of an ensemble's earlier stages.
    """

    features: Features
    y: Floats
    weights: Floats
    validation: Validation
    folds: Folds
    loss: str = "squared"
    blocks: Ints | None = None
    effort: float = 1.0
    n_jobs: int | None = 1
    earlier: Mapping[str, Fit] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.y)

    @property
    def seed(self) -> int:
        return self.validation.seed

    @property
    def link(self) -> str:
        return {"gamma": "log", "log": "logit"}.get(self.loss, "identity")

    def take(self, items: Ints, features: Features | None = None) -> Task:
        """The task of these items, or of their own `features`. One that is taken twice is never parted."""
        features = self.features.take(items) if features is None else features
        folds = {
            k: kept for k, fold in enumerate(self.folds) for kept in restrict_folds([fold], items, len(self))
        }
        by_fold = {view: [columns[k] for k in folds] for view, columns in features.by_fold.items()}
        return replace(
            self,
            features=replace(features, by_fold=by_fold),
            y=self.y[items],
            weights=self.weights[items],
            validation=self.validation.take(items).joined(items),
            folds=list(folds.values()),
            blocks=None if self.blocks is None else self.blocks[items],
        )

    def filled(self, fit: CrossFit[Any]) -> Floats:
        """Held-out predictions, and fitted ones for the items that no fold tests."""
        values, untested = fit.held_out.copy(), np.isnan(fit.held_out[:, 0])
        if untested.any():
            values[untested] = fit.predictor.predict(self.features.values[untested], self.n_jobs)
        return values

    def error(self, fit: CrossFit[Any]) -> float:
        """The mean squared held-out error."""
        return float(np.nanmean(self.weights[:, None] * (self.y - fit.held_out) ** 2))


# A learner returns None for a task that it does not suit.
type Learner = Callable[[Task], Fit | None]


def fit_on(
    columns: Ints, scores: CrossFit[Any], link: str = "identity", hold_out: HoldOut | None = None
) -> Fit:
    """From a model of some `columns`, whose outputs are raw scores under a `link`."""
    response = Apply(RESPONSES[link])
    predictor = chain(Select(columns), scores.predictor, response)
    return Fit(predictor, response.predict(scores.held_out), hold_out=hold_out, detail=scores)


def only_if(suits: Callable[[Task], Any], learner: Learner) -> Learner:
    return lambda task: learner(task) if suits(task) else None


def with_effort(effort: float, learner: Learner) -> Learner:
    return lambda task: learner(replace(task, effort=effort * task.effort))


def in_each_fold(views: Collection[str], learner: Learner) -> Learner:
    """A learner of some `views`, fitted anew in each fold if any of those was learned from the labels."""

    def nested(task: Task) -> Fit | None:
        features, fit = task.features, learner(task)
        if fit is None or features.by_fold.keys().isdisjoint(views):
            return fit

        def held_out(fold: int) -> Floats:
            train, test = task.folds[fold]
            part = replace(task, features=features.in_fold(fold)).take(train)
            plan = part.validation.inner()
            inner = learner(replace(part, validation=plan, folds=plan.folds()))
            predictor = constant(best_constant(part.y, part.weights)) if inner is None else inner.predictor
            return predictor.predict(features.values[test])

        predictions = thread_map(held_out, range(len(task.folds)), task.n_jobs)
        return Fit(
            fit.predictor,
            pool_held_out(len(task), task.folds, predictions),
            hold_out=HoldOut(folds=task.folds),
        )

    return nested
