"""Checks on what comes with each row or bag: labels, weights and groups."""

import datetime
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from bagwise.data.arrays import Array, Floats, Ints
from bagwise.data.keys import as_keys, factorize, is_missing, plain_values, unmasked


def item_name(position: int | np.integer, ids: Array | None) -> str:
    """A row by its number, or a bag by its id, for messages."""
    return f"row {position}" if ids is None else f"bag {plain_values(ids[[int(position)]])[0]!r}"


def check_length(values: Any, n: int, what: str, ids: Array | None = None) -> None:
    if values is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if np.ndim(values) == 0 or len(values) != n:
        noun, found = "row" if ids is None else "bag", len(values) if np.ndim(values) else 1
        remedy = "" if ids is None else " For a table with a row per point, use labeled_bags."
        raise ValueError(f"{what} has {found} entries for {n} {noun}s: pass one per {noun}.{remedy}")


def check_present(values: Array, what: str, ids: Array | None = None) -> None:
    missing = is_missing(values.ravel()).reshape(len(values), -1).any(axis=1)
    if missing.any():
        raise ValueError(
            f"The {what} of {item_name(int(missing.argmax()), ids)} is missing (NaN), {missing.sum()} in "
            "all. Fill these in or leave them out."
        )


def check_labels(y: Any, n: int, ids: Array | None = None) -> Floats:
    """Finite numeric labels, of shape (n,) or (n, n_targets). `ids` names bags in messages."""
    labels = None if y is None else np.asarray(unmasked(y))
    check_length(labels, n, "y", ids)
    assert labels is not None
    if labels.ndim > 2 or not labels.size:
        raise ValueError(f"y has shape {labels.shape}: pass a label, or a row of targets, for each item.")
    if labels.dtype.kind in "cMm":
        raise ValueError("Complex data not supported, nor are dates: convert the labels to real numbers.")
    check_present(labels, "label", ids)
    try:
        labels = labels.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"Labels must be numbers ({error}). Correct them, or treat them as classes."
        ) from None
    if np.isinf(labels).any():
        culprit = item_name(int(np.argwhere(np.isinf(labels))[0, 0]), ids)
        raise ValueError(f"The label of {culprit} is infinite. Correct it or leave it out.")
    return labels


def check_classes(y: Any, n: int, ids: Array | None = None) -> tuple[Ints, Array]:
    """Class codes and the sorted classes, for labels of any type."""
    from sklearn.exceptions import DataConversionWarning

    y = unmasked(y)
    labels = None if y is None else np.asarray(y)
    check_length(labels, n, "y", ids)
    assert labels is not None
    if labels.shape == (n, 1):
        warnings.warn("A column-vector y was passed when a 1d array was expected.", DataConversionWarning, 2)
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise ValueError(f"y has shape {labels.shape}: pass one class for each item.")
    # NumPy reads a NaN in a list of text as the word "nan".
    check_present(np.asarray(y, object) if labels.dtype.kind == "U" else labels, "label", ids)
    if labels.dtype.kind in "fc" and not (np.isfinite(labels) & (labels == labels.real.round())).all():
        raise ValueError("Unknown label type: continuous. Use a regressor, or name the classes with text.")
    codes, classes = factorize(labels)
    return codes, classes.astype(labels.dtype)


def check_weights(sample_weight: Any, n: int, ids: Array | None = None) -> Floats:
    """Finite weights, none negative and not all zero; ones if none are given."""
    weights = np.asarray(1.0 if sample_weight is None else unmasked(sample_weight), dtype=float)
    weights = np.full(n, weights) if weights.ndim == 0 else weights.copy()
    check_length(weights, n, "sample_weight", ids)
    if weights.ndim != 1:
        raise ValueError(f"sample_weight has shape {weights.shape}: pass one number for each item.")
    if (bad := ~(np.isfinite(weights) & (weights >= 0))).any():
        culprit = item_name(int(bad.argmax()), ids)
        raise ValueError(
            f"The sample_weight of {culprit} is {weights[bad][0]}: use finite weights of 0 or more."
        )
    if not weights.any():
        raise ValueError("Every sample_weight is zero: give some a positive weight.")
    return weights


def check_groups(groups: Any, n: int, ids: Array | None = None, what: str = "groups") -> Ints | None:
    """Groups of any type, or of several columns, as codes from 0."""
    if groups is None:
        return None
    keys = as_keys(groups)
    check_length(keys, n, what, ids)
    check_present(keys, f"value of {what}", ids)
    return factorize(keys)[0]


@dataclass(frozen=True)
class Lineage:
    """Where a subset of bags came from: all the ids, and its positions in each collection on the way."""

    ids: Array
    positions: tuple[Ints, ...] = ()

    def take(self, positions: Ints) -> Lineage:
        return Lineage(self.ids, (*(earlier[positions] for earlier in self.positions), positions))


def _comparable(key: Any) -> Any:
    """An id in a form that is the same whether it was read as text or as a number, as a day or a moment."""
    if isinstance(key, tuple):
        return tuple(map(_comparable, key))
    if isinstance(key, str):
        return int(key) if key.strip().removeprefix("-").isdecimal() else key
    return datetime.datetime.combine(key, datetime.time()) if type(key) is datetime.date else key


def _counts_rows(index: Any, lineage: Lineage) -> bool:
    """Whether an index is pandas' default, or what is left of one that was split along with the bags."""
    if any(index.names) or index.dtype.kind != "i":
        return False
    default = type(index).__name__ == "RangeIndex" and (index.start, index.step) == (0, 1)
    return default or any(np.array_equal(index, positions) for positions in lineage.positions)


def check_order(
    values: Any, ids: Array, id_names: tuple[str, ...], what: str, lineage: Lineage | None = None
) -> None:
    """Refuse what has a pandas index of the bags' ids, but not in the bags' order.

    A subset's index is compared with the ids of the whole collection, which `lineage` has.
    """
    index, lineage = getattr(values, "index", None), lineage or Lineage(ids)
    if not hasattr(index, "names") or index is None or len(index) != len(ids) or _counts_rows(index, lineage):
        return
    given = as_keys(index.to_numpy())
    have, want = ([*map(_comparable, plain_values(keys))] for keys in (given, ids))
    if have == want:
        return
    known = {*map(_comparable, plain_values(lineage.ids))}
    if given.dtype.kind in "iuf" and tuple(index.names) != id_names:
        # Row numbers may be ids by chance. They count as ids if all of them are, and they rank differently.
        misplaced = known.issuperset(have) and (factorize(have)[0] != factorize(want)[0]).any()
    else:
        misplaced = not known.isdisjoint(have)
    if misplaced:
        position = next(i for i, (a, b) in enumerate(zip(have, want, strict=True)) if a != b)
        raise ValueError(
            f"{what} is indexed by the bags' ids in another order: {item_name(position, ids)} would get the "
            f"entry of {plain_values(given)[position]!r}. Reorder it with .loc[bags.ids], giving the index "
            "the ids' type, or use .to_numpy() to match by position."
        )


def check_exposure(exposure: Any, n: int, ids: Array | None = None) -> Floats | None:
    """A positive amount for each item, such as the time for which it was observed; one may serve all."""
    if exposure is None:
        return None
    values = np.asarray(unmasked(exposure), dtype=float)
    values = np.full(n, values) if values.ndim == 0 else values.copy()
    check_length(values, n, "exposure", ids)
    if values.ndim != 1:
        raise ValueError(f"exposure has shape {values.shape}: pass one number for each item.")
    if (bad := ~(np.isfinite(values) & (values > 0))).any():
        raise ValueError(
            f"The exposure of {item_name(int(bad.argmax()), ids)} is {values[bad][0]:g}, and must be "
            "a number above zero. Leave out what was not exposed."
        )
    return values
