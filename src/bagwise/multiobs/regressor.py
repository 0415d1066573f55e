"""PropertyRegressor: from a row to a property of its label's distribution."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from bagwise.data.arrays import Floats
from bagwise.data.progress import report
from bagwise.data.splits import make_seed
from bagwise.distribution.base import all_or_nothing
from bagwise.multiobs.design.inputs import read_rows
from bagwise.multiobs.design.plan import Design, plan_design
from bagwise.multiobs.design.points import DesignPoints, pool_replicates
from bagwise.multiobs.fitting import Source, fit_property, predict_components, target_source
from bagwise.multiobs.importance import shuffled_shares
from bagwise.multiobs.inference.effects import effects_table
from bagwise.multiobs.inference.intervals import fit_correction
from bagwise.multiobs.properties.derived import as_property
from bagwise.multiobs.properties.losses import Loss
from bagwise.multiobs.properties.observations import labels_for
from bagwise.multiobs.scoring import row_losses
from bagwise.multiobs.targets.centers import Centers
from bagwise.multiobs.targets.diagnostics import Diagnostics
from bagwise.runtime.threads import one_blas_thread, resolve_n_jobs
from bagwise.uncertainty.calibration import check_coverage


class PropertyRegressor(RegressorMixin, BaseEstimator):
    """Predict a property of the distribution of a row's label: its variance, skewness, agreement and so on.

    The property is that of the noise alone, without any model's error in predicting the mean. It is learned
    from replicates where there are any, and otherwise from rows that are near each other.

    Parameters
    ----------
    property : str, object from `bagwise.properties`, or function of several labels
        "variance", "std", "gini_mean_difference", "skewness", "kurtosis", "dispersion",
        "coefficient_of_variation", "sharpe_ratio", "expected_minimum", "expected_maximum"; for two targets,
        "covariance" and "correlation"; for labels of any type, "agreement" and "diversity".
    estimator : scikit-learn regressor, optional
        Fitted to the targets, on numbers in their own units and indicators of categories. By default, splines
        and boosted trees are blended by validation.
    sampler : "auto", "replicates", "matching", "naive", "sliding", "nearby", "neighbors" or sampler object
        "auto" takes replicates, residuals or neighbours in a learned distance, as the data suggests. The
        named samplers are those of `meta_samples`, on standardised columns.
    center : "auto" or bool
        Whether to subtract a cross-fitted mean before labels are compared.
    cv : int, splitter or list of splits, optional
        Rules every internal validation.
    random_state : int, generator or None
    n_jobs : int, optional
        Threads; results do not depend on it.
    verbose : bool

    Attributes
    ----------
    property_ : object from `bagwise.properties`
        What was fitted.
    sampler_ : str
    center_ : bool
    averages_ : array
        The mean of each of the property's components over the training rows.
    diagnostics_ : Diagnostics
        Print it for the share of well-matched anchors, the distance, and an estimate of the remaining bias.

    Examples
    --------
    The mean swings too fast for a model to follow, and the variance is 1 + 3x:

    >>> rng = np.random.default_rng(0)
    >>> x = rng.random(4000)
    >>> y = 10 * np.sin(300 * x) + rng.normal(0, np.sqrt(1 + 3 * x))
    >>> model = PropertyRegressor("variance").fit(x[:, None], y)
    >>> model.sampler_, model.predict([[1 / 3], [2 / 3]]).round().tolist()
    ('neighbors', [2.0, 3.0])
    """

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True, "replicates": True}
    __metadata_request__score: ClassVar[dict[str, bool]] = {"replicates": True}

    def __init__(
        self,
        property: Any = "variance",
        estimator: Any = None,
        sampler: Any = "auto",
        center: bool | str = "auto",
        *,
        cv: Any = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.property = property
        self.estimator = estimator
        self.sampler = sampler
        self.center = center
        self.cv = cv
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.regressor_tags.poor_score = True
        return tags

    def _center(self) -> bool | None:
        if not (isinstance(self.center, bool | np.bool_) or self.center == "auto"):
            raise ValueError(f"center must be 'auto', True or False, not {self.center!r}.")
        return None if self.center == "auto" else bool(self.center)

    @all_or_nothing
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, replicates: Any = None
    ) -> Self:
        """Learn the property.

        Parameters
        ----------
        X : array, data frame or Bags
        y : array, Repeats or Counts
            A label for each row, a column for each of two targets, or several labels for each row.
        sample_weight : array, optional
            How much each row's error counts. A weight of 2 is not a second draw.
        groups : array, optional
            Rows that depend on each other: they are never each other's neighbours, nor split between folds.
        replicates : array, optional
            Rows with the same value are repeated draws. By default, rows with equal X are.
        """
        wanted, center, seed = as_property(self.property), self._center(), make_seed(self.random_state)
        if isinstance(wanted, Loss) and self.estimator is not None:
            raise ValueError("A Loss is minimised over its own `model`: leave estimator=None.")
        n_jobs, owner = resolve_n_jobs(self.n_jobs), type(self).__name__
        rows, labels = read_rows(
            X,
            y,
            sample_weight,
            groups,
            replicates,
            partial(labels_for, wanted),
            owner=owner,
            seed=seed,
            n_jobs=n_jobs,
        )
        rows = rows.with_log_odds() if wanted.on_classes else rows
        design = plan_design(rows, labels, self.cv, seed, classes=wanted.on_classes)
        points = pool_replicates(design, wanted.n_labels, wanted.on_classes, n_jobs)
        _require_enough(points, wanted.n_labels)
        own_units = self.estimator is not None or getattr(wanted, "model", None) == "linear"
        encoder = rows.in_own_units() if own_units else rows.row_encoder
        report(self.verbose, f"Learning {type(wanted).__name__} from {len(points):,} design points")
        with one_blas_thread():
            centers = Centers(points, wanted.on_classes)
            source = target_source(wanted, centers, self.sampler, center)
            features = encoder.features(rows.values[points.rows]) if own_units else points.features
            summarize = not own_units and center is not False
            self.model_, n_meta_samples, evidence = fit_property(
                wanted, source, centers, self.estimator, features, summarize
            )
            self.diagnostics_ = _diagnose(source, design, points, n_meta_samples)
            columns, sources = encoder.of_given_columns(features)
            self.effects_ = effects_table(evidence, features.values[:, columns], sources, encoder.given.names)
            self.correction_ = fit_correction(evidence, features.values, columns, sources)
        some = rows.values[points.rows[:: 1 + len(points) // 2000]]
        self.encoder_ = encoder
        self.averages_ = predict_components(wanted, self.model_, encoder, some, 1).mean(axis=1)
        self.sampler_, self.center_ = self.diagnostics_.sampler, self.diagnostics_.centered
        self.property_ = wanted
        encoder.describe(self)
        report(self.verbose, str(self.diagnostics_))
        return self

    def predict(self, X: Any) -> Floats:
        """The property at each row."""
        check_is_fitted(self)
        wanted, values = self.property_, self.encoder_.align(X, type(self).__name__, self.n_jobs)
        return wanted.combine(*predict_components(wanted, self.model_, self.encoder_, values, self.n_jobs))

    def _inferred(self, name: str) -> Any:
        check_is_fitted(self)
        if not hasattr(self, name):
            raise ValueError(
                "This model is from a file of format 1, which has no tests or intervals. Fit it again."
            )
        return getattr(self, name)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Floats:
        """A confidence interval for the property itself at each row, shape (n_rows, 2). It holds `predict`.

        The `coverage` is an average over rows like the training rows, and over repeats of the study. It does
        not allow for the bias of borrowed labels that `diagnostics_` reports.
        """
        check_coverage(coverage)
        if (correction := self._inferred("correction_")) is None:
            raise ValueError("Too little data for an interval: it needs three design points with a target.")
        wanted, encoder = self.property_, self.encoder_
        values = encoder.align(X, type(self).__name__, self.n_jobs)
        components = predict_components(wanted, self.model_, encoder, values, self.n_jobs)
        features, predicted = np.vstack(list(encoder.in_blocks(values))), wanted.combine(*components)
        if len(components) == 1:
            ends = correction.interval(features, components[0], coverage).clip(*wanted.components[0].bounds)
            return np.sort(np.column_stack([wanted.combine(end) for end in ends.T]), axis=1)
        ends = correction.interval(features, predicted, coverage).clip(*wanted.bounds)
        if any(getattr(each, "divisor", False) for each in wanted.components):  # It has the mean's sign.
            ends[ends * predicted[:, None] < 0] = 0
        return ends

    def effects(self) -> dict[str, list[Any]]:
        """Which columns change the property: a table with a row for each, the clearest first.

        "p_value" is the chance of so large an effect if the column had none, given the others. It allows
        for replicates and groups, but not for how many columns were tested. It is NaN for a column that is
        constant or aliased with others. "importance" is the column's share of what is explained beyond
        chance.
        """
        return {name: list(column) for name, column in self._inferred("effects_").items()}

    def column_importances(self, X: Any) -> dict[str, float]:
        """Each column's share of how far the predictions for `X` move when it is shuffled, largest first."""
        return shuffled_shares(self.predict, X)

    def score(self, X: Any, y: Any, sample_weight: Any = None, replicates: Any = None) -> float:
        """Minus the loss against targets that do not depend on the model's settings; higher is better.

        With replicates in a tenth or more of the labels, the targets are theirs and the score is proper.
        Otherwise they come from nearest neighbours, whose mismatch makes the score favour overestimates of a
        spread. The loss is the squared error of the property's components: for "std", that of the variance.
        """
        losses, _, weights = row_losses(self, X, y, replicates, sample_weight)
        return -float(np.average(losses, weights=weights))


def _diagnose(source: Source, design: Design, points: DesignPoints, n_meta_samples: int) -> Diagnostics:
    (found, scales), encoder = source.diagnostics(), design.rows.row_encoder.encoder
    return replace(
        found,
        column_scales={encoder.names[encoder.plain_sources[j]]: scales[j] for j in sorted(scales)},
        n_meta_samples=n_meta_samples,
        n_copies=design.n_copies,
        first_round_only=points.first_round_only,
    )


def _require_enough(points: DesignPoints, m: int) -> None:
    n_labels = int(points.sets.sizes.sum())
    if len(points) < 2 or n_labels < 2 * m:
        raise ValueError(
            f"Too few rows: n_samples={n_labels} label(s) at {len(points)} design point(s). "
            f"This property needs {2 * m} labels at two points, or {6 * m} at one. Add rows."
        )
