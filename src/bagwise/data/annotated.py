"""AnnData, the container of single-cell data, as a table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from scipy.sparse import issparse

from bagwise.data.arrays import Array
from bagwise.data.encoder import listed

MOST_CELLS = 2**30
COORDINATES = ("spatial_x", "spatial_y")


def is_annotated(data: Any) -> bool:
    return all(hasattr(data, name) for name in ("obs", "obsm", "var_names", "X"))


def as_columns(matrix: Any, names: Sequence[str]) -> pl.DataFrame:
    """Of a matrix that may be sparse."""
    if (n_cells := matrix.shape[0] * matrix.shape[1]) > MOST_CELLS:
        raise ValueError(
            f"The matrix has {n_cells:,} values, and {MOST_CELLS:,} is the limit. Name fewer genes as the "
            "features, or an embedding such as X_pca."
        )
    values: Array = matrix.toarray() if issparse(matrix) else np.asarray(matrix)
    return pl.DataFrame(
        values.astype(np.result_type(values.dtype, np.float32), copy=False), list(names), orient="row"
    )


def _annotation(column: Any) -> pl.Series:
    if column.dtype.kind in "biuf" and isinstance(column.dtype, np.dtype):
        return pl.Series(str(column.name), column.to_numpy(), nan_to_null=True)
    return pl.Series(
        str(column.name), column.astype(object).where(column.notna(), None).tolist(), strict=False
    )


def annotated_table(data: Any, wanted: Sequence[str] = ()) -> tuple[pl.DataFrame, list[str], list[str]]:
    """A row for each cell; the names of its measurements; and those of its annotations and coordinates.

    The measurements are the embeddings and variables that are `wanted`, or else all variables. An embedding
    such as X_pca gives the columns X_pca[0], X_pca[1] and so on.
    """
    names, stems = list(map(str, data.var_names)), {name.partition("[")[0] for name in wanted}
    parts = [
        as_columns(data.obsm[key], [f"{key}[{j}]" for j in range(data.obsm[key].shape[1])])
        for key in data.obsm
        if key in stems
    ]
    chosen = np.flatnonzero(np.isin(names, list(wanted)))
    if len(chosen) or not parts:
        if data.X is None:
            raise ValueError(f"The AnnData has no X. Name one of {listed(list(data.obsm))} as the features.")
        own = [names[j] for j in chosen] or names
        if len(set(own)) < len(own):
            raise ValueError("The AnnData repeats a variable's name. Call its var_names_make_unique().")
        parts.append(as_columns(data.X[:, chosen if len(chosen) else slice(None)], own))
    measured = [name for part in parts for name in part.columns]
    others = [_annotation(data.obs[name]) for name in data.obs.columns]
    if "spatial" in data.obsm:
        others += as_columns(np.asarray(data.obsm["spatial"])[:, :2], COORDINATES)
    if twice := set(measured) & {column.name for column in others}:
        raise ValueError(f"{min(twice)!r} names both a variable and an annotation. Rename one.")
    table = pl.DataFrame([*(column for part in parts for column in part), *others])
    return table, measured, [column.name for column in others]
