"""What `make.py` and the tests share: reading stored queries, and putting questions to a model.

`NAME.json` stands beside `NAME.bagwise`. It has the model's "attributes" and "params", its "queries" (each a
table of the folder, and the `layout` that turns it into X and y), the "calls" made on them with their
outputs, and for a file that `bagwise fit` wrote, the "commands" run on it with their tables.
"""

import datetime
import inspect
import warnings

import numpy as np
import pandas as pd
import polars as pl

import bagwise
from bagwise.cli import main


def read_table(path):
    return pl.read_csv(path, try_parse_dates=True, infer_schema_length=None)


def items(table, layout):
    """A row for each bag, or else every row."""
    return table.unique("bag", keep="first").sort("bag") if layout.get("bags") else table


def features(table, layout):
    """X: the `columns` as rows or as `bags`, in a Polars frame, an array or a frame with `integer_names`."""
    if "options" in layout:  # Those of `labeled_bags`.
        with warnings.catch_warnings(action="ignore", category=bagwise.DataRepairWarning):
            return bagwise.labeled_bags(table, "bag", None, layout["columns"], **layout["options"])[0]
    X = table.select(layout["columns"])
    if "integer_names" in layout:
        X = pd.DataFrame(dict(zip(layout["integer_names"], X.to_dict(as_series=False).values(), strict=True)))
    elif "array" in layout:
        X = X.to_numpy().astype(layout["array"])
    if not layout.get("bags"):
        return X
    if "array" in layout or "integer_names" in layout:
        by = table["bag"].to_numpy()
    else:
        X, by = X.with_columns(table["bag"]), "bag"
    weights = table[layout["weights"]].to_numpy() if "weights" in layout else None
    bags = bagwise.Bags.from_rows(X, by, weights, sampled=layout.get("sampled", "auto"))
    if "covariates" in layout:
        bags.attach(covariates=items(table, layout).select(layout["covariates"]))
    return bags


def labels(table, layout):
    """y: the `target` column or columns, the `repeats`, or the `counts` with their `values`."""
    table = items(table, layout)
    if "repeats" in layout:
        return bagwise.Repeats(table[layout["repeats"]].to_numpy())
    if "counts" in layout:
        return bagwise.Counts(table[layout["counts"]].to_numpy(), layout.get("values"))
    if isinstance(layout.get("target"), str):
        return np.array(table[layout["target"]].to_list())
    return table[layout["target"]].to_numpy() if "target" in layout else None


def read_query(folder, query):
    table = read_table(folder / query["table"])
    return features(table, query["layout"]), labels(table, query["layout"])


def ask(model, method, X, y, options):
    """Which inputs count as unfamiliar is no part of the promise, so that warning is ignored."""
    with warnings.catch_warnings(action="ignore", category=bagwise.UnfamiliarDataWarning):
        if method == "nll_scorer":
            return bagwise.nll_scorer(model, X, y)
        arguments = {"score": (X, y), "get_feature_names_out": (), "effects": ()}.get(method, (X,))
        return getattr(model, method)(*arguments, **options)


def run(path, command, scratch):
    """The columns that a command like ["predict", "@table.csv"] writes. An @ marks a path beside `path`."""
    name, *words = command
    words = [str(path.parent / word[1:]) if word.startswith("@") else word for word in words]
    with warnings.catch_warnings(action="ignore", category=bagwise.UnfamiliarDataWarning):
        main([name, str(path), *words, "-o", str(scratch / "output.csv")])
    return pl.read_csv(scratch / "output.csv", infer_schema_length=None).to_dict(as_series=False)


def plain(value):
    """A value for JSON, with seven digits. An object becomes its class's name and its arguments."""
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, float):
        return float(f"{value:.7g}")
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    arguments = inspect.signature(type(value)).parameters
    return {"class": type(value).__name__} | {
        name: plain(getattr(value, name)) for name in arguments if hasattr(value, name)
    }
