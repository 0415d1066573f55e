"""The regressor on bags that we recommend."""

from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from bagwise.data.arrays import Floats
from bagwise.data.progress import report
from bagwise.data.source import as_source, check_bag_order
from bagwise.distribution.base import all_or_nothing, check_choice
from bagwise.distribution.blended import BlendedEstimator, Step
from bagwise.distribution.errors import BagErrors, fit_bag_errors, reads_clues
from bagwise.distribution.forecast import Forecast, ForecastMixin
from bagwise.distribution.ladder import ladder_weights
from bagwise.distribution.stack import Stack
from bagwise.distribution.training import Training

_LOSSES = {"squared_error": "squared", "absolute_error": "absolute"}
_STATISTICS_AS_CLUES = 8


class BagRegressor(MultiOutputMixin, RegressorMixin, ForecastMixin, BlendedEstimator):
    """Predict a number from a bag of points, with nothing to tune.

    Kernel mean embeddings, statistics of each column and shares of typical points feed ridge regressions,
    outer kernels, Gaussian processes and trees, which are blended on their held-out predictions.

    Parameters
    ----------
    loss : {"squared_error", "absolute_error"}
        What the blend minimises: the first aims at the label's mean, the second at its median.
    effort : {"low", "medium", "high"}
        Trades time for accuracy: wider embeddings, more trees, longer searches.
    cv : int, splitter or list of splits, optional
        Rules tuning, blending and the calibration of intervals. By default, shuffled folds of whole groups.
    random_state : int, generator or None
    n_jobs : int, optional
        Threads; by default, as many as BLAS may use.
    verbose : bool

    Attributes
    ----------
    members_ : dict
        The weight of each member tried and of the constant, the largest first; averaged over targets.
    member_errors_ : dict
        Each member's held-out squared error, as a share of the labels' variance.
    held_out_ : array shaped like y
        Each training bag's prediction, held out from the members and from their blend; NaN where none was
        made. A copy that was left out has its original's.
    ladder_ : array
        The bag sizes that have a blend of their own. The first one serves all larger bags too.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> spread = rng.uniform(1, 3, 80)
    >>> bags = [rng.normal(0, [s, 1], size=(100, 2)) for s in spread]
    >>> model = BagRegressor().fit(bags[:60], spread[:60])
    >>> model.score(bags[60:], spread[60:]) > 0.85
    True
    >>> model.predict_interval(bags[60:], coverage=0.9).shape
    (20, 2)
    >>> list(model.column_importances(bags))
    ['x0', 'x1']
    """

    def __init__(
        self,
        *,
        loss: str = "squared_error",
        effort: str = "medium",
        cv: Any = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.loss = loss
        self.effort = effort
        self.cv = cv
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit on the bags `X`, with a label or a vector of labels for each.

        `groups` marks bags that depend on each other, and defaults to the bags' own.
        """
        check_choice(self.loss, "loss", *_LOSSES)
        data = Training.check(self, X, y, sample_weight, groups, fewest=4)
        steps = self._fit_ladder(data, data.y.reshape(len(data.y), -1), _LOSSES[self.loss])
        report(self.verbose, "Calibrating intervals")
        self.errors_ = tuple(_fit_errors(step, with_clues=step is steps[0]) for step in steps)
        self.target_shape_ = data.y.shape[1:]
        self.held_out_ = self._shaped(data.for_all_bags(steps[0].fit.held_out))
        return self

    def predict(self, X: Any) -> Floats:
        """A label, or a vector of labels, for each bag."""
        return self._shaped(self._outputs(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The R² of the predictions for the bags `X`."""
        check_bag_order(X, y=y, sample_weight=sample_weight)
        return super().score(X, y, sample_weight)

    def explain(self, X: Any) -> list[Floats]:
        """For each bag, a score per point. A bag's prediction is the weighted mean of its scores.

        A score is the prediction plus the rate at which that changes as the bag's weight moves to the point.
        For a member that is linear in a mean over points, that is its prediction for the point alone.
        """
        return [self._shaped(scores) for scores in self._point_scores(X)]

    def _forecast(self, X: Any) -> Forecast:
        check_is_fitted(self, "errors_")
        source = as_source(X)
        sizes, n_targets = source.effective_sizes, len(self.errors_[0])
        weights = ladder_weights(self.ladder_, sizes)
        prediction, scales = np.zeros((len(source), n_targets)), np.ones((*weights.shape, n_targets))
        laws = np.zeros(scales.shape, int)
        for step, bags, rows, votes in self._votes(source):
            stack = self.stacks_[step]
            prediction[bags] += weights[bags, step, None] * stack.combine(votes)
            # Below its own size a step hands over to the next, which knows the errors there better.
            at, clues = sizes[bags].clip(min=self.ladder_[step]), _clues(stack, rows, votes)
            for k, errors in enumerate(self.errors_[step]):
                found = errors.scale(at, stack.views.statistics(rows), clues[:, k])
                scales[bags, step, k], laws[bags, step, k] = found
        return Forecast(prediction, weights, scales, laws, self.errors_, self.stacks_[0].bounds)


def _clues(stack: Stack, rows: Floats, votes: Floats) -> Floats:
    """What may foretell an error: the prediction, the members' dissent, how unusual the bag is, its means."""
    blend, features = stack.combine(votes), stack.views.features
    dissent = np.sqrt((stack.weights * (votes - blend[..., None]) ** 2).sum(axis=-1))
    statistics = stack.views.statistics(rows)
    chosen = statistics[:, features.of_kind("mean", "spread")]
    shared = np.column_stack([np.abs(statistics).mean(axis=1), chosen[:, : 2 * _STATISTICS_AS_CLUES]])
    shared = shared.round(9)  # Values that tie must tie whatever the order of adding.
    return np.dstack([blend, dissent, np.repeat(shared[:, None], blend.shape[1], axis=1)])


def _fit_errors(step: Step, with_clues: bool) -> tuple[BagErrors, ...]:
    fit, task = step.fit, step.task
    clues = _clues(fit.stack, fit.rows, fit.votes) if with_clues and reads_clues(task.y) else None
    bags = (step.sizes, fit.stack.views.statistics(fit.rows), task.groups)
    return fit_bag_errors(
        fit.held_out, task.y, task.weights, *bags, clues, task.folds, task.seed, task.n_jobs
    )
