"""Scores of a prediction together with its error bars, as scikit-learn's `scoring=` takes them."""

from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRequest

from bagwise.data.arrays import Array, Floats, Ints
from bagwise.data.labels import check_weights
from bagwise.data.source import check_bag_order
from bagwise.multiobs.properties.label_sets import LabelSets
from bagwise.multiobs.properties.observations import as_observations
from bagwise.uncertainty.mixin import ForecastMixin


def one_target(y: Any, n_rows: int, ids: Array | None = None) -> LabelSets:
    labels = as_observations(y, n_rows, ids=ids)
    if labels.labels.shape[1] != 1:
        raise ValueError(
            f"y has {labels.labels.shape[1]} columns, and this predicts one target. If they are repeated "
            "labels, pass Repeats(y); if they are several targets, fit a model for each."
        )
    return labels


def scored_labels(y: Any, n_rows: int, sample_weight: Any) -> tuple[Floats, Ints, Floats]:
    """Every label, its row and its weight."""
    sets = one_target(y, n_rows)
    return sets.labels[:, 0], sets.owners, check_weights(sample_weight, n_rows)[sets.owners] * sets.counts


def _unwrapped(estimator: Any, exposure: Any) -> tuple[Any, dict[str, Any]]:
    """The best of a search, and the options of its `predict`."""
    last = estimator = getattr(estimator, "best_estimator_", estimator)
    while isinstance(last, Pipeline):
        last = last[-1]
    if isinstance(last, ForecastMixin):
        last._for_scoring(exposure)
    return estimator, {} if exposure is None else {"exposure": exposure}


def nll_scorer(estimator: Any, X: Any, y: Any, sample_weight: Any = None, exposure: Any = None) -> float:
    """Minus the mean Gaussian negative log likelihood of the labels: higher is better, as `scoring=` expects.

    Parameters
    ----------
    estimator : fitted regressor
        One with `predict_std`, or whose `predict` takes `return_std=True`, such as a pipeline's.
    X : array, data frame or Bags
    y : array of shape (n_rows,), or Repeats
    sample_weight, exposure : array, optional

    Examples
    --------
    For standard normal noise, the best possible score is -1.42:

    >>> from bagwise import MeanVarianceRegressor
    >>> from sklearn.model_selection import cross_val_score
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(300, 1))
    >>> y = X[:, 0] + rng.normal(size=300)
    >>> bool(-1.6 < cross_val_score(MeanVarianceRegressor(), X, y, scoring=nll_scorer, cv=3).mean() < -1.3)
    True
    """
    check_bag_order(X, y=y, sample_weight=sample_weight)
    estimator, options = _unwrapped(estimator, exposure)
    if hasattr(estimator, "predict_table"):
        mean, std = map(estimator.predict_table(X, None, **options).get, ("prediction", "std"))
    elif hasattr(estimator, "predict_std"):
        mean, std = estimator.predict(X), estimator.predict_std(X)
    else:
        mean, std = estimator.predict(X, return_std=True, **options)
    labels, rows, weights = scored_labels(y, len(mean), sample_weight)
    losses = np.log(std[rows]) + ((labels - mean[rows]) / std[rows]) ** 2 / 2
    return -float(np.average(losses, weights=weights) + np.log(2 * np.pi) / 2)


def crps_scorer(estimator: Any, X: Any, y: Any, sample_weight: Any = None, exposure: Any = None) -> float:
    """Minus the mean continuous ranked probability score: higher is better, as `scoring=` expects.

    It judges the whole distribution, in the labels' units. For a sure prediction it is the absolute error.

    Parameters
    ----------
    estimator : fitted regressor
        One with `predict_distribution`, or a pipeline or a search that ends in one.
    X : array, data frame or Bags
    y : array of shape (n,) or (n, n_targets), or Repeats
    sample_weight, exposure : array, optional

    Examples
    --------
    For standard normal noise, the best possible score is -0.56:

    >>> from bagwise import MeanVarianceRegressor
    >>> from sklearn.model_selection import cross_val_score
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(300, 1))
    >>> y = X[:, 0] + rng.normal(size=300)
    >>> bool(-0.65 < cross_val_score(MeanVarianceRegressor(), X, y, scoring=crps_scorer, cv=3).mean() < -0.5)
    True
    """
    check_bag_order(X, y=y, sample_weight=sample_weight)
    estimator, options = _unwrapped(estimator, exposure)
    found = estimator.predict(X, return_distribution=True, **options)
    distributions = found if isinstance(found, list) else [found]
    sets = as_observations(y, n := len(distributions[0]))
    if sets.labels.shape[1] != len(distributions):
        raise ValueError(
            f"y has {sets.labels.shape[1]} columns, and the model predicts {len(distributions)}."
        )
    scores = np.mean(
        [d[sets.owners].crps(y) for d, y in zip(distributions, sets.labels.T, strict=True)], axis=0
    )
    return -float(np.average(scores, weights=check_weights(sample_weight, n)[sets.owners] * sets.counts))


def _with_exposure() -> MetadataRequest:
    request = MetadataRequest(owner="scorer")
    request.score.add_request(param="exposure", alias=True)
    return request


for scorer in (nll_scorer, crps_scorer):
    vars(scorer)["get_metadata_routing"] = _with_exposure
