"""`evaluate`: what the command of that name does, for any estimator and data."""

import re
import warnings
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import polars as pl
from sklearn.base import is_classifier

from bagwise.data.arrays import Floats
from bagwise.data.keys import as_keys, plain_values
from bagwise.data.labels import (
    check_classes,
    check_exposure,
    check_groups,
    check_labels,
    check_length,
    check_present,
    check_weights,
)
from bagwise.data.outcomes import check_outcomes, refuse_outcomes
from bagwise.data.source import as_source, check_bag_order, is_bags
from bagwise.data.table import Table, as_frame, as_table
from bagwise.distribution.representations.points import size_cap
from bagwise.evaluation.predictions import COVERAGE
from bagwise.evaluation.result import Evaluation
from bagwise.evaluation.splits import choose_splits
from bagwise.evaluation.training import for_fitting
from bagwise.evaluation.validation import cross_validate
from bagwise.io.tables.api import in_python_terms, python_messages
from bagwise.io.tables.names import offer, words
from bagwise.io.tables.studies.context import SUBJECT
from bagwise.io.tables.studies.labels import Label
from bagwise.io.tables.studies.study import Origin, Study
from bagwise.multiobs.properties.derived import as_property
from bagwise.multiobs.properties.observations import Counts, Repeats

_CONTEXT_CELLS = 2**22


def evaluate(
    model: Any,
    X: Any,
    y: Any = None,
    groups: Any = None,
    time: Any = None,
    *,
    sample_weight: Any = None,
    replicates: Any = None,
    exposure: Any = None,
    folds: int | None = None,
    interval: float = COVERAGE,
    random_state: int = 0,
) -> Evaluation:
    """Cross-validate a model beside simple baselines, as `bagwise evaluate` does.

    Copies and equal items share a fold. Without `groups` or `time`, columns that look like a date, a place or
    a subject's id bring harder splits as well.

    Parameters
    ----------
    model : estimator
        One of bagwise's, or a scikit-learn regressor, classifier or pipeline. It is copied, and not changed.
    X : bags, data frame, array or Study
        A `Study` brings its own labels, groups, times, weights and replicates.
    y : array, Repeats or Counts
    groups : array or column name, optional
        Items of one group share a fold. By default, the bags' own.
    time : array of dates or numbers, or column name, optional
        Each period is predicted from the past.
    sample_weight, replicates, exposure : array or column name, optional
        As for the model's `fit`. A name is that of a column of the frame, or of the bags' id. Of a frame's
        columns that are named so, only the time stays a feature.
    folds : int, optional
        By default 5, with fewer fits above 50,000 items.
    interval : float
        The coverage of the intervals to check.
    random_state : int
        The seed of the splits.

    Examples
    --------
    >>> from bagwise import DistributionRidge
    >>> rng = np.random.default_rng(0)
    >>> spread = rng.uniform(1, 4, 40)
    >>> bags = [rng.normal(0, std, size=(50, 1)) for std in spread]
    >>> result = evaluate(DistributionRidge(), bags, spread, folds=3)
    >>> str(result).partition(":")[0], result.scores["model"]["r2"] > 0.7
    ('The model beats every baseline', True)
    """
    if not hasattr(model, "predict_proba" if is_classifier(model) else "predict"):
        raise TypeError(
            f"A {type(model).__name__} cannot be scored: it needs predict, or for classes predict_proba."
        )
    if not 0 < interval < 1 or not (folds is None or (isinstance(folds, Integral) and folds >= 2)):
        raise ValueError(
            "interval must be between 0 and 1, as 0.9 is, and folds a whole number of 2 or more."
        )
    exposed = exposure is not None or getattr(X, "exposures", None) is not None
    if exposed and not hasattr(model, "predict_distribution"):
        raise TypeError(f"A {type(model).__name__} takes no exposure.")
    if groups is not None and time is not None:
        raise ValueError("groups and time do not go together. Leave one out.")
    roles = {
        "weight": sample_weight,
        "time": time,
        "group": groups,
        "replicate": replicates,
        "exposure": exposure,
    }
    roles = {role: values for role, values in roles.items() if values is not None}
    if isinstance(X, Study) and (roles or y is not None or X.y is None):
        raise TypeError("A Study brings its labels, groups and times: name their columns in read_study.")
    with python_messages(_wording):
        study = for_fitting(X if isinstance(X, Study) else _as_study(model, X, y, roles))
        splits = choose_splits(study, folds, random_state, stratify=is_classifier(model))
        result = Evaluation(replace(cross_validate(model, study, splits, interval), wording=_wording))
    for text in result.warnings:
        warnings.warn(text, stacklevel=2)
    return result


def _wording(text: str) -> str:
    return re.sub(r"\b(group|replicate)=", r"\1s=", in_python_terms(text)).replace(
        "fit with", "evaluate with"
    )


def _as_study(model: Any, X: Any, y: Any, roles: dict[str, Any]) -> Study:
    names = {role: [values if isinstance(values, str) else role] for role, values in roles.items()}
    X = as_source(X) if (has_bags := is_bags(X)) else X
    X, roles = _with_named_roles(X, roles)
    if has_bags:
        check_bag_order(X, y=y, **roles)
        if X.groups is not None and not {"group", "time"} & set(roles):
            roles["group"], names["group"] = X.groups, ["group"]
    elif as_frame(X) is None:
        X = np.asarray(X, object if np.asarray(X).dtype.kind in "US" else None)
    table, n, ids = X.sample(1).table() if has_bags else as_table(X), len(X), X.ids if has_bags else None
    label, y = _labels(model, y, n, ids)
    features = {column.name: "duration" if column.unit == "s" else column.kind for column in table.columns}
    origin = Origin("X", int(X.sizes.sum()) if has_bags else n, label, {**label.roles, **names}, features)
    study = Study(
        origin if has_bags else replace(origin, locate="row {}".format),
        X,
        y,
        _id_columns(X) if has_bags else pl.DataFrame({"row": np.arange(n)}),
        np.arange(n),
        weights=check_weights(roles["weight"], n, ids) if "weight" in roles else None,
        groups=check_groups(roles.get("group"), n, ids),
        replicates=check_groups(roles.get("replicate"), n, ids, "replicates"),
        exposures=check_exposure(roles.get("exposure"), n, ids),
        times=_times(roles["time"], n, ids) if "time" in roles else None,
    )
    return (
        study
        if {"group", "time"} & set(roles)
        else replace(study, context=_of_bags(study) if has_bags else table)
    )


def _with_named_roles(X: Any, roles: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The features, and the values of the roles that were given as columns of a frame or of the bags' id."""
    if not (named := {role: name for role, name in roles.items() if isinstance(name, str)}):
        return X, roles
    if (frame := as_frame(_id_columns(X) if is_bags(X) else X)) is None:
        raise TypeError("An array has no column names. Pass a value for each row.")
    if absent := [name for name in named.values() if name not in frame.columns]:
        what = "The bags' id" if is_bags(X) else "X"
        raise ValueError(
            f"{what} has no column {absent[0]!r}. {offer(absent[0], list(map(str, frame.columns)))}"
        )
    values = {role: frame.get_column(name).to_native() for role, name in named.items()}
    unused = {name for role, name in named.items() if role != "time"}
    return X if is_bags(X) else frame.drop(unused).to_native(), roles | values


def _labels(model: Any, y: Any, n: int, ids: Any) -> tuple[Label, Any]:
    of_classes = hasattr(model, "property") and as_property(model.property).components[0].takes_classes
    name = getattr(y, "name", None)
    names: tuple[str, ...] = (name if isinstance(name, str) and name else "y",)
    if hasattr(model, "predict_survival"):
        return Label(("time", "event"), censored=True), check_outcomes(y, n, ids)
    refuse_outcomes(y)
    if isinstance(y, Repeats | Counts):
        check_length(np.empty(len(y)), n, "y", ids)
        return Label(names, type(y).__name__.lower(), of_classes), y
    if of_classes or is_classifier(model):
        codes, classes = check_classes(y, n, ids)
        return Label(names, classes=True), classes[codes]
    frame, y = as_frame(y), check_labels(y, n, ids)
    if y.ndim == 2:
        names = (
            tuple(map(str, frame.columns)) if frame is not None else tuple(f"y{j}" for j in range(y.shape[1]))
        )
    return Label(names), y[:, 0] if y.shape[1:] == (1,) else y


def _times(time: Any, n: int, ids: Any) -> Floats:
    check_length(time, n, "time", ids)
    table = as_table(time.to_frame() if hasattr(time, "to_frame") else as_keys(time)[:, None])
    if [column.kind for column in table.columns] not in (["number"], ["date"]):
        raise ValueError("time must hold dates or numbers: convert it.")
    check_present(table.values, "time", ids)
    return table.values[:, 0].astype(float)


def _id_columns(bags: Any) -> pl.DataFrame:
    rows = [key if isinstance(key, tuple) else (key,) for key in plain_values(bags.ids)]
    names = bags.id_names or [f"bag_{j}" if j else "bag" for j in range(len(rows[0]))]
    columns = (pl.Series(name, values, strict=False) for name, *values in zip(names, *rows, strict=True))
    return pl.DataFrame(c if c.dtype != pl.Object else pl.Series(c.name, map(str, c)) for c in columns)


def _of_bags(study: Study) -> Table:
    """A row for each bag: its id, and the means of its columns. What varies in a bag names no subject."""
    bags, ids = study.X.sample(size_cap(study.X.sizes, _CONTEXT_CELLS // study.X.width)), as_table(study.ids)
    table, starts = bags.table(), bags.offsets[:-1]
    counts = np.add.reduceat(~np.isnan(table.values), starts, dtype=float)
    means = np.add.reduceat(np.nan_to_num(table.values), starts, dtype=float) / np.where(
        counts, counts, np.nan
    )
    lowest, highest = np.fmin.reduceat(table.values, starts), np.fmax.reduceat(table.values, starts)
    is_subject = np.array([bool(re.search(SUBJECT, words(name))) for name in table.names])
    values = np.where(is_subject, np.where((lowest < highest).any(axis=0), np.nan, lowest), means)
    return Table(np.hstack([ids.values, values]), ids.columns + table.columns)
