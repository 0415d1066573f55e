"""Scanned bags with their labels, groups and covariates lined up."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import polars as pl

from bagwise.data.arrays import Floats
from bagwise.data.labeled import choose_features, labeled_bags
from bagwise.data.table import as_frame
from bagwise.io.locations import as_path
from bagwise.io.scan.bags import ScannedBags, check_roles
from bagwise.io.scan.census import exact_ids
from bagwise.io.scan.opening import open_partitions
from bagwise.io.scan.partitions import as_names
from bagwise.io.tables.columns.kinds import kind_of, read_amounts, read_column
from bagwise.io.tables.columns.text import read_ids
from bagwise.io.tables.formats.reader import read_sheet
from bagwise.io.tables.sheet import Sheet


def scan_labeled_bags(
    data: Any,
    by: str | Sequence[str],
    target: str | Sequence[str] | None,
    features: Sequence[str] | None = None,
    weight: str | None = None,
    labels: Any = None,
    *,
    aggregate: str | Callable[[Floats], float] | None = None,
    group: str | None = None,
    sampled: bool | str = "auto",
    unlabeled: str = "error",
    scheduler: Any = None,
    n_jobs: int | None = None,
) -> tuple[ScannedBags, Any]:
    """`labeled_bags` for a table that need not fit in memory.

    Parameters
    ----------
    data, scheduler, n_jobs
        As for `scan_bags`.
    by, target, features, weight, aggregate, group, sampled, unlabeled
        As for `labeled_bags`.
    labels : data frame or path, optional
        A row per bag, joined by id. A file may be of any kind that the command line reads.

    Examples
    --------
    >>> points = pl.LazyFrame({"site": ["b", "a", "b"], "depth": [1.0, 2.0, 3.0]})
    >>> labels = pl.DataFrame({"site": ["b", "a"], "yield": [7.5, 4.0]})
    >>> bags, y = scan_labeled_bags(points, by="site", target="yield", labels=labels)
    >>> bags.ids.tolist(), y.tolist()
    (['a', 'b'], [4.0, 7.5])
    """
    path = as_path(labels) if isinstance(labels, str | os.PathLike) else None
    sheet, frame = (None, as_frame(labels)) if path is None else (read_sheet(path), None)
    if labels is not None and sheet is None and frame is None:
        raise TypeError(f"labels must be a data frame or a path, not {type(labels).__name__}.")
    known = sheet.cells.columns if sheet is not None else [] if frame is None else frame.columns
    parts = open_partitions(data, scheduler=scheduler, n_jobs=n_jobs, exclude=path)
    keys, targets = as_names(by), as_names(target)
    check_roles(parts, keys, weight)
    parts.require((name for name in targets if name not in known), "the target")
    parts.require((name for name in as_names(group) if name not in known), "the groups")
    if features is None:
        features = parts.features(None, [*keys, *targets, weight, group])
    own, covariates = choose_features(list(parts.schema), known, features, keys, targets, weight, group)
    parts.require(own, "a feature")
    bags = ScannedBags(parts, keys, own, weight, sampled)

    # With one row standing for each bag's points, the rest is a matter of tables in memory.
    wanted = dict.fromkeys(as_names(group)) | dict.fromkeys(targets, aggregate)
    reduced = [_one_per_bag(bags, name, how) for name, how in wanted.items() if name not in known]
    table = bags.keys.with_columns(
        exact_ids(column) if column.name == group else column for column in reduced
    )
    placeholder = "_" * (1 + max(map(len, map(str, [*table.columns, *known]))))
    if sheet is not None:
        labels = _typed(
            sheet, bags.keys, [name for name in (*targets, *covariates) if name in known], targets, group
        )
    table, named = table.with_columns(pl.lit(0).alias(placeholder)), [placeholder, *covariates]
    found, y = labeled_bags(table, keys, target, named, labels=labels, group=group, unlabeled=unlabeled)
    assert found.rows is not None
    bags = bags.take(found.rows)
    bags.groups, bags.covariates = found.groups, found.covariates
    return bags, y


def _one_per_bag(bags: ScannedBags, name: str, aggregate: Any) -> pl.Series:
    if callable(aggregate):
        return pl.Series(name, bags.reduce(name, aggregate), strict=False)
    return bags.per_bag(name, aggregate)


def _typed(
    sheet: Sheet, keys: pl.DataFrame, values: list[str], targets: list[str], group: str | None
) -> pl.DataFrame:
    """The columns of a labels file. Its ids take the points' types, so that 007 stays text where they are."""
    columns = {name: read_column(sheet, name) for name in values}
    columns |= {
        name: read_amounts(sheet, name)
        for name in targets
        if name in columns and kind_of(columns[name]) == "duration"
    }
    if group is not None and group in sheet.cells.columns:
        columns.setdefault(group, read_ids(sheet, group))
    for name, dtype in keys.schema.items():
        column = sheet.require(name, "the bag's id")
        ids = (
            read_column(sheet, column, "date") if dtype in (pl.Date, pl.Datetime) else read_ids(sheet, column)
        )
        typed = ids.str.to_lowercase() == "true" if dtype == pl.Boolean else ids
        if dtype == pl.Binary:  # UUIDs.
            typed = ids.str.replace_all("-", "").str.decode("hex", strict=False)
        typed = typed.cast(pl.Int64 if dtype.is_integer() and dtype != pl.UInt64 else dtype, strict=False)
        sheet.refuse(column, typed.is_null(), f"is no id like the points' ({keys[name][0]!r}). Correct it.")
        columns[name] = typed
    return pl.DataFrame(columns)
