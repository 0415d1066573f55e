"""From what the user has (paths, a Dask frame, a Polars query) to partitions."""

import os
from pathlib import Path
from typing import Any

import narwhals as nw
import polars as pl

from bagwise.data.table import as_frame
from bagwise.io.scan.parquet import ParquetTable, Prepare
from bagwise.io.scan.partitions import LazyTable, Partitions, categoricals, from_pandas
from bagwise.runtime.forks import require_polars


def open_partitions(
    data: Any,
    *,
    scheduler: Any = None,
    prepare: Prepare | None = None,
    n_jobs: int | None = None,
    exclude: Path | None = None,
) -> Partitions:
    """`data` as partitions, without reading its rows. A file to `exclude` may lie among the others."""
    require_polars()
    paths = [data] if _is_path(data) else data
    if isinstance(paths, list | tuple) and paths and all(map(_is_path, paths)):
        table = ParquetTable(paths, prepare, n_jobs, exclude)
        return Partitions(table, n_jobs) if scheduler is None else _cluster().on_cluster(table, scheduler)
    if prepare is not None:
        raise ValueError("prepare is for Parquet files. Transform a frame before you scan it.")
    if nw.dependencies.is_dask_dataframe(data):
        return _cluster().from_dask(data, scheduler, n_jobs)
    if scheduler is not None:
        raise ValueError(
            "Only Parquet files and Dask frames can be scanned on a cluster: leave out scheduler."
        )
    if isinstance(data, Partitions):
        return data
    if isinstance(data, pl.LazyFrame):
        return Partitions(LazyTable(data), n_jobs)
    if (frame := as_frame(data)) is None:
        raise TypeError(
            "Expected the path of a Parquet file or folder, a list of such paths, a Dask DataFrame or a "
            f"Polars LazyFrame, not {type(data).__name__}."
        )
    if frame.implementation.is_pandas():
        return Partitions(LazyTable(from_pandas(data).lazy(), categoricals(data)), n_jobs)
    return Partitions(LazyTable(frame.to_polars().lazy()), n_jobs)


def _is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike) or type(data).__module__.startswith("upath.")


def _cluster() -> Any:
    try:
        from bagwise.io.scan import cluster
    except ImportError as error:
        raise ImportError(f"To work with Dask: pip install 'bagwise[cluster]' ({error})") from None
    return cluster
