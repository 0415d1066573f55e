"""Ids, groups and categories of any type as integer codes."""

from collections.abc import Sequence
from typing import Any

import narwhals as nw
import numpy as np

from bagwise.data.arrays import Array, Bools, Ints


def _too_large(numbers: Array) -> bool:
    """Whether floats may fail to tell some of these from the next whole number."""
    return bool((np.isfinite(numbers) & (np.abs(numbers.astype(float)) >= 2.0**53)).any())


def unmasked(values: Any) -> Any:
    """A masked array, or a list of them, with its masked entries missing. Anything else as it is."""
    if isinstance(values, list | tuple) and any(
        issubclass(t, np.ma.MaskedArray) for t in {*map(type, values)}
    ):
        return [np.nan if entry is np.ma.masked else unmasked(entry) for entry in values]
    if not isinstance(values, np.ma.MaskedArray):
        return values
    if not np.ma.is_masked(values):
        return np.asarray(values)
    kind = values.dtype.kind
    exact = kind in "biu" and not _too_large(values.compressed())
    filled = np.array(values.data, values.dtype if kind in "fcMm" else float if exact else object)
    filled[values.mask] = "NaT" if kind in "Mm" else np.nan
    return filled


def exact_values(series: nw.Series) -> Array:
    """A column as an array. NumPy would make floats of nullable integers, and so merge large ones."""
    if not series.dtype.is_integer() or not (series.null_count() or series.dtype == nw.Int128):
        return series.to_numpy()
    if not _too_large(np.array([series.min(), series.max()], float) if series.count() else np.zeros(0)):
        return series.cast(nw.Float64).to_numpy() if series.null_count() else np.array(series.to_list())
    values = np.full(len(series), None, object)
    values[~series.is_null().to_numpy()] = series.drop_nulls().to_list()
    return values


def as_keys(values: Any) -> Array:
    """One key per item. Text and tuples are kept as objects, and so are never padded or cut."""
    values = unmasked(values)
    if isinstance(values, list | tuple | range):
        return _keys_of_list(values)
    native: Any = nw.from_native(values, allow_series=True, pass_through=True)
    if isinstance(native, nw.DataFrame):
        columns = [as_keys(column) for column in native.iter_columns()]
        return columns[0] if len(columns) == 1 else as_keys([*zip(*map(plain_values, columns), strict=True)])
    integers = isinstance(native, nw.Series) and native.dtype.is_integer()
    array = exact_values(native) if integers else np.asarray(values)
    if array.ndim == 2:
        return array[:, 0] if array.shape[1] == 1 else as_keys([tuple(row) for row in array.tolist()])
    return array.astype(object) if array.dtype.kind in "UST" else array


def _keys_of_list(values: Sequence[Any]) -> Array:
    if any(isinstance(value, str | tuple) for value in values):
        return np.fromiter(values, object, len(values))
    array = np.asarray(values)
    rounded = array.dtype.kind == "f" and _too_large(array)
    return as_keys(np.array(values, object) if rounded else array)


def is_missing(values: Array) -> Bools:
    """Where an array holds None, NaN, NaT or pandas' NA."""
    if values.dtype.kind != "O":
        return values != values
    return np.fromiter(map(_is_missing, values), bool, len(values))


def _is_missing(value: Any) -> bool:
    if isinstance(value, str | list | tuple | np.ndarray):
        return False
    same = value == value  # pandas' NA answers with itself.
    return value is None or not (isinstance(same, bool | np.bool_) and same)


def factorize(values: Any) -> tuple[Ints, Array]:
    """Each item's position among the sorted distinct values (-1 for a missing value), and those values."""
    series = nw.from_native(values, series_only=True, pass_through=True)
    if isinstance(series, nw.Series):
        if (
            series.dtype in (nw.String, nw.Categorical, nw.Enum)
            and not series.implementation.is_pandas_like()
        ):
            return _factorize_text(series.cast(nw.String))
        if series.implementation.is_pandas_like() and not series.dtype.is_numeric():
            codes, levels = series.to_native().factorize()
            order, levels = factorize(np.asarray(levels))
            return np.append(order, -1)[codes], levels
        if series.dtype.is_integer() and series.null_count():  # The levels stay whole numbers.
            codes = np.full(len(series), -1)
            codes[~series.is_null().to_numpy()], levels = factorize(series.drop_nulls())
            return codes, levels
        values = exact_values(series)
    keys = as_keys(values)
    if keys.dtype.kind == "O":
        return _factorize_objects(keys)
    if keys.dtype.kind in "iu" and len(keys) and int(keys.max()) - int(keys.min()) < 4 * len(keys):
        return _factorize_compact(keys)
    present = ~is_missing(keys)
    codes = np.full(len(keys), -1)
    levels, codes[present] = np.unique(keys[present], return_inverse=True)
    return codes, levels


def factorize_together(columns: Sequence[Any]) -> tuple[Ints, Array]:
    """`factorize` for a key of several columns, whose values are tuples."""
    parts = [factorize(column) for column in columns]
    if len(parts) == 1:
        return parts[0]
    present = np.logical_and.reduce([codes >= 0 for codes, _ in parts])
    joint: Ints = np.zeros(present.sum(), np.int64)
    for codes, levels in parts:
        joint = factorize(joint * len(levels) + codes[present])[0]
    example = np.empty(joint.max(initial=-1) + 1, np.intp)
    example[joint] = np.flatnonzero(present)
    all_codes = np.full(len(present), -1)
    all_codes[present] = joint
    keys = zip(*(plain_values(levels[codes[example]]) for codes, levels in parts), strict=True)
    return all_codes, np.fromiter(keys, object, len(example))


def plain_values(keys: Array) -> list[Any]:
    """Keys as Python values that compare equal whichever library they came from."""
    return (keys.astype("datetime64[us]") if keys.dtype.kind == "M" else keys).tolist()


def _factorize_compact(keys: Array) -> tuple[Ints, Array]:
    """Counting beats sorting where whole numbers fill most of their range."""
    lowest = keys.min(keepdims=True)
    shifted = np.subtract(keys, lowest, dtype=np.int64, casting="unsafe")
    used = np.bincount(shifted) > 0
    return (np.cumsum(used) - 1)[shifted], np.flatnonzero(used).astype(keys.dtype) + lowest


def _factorize_text(series: nw.Series) -> tuple[Ints, Array]:
    levels = sorted(series.unique().drop_nulls().to_list())
    codes = np.full(len(series), -1)
    if levels:
        found = series.drop_nulls().replace_strict(levels, list(range(len(levels))), return_dtype=nw.Int64)
        codes[~series.is_null().to_numpy()] = found.to_numpy()
    return codes, np.array(levels, object)


def _factorize_objects(keys: Array) -> tuple[Ints, Array]:
    distinct = [key for key in set(keys.tolist()) if not _is_missing(key)]
    try:
        distinct.sort()
    except TypeError:  # Mixed types have no order of their own.
        distinct.sort(key=repr)
    position = {key: code for code, key in enumerate(distinct)}
    codes = np.fromiter((position.get(key, -1) for key in keys.tolist()), np.int64, len(keys))
    return codes, np.fromiter(distinct, object, len(distinct))
