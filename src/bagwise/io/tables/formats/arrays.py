"""Embeddings in NumPy and HDF5 files, and AnnData. Nothing is unpickled."""

import re
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import polars as pl

from bagwise.data.annotated import COORDINATES, annotated_table, as_columns
from bagwise.io.tables.names import listing
from bagwise.io.tables.sheet import Dialect, FileError, Sheet

ENDINGS = (".npy", ".npz", ".h5", ".hdf5", ".h5ad")
_PLACES = re.compile(r"(?i)coord|position|location|^xy$")
_FEATURES = re.compile(r"(?i)feat|embed|^x$")


def _optional(module: str, extra: str, path: Path) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise FileError(f"Reading {path} needs {module}: install bagwise[{extra}].") from None


def _of_arrays(path: Path, arrays: Mapping[str, Any], chosen: str | None) -> tuple[pl.DataFrame, list[str]]:
    """The one matrix of features, with any coordinates. Some tools put an axis of length one first."""
    shapes = {
        name: array.shape[array.shape[:1] == (1,) and array.ndim == 3 :] for name, array in arrays.items()
    }
    matrices = [name for name in arrays if len(shapes[name]) == 2 and arrays[name].dtype.kind in "biuf"]
    others = [name for name in matrices if not _PLACES.search(name)]
    found = [name for name in matrices if name == chosen] or list(filter(_FEATURES.search, others)) or others
    if len(found) != 1:
        what = (
            f"several matrices, {listing(found)}. Name one with --sheet"
            if found
            else "no matrix of numbers, with a row per point"
        )
        raise FileError(f"{path} holds {what}.")
    n_points, width = shapes[found[0]]
    cells = as_columns(np.reshape(arrays[found[0]], (n_points, width)), [f"x{j}" for j in range(width)])
    places = [name for name in matrices if _PLACES.search(name) and name != found[0] and shapes[name][1] >= 2]
    if not places:
        return cells, []
    if shapes[places[0]][0] != n_points:
        raise FileError(
            f"{path} has {n_points:,} points in {found[0]!r} but {shapes[places[0]][0]:,} in {places[0]!r}."
        )
    return cells.hstack(
        as_columns(np.reshape(arrays[places[0]], shapes[places[0]])[:, :2], COORDINATES)
    ), list(COORDINATES)


def _read(path: Path, dialect: Dialect) -> tuple[pl.DataFrame, list[str]]:
    if path.suffix.lower() == ".h5ad":
        data = _optional("anndata", "anndata", path).read_h5ad(path)
        wanted = [name.strip() for text in getattr(dialect, "features", ()) for name in text.split(",")]
        cells, _, annotations = annotated_table(data, dialect.model_columns or [*wanted, dialect.sheet or ""])
        return cells, annotations
    if path.suffix.lower() in (".h5", ".hdf5"):
        with _optional("h5py", "hdf5", path).File(path) as file:
            file.visit((names := list[str]()).append)
            return _of_arrays(
                path, {name: file[name] for name in names if hasattr(file[name], "dtype")}, dialect.sheet
            )
    with path.open("rb") as stream:
        loaded = np.load(stream, allow_pickle=False)
        return _of_arrays(
            path, {"features": loaded} if isinstance(loaded, np.ndarray) else dict(loaded), dialect.sheet
        )


def read_arrays(path: Path, dialect: Dialect) -> Sheet:
    """A row for each point. Coordinates and annotations are no features, unless they are named."""
    path.stat()
    try:
        cells, others = _read(path, dialect)
    except FileError:
        raise
    except (ValueError, OSError, EOFError, KeyError, BadZipFile) as error:
        if "pickle" in str(error):
            raise FileError(
                f"{path} holds pickled objects, which could run code. Save plain arrays."
            ) from None
        raise FileError(f"{path} cannot be read: {error}") from None
    return Sheet(
        path,
        cells,
        lambda row: f"{path}, row {row + 1}",
        dialect,
        frozenset(["nulls"]),
        bookkeeping=frozenset(others),
    )
