"""Fitting an estimator on a study."""

import copy
import re
import warnings
from typing import Any

import numpy as np
import polars as pl
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from bagwise.data.arrays import Array
from bagwise.data.keys import factorize
from bagwise.data.repairs import DataRepairWarning
from bagwise.data.splits import forward_folds
from bagwise.data.table import as_table
from bagwise.io.scan import neighborhood_folds
from bagwise.io.tables.names import counted, listing
from bagwise.io.tables.studies.study import Study

_FEWEST_ITEMS, _SORT_COLUMNS = 5, 100


def for_fitting(study: Study) -> Study:
    """The study, if there is anything to learn from it, in an order that does not depend on the file's."""
    names, noun = study.origin.label.columns, study.noun
    if len(study) < _FEWEST_ITEMS:
        raise ValueError(
            f"the data has {counted(len(study), noun)} with a label in {listing(names, 3)}. "
            f"At least {_FEWEST_ITEMS} are needed to learn from."
        )
    labels = study.y if isinstance(study.y, np.ndarray) else study.y.labels
    checks = [(labels, list(names), "there is nothing to learn")]
    for role in ("group", "time", "replicate"):
        checks.append(
            (getattr(study, f"{role}s"), study.origin.roles.get(role, []), f"--{role} can hold nothing out")
        )
    for values, columns, outcome in checks:
        if values is not None and (fixed := np.atleast_1d((values == values[0]).all(axis=0))).any():
            culprits = [columns[fixed.argmax()]] if len(fixed) > 1 else columns
            raise ValueError(f"{listing(culprits, 3)} is the same for every {noun}, so {outcome}.")
    if study.has_bags:
        return study
    keys = pl.DataFrame([key for key in _sort_keys(study) if key is not None], orient="col").fill_nan(None)
    return study.take(
        keys.with_row_index().sort(keys.columns, maintain_order=True)["index"].cast(int).to_numpy()
    )


def _sort_keys(study: Study) -> list[Array | None]:
    """Classes stay in their order, as a further label may have been asked for only on a disagreement."""
    features, y = list(as_table(study.X).values.T[:_SORT_COLUMNS]), study.y
    if not isinstance(y, np.ndarray):
        labels = [np.bincount(y.rows, y.counts * np.sin(1 + factorize(y.labels)[0]), len(y))]
    elif study.origin.label.classes:
        return features if study.replicates is None else [study.replicates]
    else:
        labels = list(y.reshape(len(y), -1).T)
    return [study.replicates, *features, study.weights, study.exposures, study.times, study.groups, *labels]


def _folds(model: Any, study: Study) -> Any:
    if study.times is not None:
        return forward_folds(study.times) or None
    if study.neighborhoods is not None and hasattr(model, "predict_distribution"):
        return neighborhood_folds(study.neighborhoods, None, model.random_state)
    return None


def fitted(estimator: Any, study: Study) -> Any:
    """A copy of the estimator, fitted with the study's weights, and its groups and times if it takes them."""
    model, X = clone(estimator), study.X
    # A fold of `evaluate` may be left with a single group, which is then all the data that there is.
    groups = study.groups if study.groups is not None and np.ptp(study.groups) else None
    if study.has_bags:
        X = copy.copy(X)
        X.groups = None
    given = {"groups": groups, "replicates": study.replicates}
    extras: dict[str, Any] = {
        name: value for name, value in given.items() if value is not None and has_fit_parameter(model, name)
    }
    extras |= {} if study.weights is None else {"sample_weight": study.weights}
    extras |= {} if study.exposures is None else {"exposure": study.exposures}
    if not has_fit_parameter(model, "groups") or (folds := _folds(model, study)) is None:
        return model.fit(X, study.y, **extras)
    return model.set_params(cv=folds).fit(X, study.y, **extras).set_params(cv=estimator.cv)


def fitted_on_all(estimator: Any, study: Study) -> tuple[Any, list[str]]:
    """The model that `fit` writes, and its warnings about the data, each once and in the file's terms."""
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        model = fitted(estimator, study)
    texts = (
        _in_files_terms(str(each.message), study) if each.category is DataRepairWarning else str(each.message)
        for each in caught
    )
    return model, list(dict.fromkeys(texts))


def _in_files_terms(message: str, study: Study) -> str:
    """An estimator counts rows from 0 in the order it was given them, which is not the file's."""
    message = re.sub(r"(?<!')\brow (\d+)", lambda match: study.name_of(int(match[1])), message)
    message = message.replace(" rows ", f" {study.noun}s ")
    return message.replace("declare them as replicates", "name their setting with --replicate")
