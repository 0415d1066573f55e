"""From what users have (a list of bags, or a row per point) to points that stand bag after bag."""

from collections.abc import Mapping
from typing import Any

import narwhals as nw
import numpy as np

from bagwise.data.arrays import Array, Bools, Floats, Ints
from bagwise.data.encoder import listed
from bagwise.data.keys import factorize, factorize_together, unmasked
from bagwise.data.labels import check_length, item_name
from bagwise.data.table import Table, as_frame, as_table, stack_tables

_TWO_READINGS = (
    "Expected bags, but got a 2-D table. If it is one bag of points, pass [X]. "
    "If it has a row per point from many bags, pass Bags.from_rows(X, by=ids)."
)


def gather_bags(points: Any, ids: Array | None) -> tuple[Table, Ints]:
    """The points of a list of bags, or of a 3-D array, and the size of each bag."""
    if as_frame(points) is not None or getattr(points, "ndim", None) == 2:
        raise ValueError(_TWO_READINGS)
    if isinstance(points, str | Mapping) or not hasattr(points, "__iter__"):
        raise TypeError(
            f"Expected a list of bags, not {type(points).__name__}. Read files with scan_bags; "
            "for a dict, pass Bags(list(d.values()), ids=list(d))."
        )
    regular = isinstance(points, np.ndarray) and points.ndim == 3 and points.size > 0
    bags = points if regular else list(points)
    if not len(bags):
        raise ValueError("There are no bags: pass at least one.")
    if ids is not None:
        check_length(ids, len(bags), "ids", ids)
    names = np.arange(len(bags)) if ids is None else ids
    if type(bags) is not np.ndarray:
        for position in (i for i, bag in enumerate(bags) if np.ma.isMaskedArray(bag) and not bag.count()):
            raise _no_points(position, names)
    if regular:
        return as_table(points.reshape(-1, points.shape[2])), np.full(len(points), points.shape[1])
    if _plain_arrays(bags):
        return as_table(np.concatenate(bags)), np.array([len(bag) for bag in bags])
    tables = [_one_bag(bag, position, names) for position, bag in enumerate(bags)]
    for position, table in enumerate(tables):
        if table.columns != tables[0].columns and sorted(table.names) != sorted(tables[0].names):
            differing = (
                f" They differ in {listed(sorted({*table.names} ^ {*tables[0].names}))}." * table.named
            )
            raise ValueError(
                f"There are {len(table.columns)} columns in {item_name(position, names)} and "
                f"{len(tables[0].columns)} in {item_name(0, names)}.{differing} "
                "Give every bag the same columns."
            )
    return stack_tables(tables), np.array([len(table) for table in tables])


def _plain_arrays(bags: Any) -> bool:
    """Whether the bags can simply be concatenated, which is far quicker than converting each."""
    return all(
        type(bag) is np.ndarray and bag.ndim == 2 and bag.size and bag.dtype.kind in "biuf" for bag in bags
    ) and all(bag.shape[1] == bags[0].shape[1] for bag in bags)


def _no_points(position: int, ids: Array) -> ValueError:
    return ValueError(
        f"There are no points in {item_name(position, ids)}. Drop empty bags with their labels."
    )


def _one_bag(bag: Any, position: int, ids: Array) -> Table:
    if hasattr(bag, "__len__") and not len(bag):
        raise _no_points(position, ids)
    try:
        return as_table(bag)
    except ValueError as error:
        if as_frame(bag) is None and np.asarray(bag, dtype=object).ndim == 1 and np.ndim(bag[0]) == 0:
            raise ValueError(f"{_TWO_READINGS} For bags of single values, reshape each to (n, 1).") from None
        raise ValueError(f"In {item_name(position, ids)}: {error}") from None


def gather_weights(weights: Any, sizes: Ints, ids: Array | None) -> tuple[Floats, Bools | None]:
    """A list of each bag's point weights, end to end, and which of them are masked."""
    names = np.arange(len(sizes)) if ids is None else ids
    if len(weights) != len(sizes):
        raise ValueError(f"weights has {len(weights)} entries for {len(sizes)} bags: pass an array per bag.")
    weights = list(weights)
    arrays = [np.asarray(unmasked(entry), dtype=float) for entry in weights]
    for position, (array, size) in enumerate(zip(arrays, sizes, strict=True)):
        if array.shape != (size,):
            raise ValueError(
                f"There are {size} points in {item_name(position, names)} but weights of shape "
                f"{array.shape}. Pass a weight per point; those of whole bags go to fit as sample_weight."
            )
        if np.ma.isMaskedArray(weights[position]) and not weights[position].count():
            raise _no_points(position, names)
    masks = [np.ma.getmaskarray(entry) for entry in weights] if any(map(np.ma.is_masked, weights)) else None
    return np.concatenate(arrays), None if masks is None else np.concatenate(masks)


def require_columns(frame: nw.DataFrame, names: list[Any], role: str) -> None:
    if missing := [name for name in names if name not in frame.columns]:
        raise ValueError(
            f"There is no column {missing[0]!r} for {role}. The columns are {listed(frame.columns, 20)}."
        )


def id_codes(frame: nw.DataFrame, by: list[str]) -> tuple[Ints, Array]:
    """Each row's bag and the sorted ids."""
    require_columns(frame, by, "the bag id")
    return _present(factorize_together([frame.get_column(name) for name in by]), f" in {listed(by)}")


def _present(coded: tuple[Ints, Array], where: str = "") -> tuple[Ints, Array]:
    codes = coded[0]
    if not len(codes):
        raise ValueError("There are no rows, and so no bags.")
    if codes.min() < 0:
        raise ValueError(f"Row {codes.argmin()} has no bag id{where}. Fill it in or drop the row.")
    return coded


def gather_rows(
    X: Any, by: Any, weights: Any
) -> tuple[Table, Ints, Floats | None, Array, tuple[str, ...], Ints]:
    """Points sorted by bag; sizes; weights; ids; the names of the id columns; each point's row."""
    frame, id_names = as_frame(X), tuple[str, ...]()
    if frame is None and (isinstance(by, str) or isinstance(weights, str)):
        raise ValueError("An array has no column names: pass the ids and weights themselves, one per row.")
    if frame is not None and _names_columns(by, frame):
        id_names = tuple(by) if isinstance(by, list | tuple) else (by,)
        codes, ids = id_codes(frame, list(id_names))
    elif (keys := as_frame(by)) is not None:
        codes, ids = id_codes(keys, keys.columns)
    else:
        codes, ids = _present(factorize(by))
    if frame is not None:
        unused = list(id_names)
        if isinstance(weights, str):
            require_columns(frame, [weights], "the weights")
            unused, weights = [*unused, weights], numeric_column(frame, weights)
        X = frame.drop(unused)
    X = as_table(X) if frame is None else X
    check_length(codes, len(X if frame is None else frame), "by")
    if weights is not None:
        weights = np.asarray(unmasked(weights), dtype=float)
        check_length(weights, len(codes), "weights")
    rows = stable_order(codes)
    no_columns = frame is not None and not X.columns
    table = Table(np.empty((len(codes), 0)), ()) if no_columns else as_table(X, order=rows)
    return table, np.bincount(codes), None if weights is None else weights[rows], ids, id_names, rows


def numeric_column(frame: nw.DataFrame, name: str) -> Floats:
    table = as_table(frame.select(nw.col(name)))
    if [column.kind for column in table.columns] != ["number"]:
        raise ValueError(f"Column {name!r} must hold numbers: convert it.")
    return table.values[:, 0].astype(float)


def _names_columns(by: Any, frame: nw.DataFrame) -> bool:
    if isinstance(by, list | tuple) and all(isinstance(name, str) for name in by):
        return len(by) != len(frame) or all(name in frame.columns for name in by)
    return isinstance(by, str)


def stable_order(codes: Ints) -> Ints:
    """Sorting codes with the row number in their low bits is several times quicker than an argsort."""
    keys = codes.astype(np.int64) << 32
    keys |= np.arange(len(codes))
    keys.sort()
    keys &= 2**32 - 1
    return keys
