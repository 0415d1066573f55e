"""MeanVarianceRegressor: a prediction for each row, and how far a new label may fall from it."""

import warnings
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.metrics import r2_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from bagwise.data.arrays import Array, Floats, Ints
from bagwise.data.encoder import Encoder
from bagwise.data.labels import check_weights
from bagwise.data.source import as_source, check_bag_order
from bagwise.data.splits import make_seed
from bagwise.distribution.base import all_or_nothing
from bagwise.multiobs.design.inputs import read_rows
from bagwise.multiobs.design.plan import plan_design
from bagwise.multiobs.forecast.fitting import fit_forecaster
from bagwise.multiobs.forecast.small_bags import SmallBags, fit_small_bags
from bagwise.multiobs.properties.label_sets import LabelSets
from bagwise.multiobs.properties.observations import Counts, Repeats, as_observations
from bagwise.runtime.threads import one_blas_thread, resolve_n_jobs
from bagwise.uncertainty.distribution import PredictiveDistribution


def _one_target(y: Any, n_rows: int, ids: Array | None = None) -> LabelSets:
    labels = as_observations(y, n_rows, ids=ids)
    if labels.labels.shape[1] != 1:
        raise ValueError(
            f"y has {labels.labels.shape[1]} columns, and this predicts one target. If they are repeated "
            "labels, pass Repeats(y); if they are several targets, fit a model for each."
        )
    return labels


def _scored_labels(y: Any, n_rows: int, sample_weight: Any) -> tuple[Floats, Ints, Floats]:
    """Every label, its row and its weight."""
    sets = _one_target(y, n_rows)
    return sets.labels[:, 0], sets.owners, check_weights(sample_weight, n_rows)[sets.owners] * sets.counts


class MeanVarianceRegressor(RegressorMixin, BaseEstimator):
    """Predict a row's label, with an error bar that is as wide as that row needs. There is nothing to tune.

    The mean blends a Gaussian process, a forest and boosted trees. A second model learns the size of its
    held-out errors, and the distribution of those errors over their predicted sizes gives intervals and
    quantiles, which therefore follow skewed and heavy-tailed errors.

    Parameters
    ----------
    cv : int, splitter or list of splits, optional
        Rules blending and calibration: errors are those of predicting a fold's test rows. Use a forward
        splitter to predict the future. By default, shuffled folds that keep groups and replicates whole.
    random_state : int, generator or None
    n_jobs : int, optional
        Threads; results do not depend on it.
    verbose : bool

    Attributes
    ----------
    held_out_ : array of shape (n_rows,)
        Each training row's prediction by models that saw neither it, its replicates nor its group. NaN for a
        row without a label or weight, or that `cv` never tests.
    members_ : dict
        The weights of "kernel", "splines", "forest", "boosting" and "constant". The boosted trees correct the
        kernel model, so they can add up to more than one.
    n_features_in_ : int
    feature_names_in_ : array of str
        Only if the columns had names.

    See Also
    --------
    PropertyRegressor : other properties of the noise, and diagnostics of the noise's variance.
    nll_scorer : scores the standard deviation along with the mean.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x = rng.uniform(0, 10, 2000)
    >>> y = 10 * x + rng.normal(0, 1 + 0.25 * x)
    >>> model = MeanVarianceRegressor().fit(x[:, None], y)
    >>> mean, std = model.predict([[4.0], [8.0]], return_std=True)
    >>> mean.round(-1).tolist(), std.round().tolist()
    ([40.0, 80.0], [2.0, 3.0])
    >>> model.predict_interval([[4.0], [8.0]], coverage=0.9).shape
    (2, 2)
    >>> model.predict_exceedance([[4.0], [8.0]], 60).round(2).tolist()
    [0.0, 1.0]
    """

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True, "replicates": True}
    __metadata_request__predict: ClassVar[dict[str, bool]] = {"return_std": True}

    small_bags_: SmallBags | None

    def __init__(
        self, *, cv: Any = None, random_state: Any = 0, n_jobs: int | None = None, verbose: bool = False
    ) -> None:
        self.cv = cv
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    @property
    def encoder_(self) -> Encoder:
        """What was learned about the columns of X; for bags, about those of their points."""
        return self.row_encoder_.given

    @all_or_nothing
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, replicates: Any = None
    ) -> Self:
        """Learn the mean, the size of its errors and the noise.

        Parameters
        ----------
        X : array, data frame or Bags
        y : array of shape (n_rows,), Repeats, or Counts with values
        sample_weight : array, optional
            How much each row counts in the fit and in the coverage. A weight of 2 is not a second draw.
        groups : array, optional
            Rows that depend on each other. Errors are then those of predicting a new group.
        replicates : array, optional
            Rows with the same value are repeated draws. By default, rows with equal X are.
        """
        seed, n_jobs = make_seed(self.random_state), resolve_n_jobs(self.n_jobs)
        with one_blas_thread():
            rows, labels = read_rows(
                X,
                y,
                sample_weight,
                groups,
                replicates,
                _one_target,
                owner=type(self).__name__,
                seed=seed,
                n_jobs=n_jobs,
            )
            if not isinstance(y, Repeats | Counts) and np.asarray(y).ndim == 2:
                warnings.warn(
                    "A column-vector y was passed when a 1d array was expected.", DataConversionWarning, 2
                )
            design = plan_design(rows, labels, self.cv, seed)
            fit, shares = fit_forecaster(design, n_jobs, self.verbose)
        self.row_encoder_, self.model_, self.held_out_ = rows.row_encoder, fit.predictor, fit.held_out[:, 0]
        # The model has not seen an outlying label, so its prediction is a held-out one.
        outlying = (labels.sizes * rows.weights > 0) & (design.labels.sizes[design.originals] == 0)
        self.held_out_[outlying] = self.model_.predict(rows.values[outlying], rows.row_encoder, 1)
        self.members_ = {"splines": 0.0} | shares
        self.small_bags_ = None
        self.small_bags_ = fit_small_bags(design, self.held_out_, self._distribution)
        rows.row_encoder.describe(self)
        return self

    def _aligned(self, X: Any) -> Floats:
        check_is_fitted(self, "model_")
        return self.row_encoder_.align(X, type(self).__name__, self.n_jobs)

    def _forecast(self, X: Any, noise: bool) -> tuple[PredictiveDistribution, Floats]:
        values = self._aligned(X)
        mean, errors, noise_std = self.model_.forecast(values, self.row_encoder_, self.n_jobs, noise)
        if self.small_bags_ is not None:
            errors = self.small_bags_.widen(errors, as_source(X).effective_sizes)
        return PredictiveDistribution(mean, [errors]), noise_std

    def _distribution(self, X: Any) -> PredictiveDistribution:
        return self._forecast(X, noise=False)[0]

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The mean label at each row.

        With `return_std`, also the standard deviation of a new label around that prediction: the noise and
        the model's own error together.
        """
        if return_std:
            distribution = self._distribution(X)
            return distribution.center, distribution.std()
        values = self._aligned(X)
        return self.model_.predict(values, self.row_encoder_, self.n_jobs)

    def predict_std(self, X: Any) -> Floats:
        """The standard deviation of a new label around the prediction: noise plus the model's error."""
        return self._distribution(X).std()

    def predict_noise_std(self, X: Any) -> Floats:
        """The standard deviation of the noise alone: of repeated labels at each row around their own mean.

        It is learned from replicates or close neighbours, and never exceeds `predict_std`. Where the data has
        neither, it includes some of the model's error.
        """
        return self.predict_table(X, coverage=None)["noise_std"]

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Floats:
        """Lower and upper ends, shape (n_rows, 2), between which a new label falls with chance `coverage`.

        That chance is an average over rows like the held-out ones. Both sides miss equally often.

        Raises
        ------
        ValueError
            If too few labels were held out for this coverage: 90% needs 9, and 99% needs 99.
        """
        return self._distribution(X).interval(coverage)

    def predict_quantiles(self, X: Any, quantiles: Any) -> Floats:
        """Quantiles of a new label, shape (n_rows, n_quantiles); for a single number, (n_rows,).

        They never cross. Levels beyond the extreme held-out errors assume exponential tails.
        """
        levels = np.asarray(quantiles)
        if levels.dtype.kind != "f" or levels.ndim > 1 or not ((levels > 0) & (levels < 1)).all():
            raise ValueError(
                f"quantiles must lie between 0 and 1, such as [0.1, 0.9], not {quantiles!r:.60}."
            )
        values = self._distribution(X).ppf(np.atleast_1d(levels).astype(float))
        return values if levels.ndim else values[:, 0]

    def predict_exceedance(self, X: Any, threshold: Any) -> Floats:
        """The chance that a new label is greater than `threshold`, one number or one for each row."""
        return self._distribution(X).sf(threshold)

    def predict_table(self, X: Any, coverage: float | None = 0.9, above: Any = None) -> dict[str, Floats]:
        """Several kinds of prediction from one pass over X, as columns.

        These are "prediction", "std" and "noise_std"; "lower" and "upper" unless `coverage` is None; and
        "probability_above" if a threshold is given as `above`.
        """
        distribution, noise_std = self._forecast(X, noise=True)
        table = distribution.table(coverage, above)
        first = {name: table[name] for name in ("prediction", "std")}
        return {**first, "noise_std": np.minimum(noise_std, table["std"]), **table}

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the mean, over every label. To judge the error bars too, use `nll_scorer`."""
        check_bag_order(X, y=y, sample_weight=sample_weight)
        mean = self.predict(X)
        labels, rows, weights = _scored_labels(y, len(mean), sample_weight)
        return float(r2_score(labels, mean[rows], sample_weight=weights))


def nll_scorer(estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    """Minus the mean Gaussian negative log likelihood of the labels: higher is better, as `scoring=` expects.

    Parameters
    ----------
    estimator : fitted regressor
        One with `predict_std`, or whose `predict` takes `return_std=True`, such as a pipeline's.
    X : array, data frame or Bags
    y : array of shape (n_rows,), or Repeats
    sample_weight : array, optional

    Examples
    --------
    For standard normal noise, the best possible score is -1.42:

    >>> from sklearn.model_selection import cross_val_score
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(300, 1))
    >>> y = X[:, 0] + rng.normal(size=300)
    >>> bool(-1.6 < cross_val_score(MeanVarianceRegressor(), X, y, scoring=nll_scorer, cv=3).mean() < -1.3)
    True
    """
    check_bag_order(X, y=y, sample_weight=sample_weight)
    estimator = getattr(estimator, "best_estimator_", estimator)
    if hasattr(estimator, "predict_std") and not isinstance(estimator, MeanVarianceRegressor):
        mean, std = estimator.predict(X), estimator.predict_std(X)
    else:
        mean, std = estimator.predict(X, return_std=True)
    labels, rows, weights = _scored_labels(y, len(mean), sample_weight)
    losses = np.log(std[rows]) + ((labels - mean[rows]) / std[rows]) ** 2 / 2
    return -float(np.average(losses, weights=weights) + np.log(2 * np.pi) / 2)
