"""MeanVarianceRegressor: a prediction for each row, and how far a new label may fall from it."""

import warnings
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.metrics import r2_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from bagwise.data.arrays import Floats
from bagwise.data.encoder import Encoder
from bagwise.data.source import as_source, check_bag_order
from bagwise.data.splits import make_seed
from bagwise.distribution.base import all_or_nothing
from bagwise.multiobs.design.inputs import read_rows
from bagwise.multiobs.design.plan import plan_design
from bagwise.multiobs.forecast.fitting import fit_forecaster
from bagwise.multiobs.forecast.small_bags import SmallBags, fit_small_bags
from bagwise.multiobs.importance import shuffled_shares
from bagwise.multiobs.properties.observations import Counts, Repeats
from bagwise.multiobs.scorers import one_target, scored_labels
from bagwise.runtime.threads import one_blas_thread, resolve_n_jobs
from bagwise.uncertainty.mixin import ForecastMixin
from bagwise.uncertainty.support import check_support
from bagwise.uncertainty.target import Forecast


class MeanVarianceRegressor(RegressorMixin, ForecastMixin, BaseEstimator):
    """Predict a row's label, with an error bar that is as wide as that row needs. There is nothing to tune.

    The mean blends a Gaussian process, a forest and boosted trees. A second model learns the size of its
    held-out errors, and a third the shape of the label's distribution: its skew, tails, modes and point
    masses. Intervals, quantiles and exceedances all come from that distribution, which keeps to the labels'
    support.

    Parameters
    ----------
    support : "auto", (low, high) or (low, high, step)
        The labels' bounds, with None for none, and the step between labels: 1 for whole numbers, 0 for none.
        By default a bound is where labels pile up, or zero if they crowd towards it.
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
    crps_scorer, nll_scorer : score the error bars along with the mean.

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

    __metadata_request__fit: ClassVar[dict[str, bool]] = {
        "groups": True,
        "replicates": True,
        "exposure": True,
    }
    __metadata_request__predict: ClassVar[dict[str, bool]] = {
        "return_std": True,
        "return_distribution": True,
        "exposure": True,
    }
    __metadata_request__score: ClassVar[dict[str, bool]] = {"exposure": True}

    small_bags_: SmallBags | None

    def __init__(
        self,
        *,
        support: Any = "auto",
        cv: Any = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.support = support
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
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        replicates: Any = None,
        exposure: Any = None,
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
        exposure : array, optional
            For counts and totals: how long, or over how much, each row's label accrued. The model learns a
            rate, and every method that predicts takes the exposures to predict for, by default 1.
        """
        check_support(self.support)
        seed, n_jobs = make_seed(self.random_state), resolve_n_jobs(self.n_jobs)
        with one_blas_thread():
            rows, labels = read_rows(
                X,
                y,
                sample_weight,
                groups,
                replicates,
                one_target,
                owner=type(self).__name__,
                seed=seed,
                n_jobs=n_jobs,
                exposure=exposure,
            )
            if not isinstance(y, Repeats | Counts) and np.asarray(y).ndim == 2:
                warnings.warn(
                    "A column-vector y was passed when a 1d array was expected.", DataConversionWarning, 2
                )
            design = plan_design(rows, labels, self.cv, seed)
            fit, target, shares = fit_forecaster(design, self.support, n_jobs, self.verbose)
        self.row_encoder_, self.model_, self.targets_ = rows.row_encoder, fit.predictor, (target,)
        # The model has not seen an outlying label, so its prediction is a held-out one.
        outlying = (labels.sizes * rows.weights > 0) & (design.labels.sizes[design.originals] == 0)
        fit.held_out[outlying, 0] = self.model_.predict(rows.values[outlying], rows.row_encoder, 1)
        self.held_out_ = target.means(fit.held_out[:, 0], rows.exposure)
        self.members_ = {"splines": 0.0} | shares
        self.small_bags_ = None
        self.small_bags_ = fit_small_bags(
            design.in_rates(),
            fit.held_out[:, 0],
            lambda bags: self._forecasts(bags)[0].base,
            target.half_exposure,
        )
        rows.row_encoder.describe(self)
        return self

    def _aligned(self, X: Any) -> Floats:
        check_is_fitted(self, "model_")
        return self.row_encoder_.align(X, type(self).__name__, self.n_jobs)

    def _forecast(self, X: Any, noise: bool) -> tuple[Forecast, Floats]:
        values = self._aligned(X)
        forecast, noise_std = self.model_.forecast(values, self.row_encoder_, self.n_jobs, noise)
        if self.small_bags_ is not None:
            errors = self.small_bags_.widen(forecast.base.errors[0], as_source(X).effective_sizes)
            forecast = replace(forecast, base=replace(forecast.base, errors=[errors]))
        return forecast, noise_std

    def _forecasts(self, X: Any) -> list[Forecast]:
        return [self._forecast(X, noise=False)[0]]

    def predict(
        self, X: Any, return_std: bool = False, *, return_distribution: bool = False, exposure: Any = None
    ) -> Any:
        """The mean label at each row.

        With `return_std`, also the standard deviation of a new label around that prediction: the noise and
        the model's own error together. With `return_distribution`, what `predict_distribution` gives, which
        thus passes through a `Pipeline`.
        """
        if return_distribution or return_std:
            d = self.predict_distribution(X, exposure)
            return d if return_distribution else (d.outlook.center.copy(), self._std(d))
        values = self._aligned(X)
        rates = self.model_.predict(values, self.row_encoder_, self.n_jobs)
        return self._means(rates[:, None], self._exposure(X, exposure, len(rates)))[:, 0]

    def predict_noise_std(self, X: Any, exposure: Any = None) -> Floats:
        """The standard deviation of the noise alone: of repeated labels at each row around their own mean.

        It is learned from replicates or close neighbours, and never exceeds `predict_std`. Where the data has
        neither, it includes some of the model's error; with exposures, all of it.
        """
        return self.predict_table(X, coverage=None, exposure=exposure)["noise_std"]

    def predict_table(
        self,
        X: Any,
        coverage: float | None = 0.9,
        above: Any = None,
        quantiles: Any = None,
        exposure: Any = None,
    ) -> dict[str, Floats]:
        """Several kinds of prediction from one pass over X, as columns.

        These are "prediction", "std" and "noise_std"; "lower" and "upper" unless `coverage` is None;
        "probability_above" if a threshold is given as `above`; and "quantile_0.1" and so on for `quantiles`.
        """
        forecast, noise_std = self._forecast(X, noise=True)
        table = self._table(self._from([forecast], X, exposure), coverage, above, quantiles)
        first = {name: table[name] for name in ("prediction", "std")}
        return {**first, "noise_std": np.minimum(noise_std, table["std"]), **table}

    def column_importances(self, X: Any) -> dict[str, float]:
        """Each column's share of how far the means for `X` move when it is shuffled, the largest first."""
        return shuffled_shares(self.predict, X)

    def score(self, X: Any, y: Any, sample_weight: Any = None, exposure: Any = None) -> float:
        """R² of the mean, over every label. To judge the error bars too, use `crps_scorer`."""
        check_bag_order(X, y=y, sample_weight=sample_weight)
        mean = self.predict(X, exposure=self._for_scoring(exposure))
        labels, rows, weights = scored_labels(y, len(mean), sample_weight)
        return float(r2_score(labels, mean[rows], sample_weight=weights))
