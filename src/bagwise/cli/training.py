"""The estimator that a request asks for, and its fit."""

import re
import warnings
from typing import Any

import numpy as np
from sklearn.base import clone

import bagwise
from bagwise.cli.reading.dataset import Dataset, Loaded
from bagwise.cli.reading.labels import Label
from bagwise.cli.request import Request
from bagwise.data.repairs import DataRepairWarning
from bagwise.data.splits import forward_folds


def make_estimator(request: Request, label: Label, has_bags: bool) -> Any:
    if request.property:
        return bagwise.PropertyRegressor(request.property, random_state=request.seed)
    if not has_bags or request.replicate or label.form != "target":
        return bagwise.MeanVarianceRegressor(random_state=request.seed)
    return (bagwise.BagClassifier if label.classes else bagwise.BagRegressor)(random_state=request.seed)


def _folds(model: Any, data: Dataset) -> Any:
    if data.times is not None:
        return forward_folds(data.times) or None
    if data.neighborhoods is not None and hasattr(model, "predict_interval"):
        from bagwise.io.scan.neighborhoods import neighborhood_folds

        return neighborhood_folds(data.neighborhoods, None, model.random_state)
    return None


def fitted(estimator: Any, data: Dataset) -> Any:
    """A copy of the estimator, fitted with the data's weights, groups, replicates and times."""
    model = clone(estimator)
    model.set_params(cv=_folds(model, data))
    # A fold of `evaluate` may be left with a single group, which is then all the data that there is.
    groups = data.groups if data.groups is not None and np.ptp(data.groups) else None
    extra = {} if data.replicates is None else {"replicates": data.replicates}
    model.fit(data.X, data.y, sample_weight=data.weights, groups=groups, **extra)
    return model.set_params(cv=None)


def fitted_on_all(estimator: Any, loaded: Loaded) -> tuple[Any, list[str]]:
    """The model that `fit` writes, and its warnings about the data, each once and in the file's terms."""
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        model = fitted(estimator, loaded.data)
    texts = (
        _in_files_terms(str(each.message), loaded)
        if each.category is DataRepairWarning
        else str(each.message)
        for each in caught
    )
    return model, list(dict.fromkeys(texts))


def _in_files_terms(message: str, loaded: Loaded) -> str:
    """An estimator counts rows from 0 in the order it was given them, which is not the file's."""
    message = re.sub(r"(?<!')\brow (\d+)", lambda match: loaded.name_of(int(match[1])), message)
    message = message.replace(" rows ", f" {loaded.data.noun}s ")
    return message.replace("declare them as replicates", "name their setting with --replicate")
