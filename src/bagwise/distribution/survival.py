"""From bags to the time until an event."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from bagwise.data.arrays import Floats
from bagwise.data.labels import check_weights
from bagwise.data.outcomes import check_outcomes
from bagwise.data.source import BagSource, check_bag_order
from bagwise.distribution.base import all_or_nothing
from bagwise.distribution.blended import BlendedEstimator
from bagwise.distribution.stack import Stack, StackFit
from bagwise.distribution.training import Training
from bagwise.learners.blending import turns
from bagwise.learners.crossfit import CrossFit, pool_held_out, unit_weights
from bagwise.learners.survival import (
    concordant_pairs,
    cross_fit_cox,
    fit_cox,
    hazards,
    normal_scores,
    step_values,
)
from bagwise.predictors.algebra import Select, Sum, chain
from bagwise.runtime.threads import one_blas_thread

_FEWEST_EVENTS = 3
_COX_VIEWS = {"Cox on means": "means", "Cox on statistics": "statistics"}


def _on_log_risks(fit: StackFit, outcomes: Floats) -> tuple[CrossFit[Stack], Floats]:
    """The blend of normal scores and Cox regressions, weighed by the partial likelihood; and their shares."""
    task, stack, ensemble = fit.task, fit.stack, fit.ensemble
    outcomes, views = outcomes if fit.origins is None else outcomes[fit.origins], _COX_VIEWS.values()
    lines = [cross_fit_cox(task.features[view], outcomes, task.weights, task.folds) for view in views]
    votes = np.hstack([ensemble.held_out, *(line.held_out for line in lines)])
    scored = ~np.isnan(votes.sum(axis=1))
    center = np.average(votes[scored], axis=0, weights=task.weights[scored])

    def weigh(rows: Any) -> Floats:
        return fit_cox(votes[rows] - center, outcomes[rows], task.weights[rows], 1.0, positive=True)

    slopes, folds = weigh(scored), turns(task.folds, scored)
    held_out = pool_held_out(
        len(task), folds, [(votes[test] - center) @ weigh(train)[:, None] for train, test in folds]
    )
    parts = (
        chain(Select(task.features.views[view]), line.predictor)
        for view, line in zip(views, lines, strict=True)
    )
    blend = Sum(
        (*stack.blend.parts, *parts),
        np.c_[slopes[0] * stack.blend.weights, slopes[None, 1:]],
        slopes[0] * stack.blend.offset - slopes @ center,
    )
    shares = slopes * votes[scored].std(axis=0)
    unbounded = replace(stack, blend=blend, bounds=np.array([[-np.inf], [np.inf]]), deciding=None)
    return CrossFit(unbounded, held_out), shares / shares.sum() if shares.any() else shares


class BagSurvival(BlendedEstimator):
    """Predict the time to an event, such as a relapse, from a bag of points and times that may be censored.

    The members of `BagRegressor` learn the times' normal scores. Their blend and Cox regressions on the bags'
    statistics are weighed by the held-out partial likelihood. Survival curves assume proportional hazards.

    Parameters
    ----------
    effort, cv, random_state, n_jobs, device, verbose
        As for `BagRegressor`.

    Attributes
    ----------
    held_out_ : array of shape (n_bags,)
        Each training bag's risk score, held out from the members and from their blend.
    times_, hazards_ : arrays
        The training times, and the cumulative hazard at each for a risk score of zero.
    members_, ladder_
        As for `BagRegressor`.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> spread = rng.uniform(1, 3, 120)
    >>> bags = [rng.normal(0, s, size=(40, 1)) for s in spread]
    >>> times = rng.exponential(30 / spread**3)
    >>> model = BagSurvival().fit(bags, np.c_[times.clip(max=10), times < 10])
    >>> calm, wild = model.predict_survival([rng.normal(0, s, (40, 1)) for s in (1.2, 2.8)], [5])[:, 0]
    >>> bool(wild < 0.2 < 0.5 < calm)
    True
    """

    def __init__(
        self,
        *,
        effort: str = "medium",
        cv: Any = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        device: Any = "cpu",
        verbose: bool = False,
    ) -> None:
        self.effort = effort
        self.cv = cv
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.device = device
        self.verbose = verbose

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit on the bags `X`.

        `y` is a frame or a structured array with a time and an event, or an array of those two columns. The
        event is 1 or True where it happened at that time, and 0 or False where observation ended.
        """
        data = Training.check(self, X, y, sample_weight, groups, fewest=6, censored=True)
        if (n_events := int(data.y[:, 1].sum())) < _FEWEST_EVENTS:
            raise ValueError(
                f"Too few events to learn from: y has {n_events}, and {_FEWEST_EVENTS} are needed."
            )
        weights = unit_weights(data.weights, len(data.y))
        scores = normal_scores(data.y, weights)[:, None]
        fits = self._fit_stacks(self._fit_stages(data), scores, "squared", may_be_total=False)
        with one_blas_thread():
            stacks, shares = zip(*(_on_log_risks(fit, data.y) for fit in fits), strict=True)
        self.stacks_, risks = tuple(stack.predictor for stack in stacks), stacks[0].held_out
        members = {name: share * shares[0][0] for name, share in self.members_.items()}
        members |= zip(_COX_VIEWS, shares[0][1:], strict=True)
        members["constant"] += 1 - sum(members.values())
        self.members_ = {
            name: float(max(0, share)) for name, share in sorted(members.items(), key=lambda m: -m[1])
        }
        filled = np.where(
            np.isnan(risks), stacks[0].predictor.blend.predict(fits[0].task.features.values), risks
        )
        self.times_, rates = hazards(data.y, weights, filled[:, 0])
        self.hazards_, self.held_out_ = rates.cumsum(), data.for_all_bags(risks)[:, 0]
        return self

    def predict(self, X: Any) -> Floats:
        """A risk score for each bag: the logarithm of its hazard over a typical bag's. Higher is sooner."""
        return self._outputs(X)[:, 0]

    def predict_survival(self, X: Any, times: Any) -> Floats:
        """The chance of no event up to and at each of these `times`, shape (n_bags, n_times).

        It stays level beyond the last of the training times, about which the data says nothing.
        """
        check_is_fitted(self)
        at = np.atleast_1d(np.asarray(times, float))
        if at.ndim != 1 or not (at >= 0).all():
            raise ValueError(f"times must be numbers of 0 or more, not {times!r:.60}.")
        return np.exp(
            -np.outer(np.exp(self.predict(X).clip(max=50)), step_values(self.times_, self.hazards_, at, 0.0))
        )

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Harrell's C-index: how often the higher risk of two bags has the earlier event. Chance is 0.5."""
        check_bag_order(X, y=y, sample_weight=sample_weight)
        n = len(risks := self.predict(X))
        right, comparable = concordant_pairs(
            risks, check_outcomes(y, n), check_weights(sample_weight, n)
        ).sum(axis=1)
        if not comparable:
            raise ValueError(
                "No two of these bags can be compared: that takes an event before another's time."
            )
        return float(right / comparable)

    def explain(self, X: Any) -> list[Floats]:
        """For each bag, a score per point. A bag's risk score is the weighted mean of its scores."""
        return [scores[:, 0] for scores in self._point_scores(X)]

    def _comparable(self, source: BagSource, y: Any, output: int) -> Floats:
        check_bag_order(source, y=y)
        return normal_scores(check_outcomes(y, len(source), source.ids), np.ones(len(source)))
