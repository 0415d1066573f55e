"""The cutoff of `--as-of`: one date, or a column of them."""

from dataclasses import replace

import polars as pl

from bagwise.io.tables.columns.text import as_written
from bagwise.io.tables.studies.fields import numbered, read_bag_ids
from bagwise.io.tables.studies.opening import Tables


def cutoff_column(tables: Tables, as_of: str | None) -> str | None:
    return next(filter(None, (sheet.find(as_of) for sheet in tables.sheets)), None) if as_of else None


def for_each_cutoff(tables: Tables, cutoff: str | None) -> Tables:
    """Where the labels have several cutoffs for an id, its points once for each, with that in the id."""
    labels, points = tables.labels, tables.points
    if labels is None or cutoff not in labels.cells.columns or cutoff in tables.keys:
        return tables
    ids = numbered([read_bag_ids(labels, key) for key in tables.keys]).cast(pl.String)
    pairs = ids.with_columns(cutoff=as_written(labels, cutoff)).unique(maintain_order=True).drop_nulls()
    if len(pairs) <= len(ids.unique()):
        return tables
    ours = numbered([read_bag_ids(points, key) for key in tables.keys]).cast(pl.String).with_row_index("row")
    found = ours.join(pairs, on=ids.columns, maintain_order="left")
    if found.is_empty():  # Matching the labels will say why.
        return tables
    points = points.take(found["row"])
    points = replace(points, cells=points.cells.with_columns(found["cutoff"].alias(cutoff)))
    return replace(tables, points=points, keys=(*tables.keys, cutoff))
