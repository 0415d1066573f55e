"""Bags and their labels from a table with a row per point."""

import warnings
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import narwhals as nw
import numpy as np

from bagwise.data.aggregates import as_reduction, reduced
from bagwise.data.annotated import COORDINATES, annotated_table, is_annotated
from bagwise.data.arrays import Array, Floats, Ints
from bagwise.data.bags import Bags
from bagwise.data.encoder import listed
from bagwise.data.events import as_moments, at_cutoffs, mark
from bagwise.data.gathering import id_codes, numeric_column, require_columns, stable_order
from bagwise.data.keys import factorize, factorize_together, is_missing, plain_values
from bagwise.data.labels import item_name
from bagwise.data.repairs import warn_of_repair
from bagwise.data.segments import offsets_of, ranges
from bagwise.data.table import WITHIN, as_frame, as_table


def labeled_bags(
    frame: Any,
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
    within: str | None = None,
    as_of: Any = None,
    time: str | None = None,
) -> tuple[Bags, Any]:
    """Bags, sorted by id, and a label for each.

    Parameters
    ----------
    frame : data frame with a row per point, or AnnData
        Of AnnData, the annotations `obs` give the roles, and the features are by default all variables. They
        may be named as variables, annotations or an embedding such as "X_pca".
    by : str or list of str
        The column or columns of the bag's id.
    target : str, list of str, or None
        The label's column, in `labels` if it is there and otherwise in `frame`. A list gives a 2-D `y`;
        None gives no labels, for bags to predict.
    features : list of str, optional
        By default, every column of `frame` with no other role. Columns of `labels` may be named too,
        and become bag-level covariates.
    weight : str, optional
        The column of point weights.
    labels : data frame with a row per bag, optional
        Joined by id. Rows for bags that have no points are ignored.
    aggregate : {"mean", "median", "min", "max", "sum"} or callable, optional
        How to reduce a target that varies within a bag. Without it, such a target is an error.
        The mean and the median are weighted by `weight`; the others pass over points whose weight is zero.
    group : str, optional
        The column of the bags' groups, in either table.
    sampled : bool or "auto"
        As for `Bags`.
    unlabeled : {"error", "skip"}
        What to do about a bag with no label. Skipped bags are counted in a warning.
    within : str, optional
        The column that names the inner bags, as samples are within a patient.
    as_of : date or str, optional
        For events: the moment of the prediction, or its column in either table. Later rows are left out, with
        a warning that counts them, and dates become ages in days. Where `labels` has several moments for an
        id, each makes a bag, whose id ends in the moment and whose group is the id.
    time : str, optional
        With `as_of`, the column of the events' time, if there are several of dates, or it counts days.

    Examples
    --------
    >>> import polars as pl
    >>> pupils = pl.DataFrame({"school": ["b", "a", "b"], "age": [9, 8, 7], "score": [1.0, 5.0, 2.0]})
    >>> bags, y = labeled_bags(pupils, by="school", target="score", aggregate="mean")
    >>> bags.ids.tolist(), y.tolist()
    (['a', 'b'], [5.0, 1.5])
    """
    if unlabeled not in ("error", "skip"):
        raise ValueError(f"unlabeled must be 'error' or 'skip', not {unlabeled!r}.")
    if is_annotated(frame):
        frame, features = _of_annotated(frame, _names(features))
    points, per_bag = _frame(frame, "frame"), None if labels is None else _frame(labels, "labels")
    keys, targets = _names(by), _names(target)
    bag_columns = [] if per_bag is None else per_bag.columns
    cutoff = as_of if isinstance(as_of, str) and as_of in (*points.columns, *bag_columns) else None
    if time is not None and as_of is None:
        raise ValueError("time names the events' column for as_of. Pass that too, or leave time out.")
    if several := cutoff in bag_columns and cutoff not in keys and _has_several(per_bag, keys, cutoff):
        points, keys = _for_each_cutoff(points, per_bag, keys, cutoff), [*keys, cutoff]
    own, covariates = choose_features(
        points.columns, bag_columns, features, keys, targets, weight, group, cutoff
    )
    own = list(dict.fromkeys([*own, *_names(within), *_names(time)]))
    require_columns(points, [*keys, *own, *_names(weight)], "the bags")
    table = points[[*keys, *own, *_names(weight)]]
    if within is not None:
        table = table.with_columns(nw.col(within).cast(nw.String))
    bags = Bags.from_rows(table, keys, weight, sampled=sampled)
    if within is not None:
        mark(bags, within, WITHIN)
    if set(COORDINATES) <= set(points.columns) - set(own):
        bags.coordinates = as_table(points[list(COORDINATES)]).values[bags.rows]
    rows = np.arange(len(bags)) if per_bag is None else match_labels(bags.ids, per_bag, keys)

    @cache
    def members() -> tuple[Ints, Ints]:
        """The rows bag after bag, and their offsets. A row without features may still hold a label."""
        if bags.rows is not None and len(bags.rows) == len(points):
            return bags.rows, bags.offsets
        owners = id_codes(points, keys)[0]
        return stable_order(owners), offsets_of(np.bincount(owners))

    def values_of(name: str, reduce: Any = None) -> Array:
        if per_bag is not None and name in bag_columns:
            return values_at(per_bag.get_column(name), rows)
        require_columns(points, [name], "the target" if name in targets else "the groups")
        if reduce is None:
            return _one_per_bag(points.get_column(name), *members(), bags.ids, name in targets)
        weights = np.ones(len(points)) if weight is None else numeric_column(points, weight)
        return _aggregated(points.get_column(name), *members(), weights, reduce)

    ys = [values_of(name, aggregate) for name in targets]
    keep = _labeled(bags.ids, ys, targets, unlabeled)
    if per_bag is not None and covariates and (absent := keep & (rows < 0)).any():
        raise ValueError(f"labels has no row for {item_name(absent.argmax(), bags.ids)}. Add its covariates.")
    bags.attach(
        groups=None if group is None else values_of(group),
        covariates=as_table(per_bag[covariates]).take(rows) if per_bag is not None and covariates else None,
    )
    if several and group is None:
        bags.attach(groups=[key[:-1] for key in plain_values(bags.ids)])
    moments = None if as_of is None else as_moments(as_of if cutoff is None else values_of(cutoff)[keep])
    bags, ys = bags if keep.all() else bags[keep], [y[keep] for y in ys]
    if moments is not None:
        bags, keep, told = at_cutoffs(bags, moments, time)
        ys = [y[keep] for y in ys]
        if told:
            warn_of_repair(told)
    ys = list(map(_tightest, ys))
    return bags, None if target is None else ys[0] if isinstance(target, str) else np.column_stack(ys)


def _of_annotated(data: Any, features: list[str]) -> tuple[Any, list[str]]:
    table, measured, _ = annotated_table(data, features)
    return table, [*measured, *(name for name in features if name not in (*measured, *data.obsm))]


def _has_several(labels: Any, keys: list[str], cutoff: str) -> bool:
    require_columns(labels, keys, "the bags' id")
    return len(labels[[*keys, cutoff]].unique()) > len(labels[keys].unique())


def _for_each_cutoff(points: nw.DataFrame, labels: Any, keys: list[str], cutoff: str) -> nw.DataFrame:
    """The points of each id, once for each of its cutoffs."""
    (codes, ids), pairs = id_codes(points, keys), labels[[*keys, cutoff]].unique().drop_nulls()
    code_of, (theirs, their_ids) = (
        {key: code for code, key in enumerate(plain_values(ids))},
        id_codes(pairs, keys),
    )
    owners = np.array([code_of.get(key, -1) for key in plain_values(their_ids)])[theirs]
    if not len(found := np.flatnonzero(owners >= 0)):
        raise ValueError(
            f"No id in labels matches a bag. Give {listed(keys)} the same type and spelling in both."
        )
    counts = np.bincount(codes)
    rows = stable_order(codes)[ranges(offsets_of(counts)[owners[found]], counts[owners[found]])]
    moments = pairs[cutoff].to_numpy()[found.repeat(counts[owners[found]])]
    return points[rows].with_columns(nw.new_series(cutoff, moments, backend=points.implementation))


def choose_features(
    point_columns: list[str],
    bag_columns: list[str],
    features: Sequence[str] | None,
    keys: list[str],
    targets: list[str],
    *others: str | None,
) -> tuple[list[str], list[str]]:
    """The point features and the covariates, given the columns that have other roles."""
    if features is None:
        chosen = [name for name in point_columns if name not in (*keys, *targets, *others)]
    else:
        chosen = list(dict.fromkeys(_names(features)))
    if misused := [name for name in chosen if name in (*keys, *targets, others[0])]:
        raise ValueError(
            f"Column {misused[0]!r} is the target, the id or the weight: take it out of features."
        )
    if not chosen:
        raise ValueError("No column is left to use as a feature: add one to the table.")
    covariates = [name for name in chosen if name not in point_columns and name in bag_columns]
    return [name for name in chosen if name not in covariates], covariates


def match_labels(ids: Array, labels: nw.DataFrame, keys: list[str]) -> Ints:
    """The row of `labels` for each id, or -1."""
    codes, label_ids = id_codes(labels, keys)
    if len(label_ids) < len(codes):
        # A row that is repeated whole is harmless; two different rows for one bag are not.
        content = factorize_together([factorize(column)[0] + 1 for column in labels.iter_columns()])[0]
        one = np.empty(len(label_ids), int)
        one[codes] = content
        if (clash := one[codes] != content).any():
            culprit = item_name(codes[clash.argmax()], label_ids)
            raise ValueError(f"labels has different rows for {culprit}. Keep one row per bag.")
    known = plain_values(label_ids)
    row_of = {known[code]: row for row, code in enumerate(codes.tolist())}
    rows = np.array([row_of.get(key, -1) for key in plain_values(ids)])
    if rows.max() < 0:
        raise ValueError(
            f"No id in labels ({listed(known, 3)}) matches a bag ({listed(plain_values(ids), 3)}). "
            f"Give {listed(keys)} the same type and spelling in both tables."
        )
    return rows


def values_at(series: nw.Series, rows: Ints) -> Array:
    """A column's values at these rows, with a missing value for row -1."""
    codes, levels = factorize(series)
    return _decode(np.append(codes, -1)[rows], levels)


def _decode(codes: Ints, levels: Array) -> Array:
    return levels[codes] if codes.min() >= 0 else np.append(levels.astype(object), np.array([None]))[codes]


def _tightest(values: Array) -> Array:
    """Numbers that were held as objects, to make room for missing values, as numbers again."""
    numeric = values.dtype == object and all(isinstance(value, int | float) for value in values)
    return np.array(values.tolist()) if numeric else values


def _aggregated(series: nw.Series, rows: Ints, offsets: Ints, weights: Floats, aggregate: Any) -> Array:
    (codes, levels), reduction = factorize(series), as_reduction(aggregate)
    if not callable(aggregate) and any(isinstance(level, str) for level in levels[:1]):
        raise ValueError(f"Column {series.name!r} holds text, which has no {aggregate}.")
    known = (part[codes[part] >= 0] for part in np.split(rows, offsets[1:-1]))
    return _tightest(np.array([reduced(reduction, levels[codes[at]], weights[at]) for at in known], object))


def _one_per_bag(series: nw.Series, rows: Ints, offsets: Ints, ids: Array, is_target: bool) -> Array:
    """A column's value in each bag. It need only be in one of the bag's rows."""
    codes, levels = factorize(series)
    codes = codes[rows]
    highest = np.maximum.reduceat(codes, offsets[:-1])
    if (other := (codes >= 0) & (codes != np.repeat(highest, np.diff(offsets)))).any():
        remedy = (
            "Pass aggregate='mean' or another way to reduce it" if is_target else "Give each bag one value"
        )
        culprit = item_name(np.searchsorted(offsets, other.argmax(), side="right") - 1, ids)
        raise ValueError(f"Column {series.name!r} varies within {culprit}. {remedy}.")
    return _decode(highest, levels)


def _labeled(ids: Array, ys: list[Array], targets: list[str], unlabeled: str) -> Array:
    keep = np.ones(len(ids), bool)
    for name, y in zip(targets, ys, strict=True):
        keep &= ~is_missing(y)
        if not keep.any() or (unlabeled == "error" and not keep.all()):
            raise ValueError(
                f"The label {name!r} is missing for {item_name(keep.argmin(), ids)}, {(~keep).sum()} in all. "
                "Fill these in, or pass unlabeled='skip'."
            )
    if not keep.all():
        warnings.warn(f"Skipped {(~keep).sum()} of {len(ids)} bags, which have no label.", stacklevel=3)
    return keep


def _names(names: str | Sequence[str] | None) -> list[str]:
    if isinstance(names, int):
        raise TypeError(f"Columns are named by text, not {names}: try frame.rename(columns=str) in pandas.")
    return [] if names is None else [names] if isinstance(names, str) else list(names)


def _frame(value: Any, what: str) -> nw.DataFrame:
    frame = as_frame(value)
    if frame is None:
        raise TypeError(f"{what} must be a data frame (pandas, Polars or Arrow), not {type(value).__name__}.")
    return frame
