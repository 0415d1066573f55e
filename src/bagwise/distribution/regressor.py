"""The regressor on bags that we recommend."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from bagwise.data.arrays import Floats
from bagwise.data.progress import report
from bagwise.distribution.base import all_or_nothing, check_choice
from bagwise.distribution.blended import BlendedEstimator
from bagwise.distribution.brackets import bracket_weights
from bagwise.distribution.errors import Trial, fit_bag_errors, learns_scale
from bagwise.distribution.forecast import BagForecaster
from bagwise.distribution.stack import Stack, StackFit
from bagwise.distribution.training import Training
from bagwise.uncertainty.scaled import Errors, LocationScale
from bagwise.uncertainty.support import check_support
from bagwise.uncertainty.target import Forecast

_LOSSES = {"squared_error": "squared", "absolute_error": "absolute"}
_STATISTICS_FOR_ERRORS = 16


class BagRegressor(MultiOutputMixin, BagForecaster, RegressorMixin, BlendedEstimator):
    """Predict a number from a bag of points, with nothing to tune.

    Kernel mean embeddings, statistics of each column and shares of typical points feed ridge regressions,
    outer kernels, Gaussian processes and trees. Set functions learn to look for rare points, maxima and
    shapes. All are blended on their held-out predictions. A label that is a total over the points is
    recognised, and extends to bags of any size.

    Parameters
    ----------
    loss : {"squared_error", "absolute_error"}
        What the blend minimises: the first aims at the label's mean, the second at its median.
    effort : {"low", "medium", "high"}
        Trades time for accuracy: wider embeddings, more trees, longer searches.
    support : "auto", (low, high) or (low, high, step)
        The labels' bounds, with None for none, and the step between labels: 1 for whole numbers, 0 for none.
        By default a bound is where labels pile up, or zero if they crowd towards it.
    cv : int, splitter or list of splits, optional
        Rules tuning, blending and the calibration of intervals. By default, shuffled folds of whole groups.
    random_state : int, generator or None
    n_jobs : int, optional
        Threads; by default, as many as BLAS may use.
    device : {"cpu", "cuda", "cuda:1", ...}
        Where the work on points runs. A GPU needs the extra `gpu`.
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
    totals_ : object or None
        None unless a target was found to be a total; then its `summed` says which. The members predict a
        total's rate per point, and `member_errors_` are for that.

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
        support: Any = "auto",
        cv: Any = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        device: Any = "cpu",
        verbose: bool = False,
    ) -> None:
        self.loss = loss
        self.effort = effort
        self.support = support
        self.cv = cv
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.device = device
        self.verbose = verbose

    @all_or_nothing
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, exposure: Any = None
    ) -> Self:
        """Fit on the bags `X`, with a label or a vector of labels for each.

        `groups` marks bags that depend on each other, and defaults to the bags' own. For counts and totals,
        `exposure` is how long, or over how much, each label accrued: the model learns a rate, and every
        method that predicts takes the exposures to predict for, by default 1.
        """
        check_support(self.support)
        check_choice(self.loss, "loss", *_LOSSES)
        data = self._fit_stages(
            Training.check(self, X, y, sample_weight, groups, fewest=4, exposure=exposure)
        )
        rates = data.in_rates()
        fits = self._fit_stacks(rates, rates.y.reshape(len(data.y), -1), _LOSSES[self.loss])
        report(self.verbose, "Learning the distribution of the errors")
        top, *others = map(_trial, fits)
        task = fits[0].task
        if learns_scale(task.y):
            top = replace(top, features=_error_features(fits[0].stack, task.features.values, fits[0].votes()))
        if self.totals_ is not None:
            factors = self.totals_.scales(data.source)
            top = replace(top, held_out=self.totals_.apply(top.held_out, factors), factors=factors)
        means = self.loss == "squared_error" and self.totals_ is None
        self.errors_, self.targets_ = fit_bag_errors(
            data, [top, *others], task.folds, self.support, means, self.n_jobs
        )
        self.target_shape_ = data.y.shape[1:]
        self.held_out_ = self._shaped(data.for_all_bags(self._means(top.held_out, data.exposure)))
        return self

    def _rates(self, X: Any) -> Floats:
        return self._blended(self._staged(X))

    def _bounded(self, outputs: Floats) -> Floats:
        return self._means(outputs)

    def explain(self, X: Any) -> list[Floats]:
        """For each bag, a score per point. A bag's prediction is the weighted mean of its scores.

        A score is the prediction plus the rate at which that changes as the bag's weight moves to the point.
        For a member that is a mean or a maximum over points, that is its prediction for the point alone.
        """
        return [self._shaped(scores) for scores in self._point_scores(X)]

    def predict_points(self, X: Any) -> list[Floats]:
        """For each bag, a prediction per point.

        For a mean or a rate they lie in the labels' support, and their weighted mean is the bag's prediction.
        For a total they sum to it. Where a few points decide, as for a maximum, each is the label that its
        point would give a bag by itself.
        """
        return [self._shaped(values) for values in self._point_predictions(X)]

    def _forecasts(self, X: Any) -> list[Forecast]:
        check_is_fitted(self, "errors_")
        source = self._staged(X)
        sizes, bounds = source.effective_sizes, self.stacks_[0].bounds.T
        weights = bracket_weights(self.ladder_, sizes)
        prediction, scales = np.zeros((len(source), len(bounds))), np.ones((len(bounds), *weights.T.shape))
        law, of_shapes = np.zeros(scales.shape, int), None
        for step, bags, rows, votes in self._votes(source):
            stack = self.stacks_[step]
            prediction[bags] += weights[bags, step, None] * stack.combine(votes)
            # Below its own size a bracket hands over to the next, which knows the errors there better.
            at, features = sizes[bags].clip(min=self.ladder_[step]), _error_features(stack, rows, votes)
            if not step:
                of_shapes = np.zeros((len(source), *features.shape[1:])) if of_shapes is None else of_shapes
                of_shapes[bags] = features
            for k, model in enumerate(self.errors_[step]):
                found = model.errors(at, stack.statistics(rows), features[:, k])
                scales[k, step, bags], law[k, step, bags] = found.scales, found.law
        if self.totals_ is not None:
            factors = self.totals_.scales(source)
            prediction[:] = self.totals_.apply(prediction, factors)
            scales *= factors.T[:, None]
            of_totals = np.column_stack([self.totals_.low, np.full(len(bounds), np.inf)])
            bounds = np.where(self.totals_.summed[:, None], of_totals, bounds)
        errors = [
            [Errors(scales[k, i], law[k, i], each[k].model.laws) for i, each in enumerate(self.errors_)]
            for k in range(len(bounds))
        ]
        return [
            Forecast(
                LocationScale(prediction[:, k], errors[k], weights, (low, high), "bags"),
                np.zeros((len(source), 0)) if of_shapes is None else np.nan_to_num(of_shapes[:, k, 1:]),
                weights.argmax(axis=1),
            )
            for k, (low, high) in enumerate(bounds)
        ]


def _error_features(stack: Stack, rows: Floats, votes: Floats) -> Floats:
    """What may foretell an error: the prediction, member disagreement, how unusual a bag is, its means."""
    blend, statistics, weights = stack.combine(votes), stack.statistics(rows), np.abs(stack.blend.weights)
    shares = weights / (weights.sum(axis=1, keepdims=True) + 1e-308)
    disagreement = np.sqrt((shares * (votes - blend[..., None]) ** 2).sum(axis=-1))
    chosen = statistics[:, stack.encoder.statistics.of_kind("mean", "spread")[:_STATISTICS_FOR_ERRORS]]
    shared = np.column_stack([np.abs(statistics).mean(axis=1), chosen])
    return np.dstack([blend, disagreement, np.repeat(shared[:, None], blend.shape[1], axis=1)])


def _trial(fit: StackFit) -> Trial:
    origins = np.arange(len(fit.sizes)) if fit.origins is None else fit.origins
    return Trial(origins, fit.ensemble.held_out, fit.sizes, fit.stack.statistics(fit.task.features.values))
