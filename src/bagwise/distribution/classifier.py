"""The classifier of bags that we recommend."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight

from bagwise.data.arrays import Array, Floats
from bagwise.data.labels import check_weights
from bagwise.data.source import check_bag_order
from bagwise.distribution.base import all_or_nothing
from bagwise.distribution.blended import BlendedEstimator
from bagwise.distribution.training import Training
from bagwise.uncertainty.probabilities import calibrate_classes

_MOST_CLASSES = 200


class BagClassifier(ClassifierMixin, BlendedEstimator):
    """Predict a class from a bag of points, with calibrated probabilities and nothing to tune.

    It blends the members of `BagRegressor` on each class's indicator, and calibrates on held-out predictions.

    Parameters
    ----------
    class_weight : dict or "balanced", optional
        Multiplies the bags' weights, so that probabilities are those of the reweighted classes.
    effort : {"low", "medium", "high"}
        Trades time for accuracy.
    cv : int, splitter or list of splits, optional
        Rules tuning, blending and calibration. By default, stratified folds of whole groups.
    random_state : int, generator or None
    n_jobs : int, optional
        Threads; by default, as many as BLAS may use.
    device : {"cpu", "cuda", "cuda:1", ...}
        Where the work on points runs. A GPU needs the extra `gpu`.
    verbose : bool

    Attributes
    ----------
    classes_ : array
        At most 200, sorted.
    held_out_ : array of shape (n_bags, n_classes)
        Each training bag's probabilities, held out from the members, their blend and its calibration; NaN
        where none were made.
    members_, member_errors_, ladder_
        As for `BagRegressor`.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> kinds = np.tile(["narrow", "wide"], 20)
    >>> bags = [rng.normal(0, 1 + (kind == "wide"), size=(60, 2)) for kind in kinds]
    >>> BagClassifier().fit(bags[:36], kinds[:36]).predict(bags[36:]).tolist()
    ['narrow', 'wide', 'narrow', 'wide']
    """

    def __init__(
        self,
        *,
        class_weight: dict[Any, float] | str | None = None,
        effort: str = "medium",
        cv: Any = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        device: Any = "cpu",
        verbose: bool = False,
    ) -> None:
        self.class_weight = class_weight
        self.effort = effort
        self.cv = cv
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.device = device
        self.verbose = verbose

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit on the bags `X`, with a class of any type for each.

        `groups` marks bags that depend on each other, and defaults to the bags' own.
        """
        data = Training.check(self, X, y, sample_weight, groups, fewest=4, classify=True)
        classes = data.classes
        assert classes is not None
        if len(classes) > _MOST_CLASSES:
            raise ValueError(
                f"y has {len(classes):,} classes, and the limit is {_MOST_CLASSES}. "
                "Merge rare classes, or use BagRegressor if the labels are amounts."
            )
        if np.ptp(data.y) == 0:
            raise ValueError(
                f"All bags are of one class, {classes.tolist()[data.y[0]]!r}: add some of another."
            )
        if self.class_weight is not None:
            present = np.unique(data.y)
            by_class = np.zeros(len(classes))
            by_class[present] = compute_class_weight(
                self.class_weight, classes=classes[present], y=classes[data.y], sample_weight=data.weights
            )
            # A class without weight keeps a trace of it, so that every bag still has a held-out prediction.
            weights = check_weights(data.weights * by_class[data.y], len(data.y), data.source.ids)
            data = replace(data, weights=weights.clip(min=1e-9 * weights.max()))
        one_hot = np.eye(len(classes))[data.y]
        y = one_hot[:, 1:] if len(classes) == 2 else one_hot
        stacks = self._fit_stacks(self._fit_stages(data), y, "brier", may_be_total=False)
        self.classes_ = classes
        fits = [
            calibrate_classes(
                _all_classes(s.ensemble.held_out),
                _all_classes(s.task.y),
                s.task.weights,
                s.task.folds,
                s.task.validation.units,
            )
            for s in stacks
        ]
        self.calibrations_ = tuple(fit.predictor for fit in fits)
        believed = self.calibrations_[0].credibility
        shares = {name: believed * share for name, share in self.members_.items()}
        shares["constant"] += 1 - believed
        self.members_ = dict(sorted(shares.items(), key=lambda member: -member[1]))
        self.held_out_ = data.for_all_bags(fits[0].held_out)
        return self

    def predict_proba(self, X: Any) -> Floats:
        """For each bag, the probability of each of `classes_`."""
        return _all_classes(self._outputs(X))

    def predict(self, X: Any) -> Array:
        """The likeliest class of each bag."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of the predictions for the bags `X`."""
        check_bag_order(X, y=y, sample_weight=sample_weight)
        return super().score(X, y, sample_weight)

    def explain(self, X: Any) -> list[Floats]:
        """For each bag, a score per point for `classes_[1]`; with more than two classes, one per class.

        A score is the bag's probability plus the rate at which the blend, before calibration, changes as the
        bag's weight moves to the point. So the probability is the weighted mean of the scores.
        """
        return [scores[:, 1] if scores.shape[1] == 2 else scores for scores in self._point_scores(X)]

    def predict_points(self, X: Any) -> list[Floats]:
        """For each bag, a probability per point for `classes_[1]`; with more than two classes, one per class.

        Where a few points decide the class, it is the chance that its point would give a bag by itself.
        Otherwise the points' weighted mean is about the bag's probability.
        """
        chances = (_all_classes(values) for values in self._point_predictions(X))
        return [
            p[:, 1] if p.shape[1] == 2 else (p + 1e-12) / (p + 1e-12).sum(axis=1, keepdims=True)
            for p in chances
        ]

    def _point_scores(self, X: Any) -> list[Floats]:
        return [_all_classes(scores) for scores in super()._point_scores(X)]

    def _finish(self, step: int, blend: Floats) -> Floats:
        return self.calibrations_[step].apply(_all_classes(blend))[:, -blend.shape[1] :]


def _all_classes(shares: Floats) -> Floats:
    """Of two classes, only the second is modelled."""
    return np.hstack([1 - shares, shares]) if shares.shape[1] == 1 else shares
