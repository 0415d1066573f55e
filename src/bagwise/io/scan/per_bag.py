"""A value for each bag from a column of its points, in one pass and without regrouping them."""

from functools import partial

import numpy as np
import polars as pl

from bagwise.data.arrays import Ints
from bagwise.data.labels import item_name
from bagwise.io.scan.partitions import Partition, as_names, type_family
from bagwise.io.scan.shards import Plan
from bagwise.io.scan.store import Store

# What to keep of the values in each partition, and how to merge it.
_KEPT = {
    None: {"min": "min", "max": "max"},
    "min": {"min": "min"},
    "max": {"max": "max"},
    "sum": {"sum": "sum"},
    "mean": {"sum": "sum", "mass": "sum"},
}


def _of_partition(plan: Plan, name: str, aggregate: str | None, part: Partition) -> pl.DataFrame:
    values = part.frame[name]
    family = type_family(values.dtype)
    if values.count() and (values.dtype.is_nested() or (aggregate is not None and family != "numbers")):
        raise ValueError(f"Column {name!r} holds {family}, which has no {aggregate or 'one value'}.")
    if "sum" in _KEPT[aggregate] or values.dtype.is_float():
        values = values.cast(pl.Float64).fill_nan(None)
    frame = pl.DataFrame(
        {"bag": plan.bags_of(part), "value": values.cast(str) if family == "text" else values}
    )
    weighted = aggregate is not None and plan.weight is not None
    weights = part.frame[str(plan.weight)].cast(pl.Float64).fill_nan(None) if weighted else pl.lit(1.0)
    frame = frame.with_columns(weight=weights).filter(pl.col("weight") > 0).drop_nulls()
    value, weight = pl.col("value"), pl.col("weight")
    terms = {
        "min": value,
        "max": value,
        "sum": value * weight if aggregate == "mean" else value,
        "mass": weight,
    }
    frame = frame.cast({"value": pl.Int8} if values.dtype == pl.Null else {})
    return frame.group_by("bag").agg(
        getattr(terms[term], how)().alias(term) for term, how in _KEPT[aggregate].items()
    )


def _merge(aggregate: str | None, frames: list[pl.DataFrame]) -> pl.DataFrame:
    frame = pl.concat([frame for frame in frames if frame.height] or frames[:1], how="vertical_relaxed")
    return frame.group_by("bag").agg(getattr(pl.col(name), how)() for name, how in _KEPT[aggregate].items())


def merged(store: Store, numbers: Ints, name: str, aggregate: str | None) -> pl.Series:
    """For the bags with these numbers, the `aggregate` of a column's known values, or its one value."""
    if aggregate not in _KEPT:
        raise ValueError(f"aggregate must be 'mean', 'median', 'min', 'max' or 'sum', not {aggregate!r}.")
    parts, plan = store.parts, store.plan
    parts.require([name], "a value for each bag")
    columns = as_names([*plan.by, name, *as_names(aggregate and plan.weight)])
    found = parts.fold(partial(_of_partition, plan, name, aggregate), partial(_merge, aggregate), columns)
    found = pl.DataFrame({"bag": numbers}).join(found, on="bag", how="left", maintain_order="left")
    if aggregate is None and (varies := (found["min"] != found["max"]).fill_null(False)).any():
        culprit = item_name(int(numbers[np.argmax(varies)]), store.census.ids)
        raise ValueError(
            f"Column {name!r} varies within {culprit}. Give each bag one value or, for a label, a way to "
            "aggregate it, such as 'mean'."
        )
    return (found["sum"] / found["mass"] if aggregate == "mean" else found[aggregate or "min"]).alias(name)
