"""All that a model predicts, as the columns of a table."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from bagwise.data.arrays import Array
from bagwise.io.models.fitted import made_up_item
from bagwise.io.tables.columns.text import tightest

COVERAGE = 0.9


def why_no_interval(model: Any, coverage: float) -> str | None:
    """The model's own words if it was fitted on too little for this coverage."""
    try:
        with warnings.catch_warnings(action="ignore"):  # They would be about an item that is not the user's.
            model.predict_interval(made_up_item(model), coverage)
    except ValueError as error:
        return str(error)
    return None


def predict_all(model: Any, X: Any, coverage: float | None, **asked: Any) -> dict[str, Array]:
    """The prediction, and whatever goes with it. An array has a second axis for several targets.

    What is `asked` goes to `predict_table`.
    """
    if hasattr(model, "predict_proba"):
        probabilities = model.predict_proba(X)
        columns = {f"probability_{name}": probabilities[:, j] for j, name in enumerate(model.classes_)}
        return {"prediction": model.classes_[probabilities.argmax(axis=1)], **columns}
    if hasattr(model, "predict_survival") and len(times := asked.get("times", ())):
        curves = zip(
            (f"survival_{time:g}" for time in times), model.predict_survival(X, times).T, strict=True
        )
        return {"prediction": model.predict(X), **dict(curves)}
    if hasattr(model, "predict_table"):
        return dict(model.predict_table(X, coverage=coverage, **asked))
    if coverage is not None and hasattr(model, "property"):
        lower, upper = model.predict_interval(X, coverage).T
        return {"prediction": model.predict(X), "lower": lower, "upper": upper}
    return {"prediction": np.asarray(model.predict(X), float)}


def as_columns(arrays: dict[str, Array], names: Sequence[object] = ()) -> list[pl.Series]:
    """A column for each array, or for each array and each of the `names` along its second axis."""
    columns = []
    for key, values in arrays.items():
        if values.ndim == 1 or values.shape[1] == 1:
            flat = values.ravel()
            columns.append(tightest(pl.Series(key, flat.tolist() if flat.dtype.kind in "OU" else flat)))
        else:
            labels = names if len(names) == values.shape[1] else range(1, values.shape[1] + 1)
            columns += [pl.Series(f"{key}_{name}", np.array(values[:, j])) for j, name in enumerate(labels)]
    return columns


def side_by_side(given: Sequence[pl.Series], computed: Sequence[pl.Series]) -> pl.DataFrame:
    """The user's columns, then ours. One of theirs that has a name of ours gets the ending _input."""
    taken, renamed = {column.name for column in computed}, []
    for name, column in {column.name: column for column in given}.items():
        while name in taken:
            name += "_input"
        taken.add(name)
        renamed.append(column.alias(name))
    return pl.DataFrame([*renamed, *computed])
