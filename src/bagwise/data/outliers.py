"""The ends of the labels' range: outliers, such as a misplaced decimal point or -999, and point masses."""

import re
from collections.abc import Callable

import numpy as np

from bagwise.data.arrays import Array, Bools, Floats, Ints
from bagwise.data.labels import item_name
from bagwise.data.repairs import some_of, warn_of_repair

# An outlier lies this many times as far from the median as any ordinary label on its side.
_GAP = 10.0
# More values than this beyond a gap, or over a twentieth of all, are a population and no slip.
_MOST = 3
# Fewer labels than this show nothing of their tail.
_FEWEST = 5
# The chance that a tail of any weight is taken for outliers; how many of its values measure that weight.
_FALSE_ALARM, _TAIL = 0.005, 20
# An end of the labels' range is a point mass when at least this share of them, and this many, are exactly
# there.
_POINT_MASS_SHARE, _POINT_MASS_COUNT = 0.1, 5
_MISSING_CODE = re.compile(r"99+\.(9+|0)")


def _chance_of_gap(heights: Floats, k: int) -> float:
    """Of a gap so wide below the k-th of these falling heights, in a Pareto tail as heavy as the rest show.

    There j times the log ratio of the j-th height to the next is exponential, whatever j (Rényi).
    """
    spacings = -np.diff(np.log(heights)) * np.arange(1, len(heights))
    below = spacings[k:].sum()
    return float((below / (below + spacings[k - 1])) ** len(spacings[k:])) if below else 1.0


def _far_above(labels: Floats) -> Bools:
    ordered, n = np.sort(labels)[::-1], len(labels)
    median, base = ordered[n // 2], ordered[-1 - n // 10]
    # A side with no other label is measured by the usual distance on both.
    usual = np.median(np.abs(labels - median)[labels != median]) if np.ptp(labels) else 0.0
    reach = np.maximum(ordered - median, usual)
    n_highest = np.count_nonzero(labels == ordered[0])
    if _MISSING_CODE.fullmatch(str(abs(ordered[0]))) and reach[0] > _GAP * reach[n_highest % n]:
        # A code is one slip however often it stands, and may hide others.
        return (labels == ordered[0]) | _far_above(np.where(labels == ordered[0], median, labels))
    for k in range(int(np.clip(n // 20, 1, _MOST)), 0, -1):
        tail = ordered[: k + 1 + min(_TAIL, max(3, n // 4))] - base
        if reach[k - 1] > _GAP * reach[k] and _chance_of_gap(tail[tail > 0], k) < _FALSE_ALARM / k**2:
            return labels >= ordered[k - 1]
    return np.zeros(n, bool)


def _stand_apart(far: Bools, features: Floats) -> bool:
    """Whether a column sets these items apart too: several by any gap, or one by the others' range."""
    (low, high), (least, most) = (
        (np.fmin.reduce(part), np.fmax.reduce(part)) for part in (features[~far], features[far])
    )
    gaps = np.fmax(least - high, low - most)
    return bool((gaps > (0 if far.sum() > 1 else np.where(high > low, high - low, np.inf))).any())


def _outlying(labels: Floats, ties: Ints | None, features: Callable[[], Floats] | None) -> Bools:
    if len(labels) < _FEWEST or not (far := _far_above(labels) | _far_above(-labels)).any():
        return np.zeros(len(labels), bool)
    coded = any(_MISSING_CODE.fullmatch(str(abs(label))) for label in np.unique(labels[far]))
    if features is not None and not coded and _stand_apart(far, features()):
        return np.zeros(len(labels), bool)
    if ties is None:
        return far
    sizes = np.bincount(ties)
    return far & ~((sizes > 1) & (np.bincount(ties, far) == sizes))[ties]


def find_outliers(
    labels: Floats, ties: Ints | None = None, features: Callable[[], Floats] | None = None
) -> Bools:
    """Which items have an outlying label in any target.

    Far labels are real if their `features` are unusual too, or if all that share a code of `ties` are far.
    """
    columns = labels.reshape(len(labels), -1).T
    return np.logical_or.reduce([_outlying(column, ties, features) for column in columns])


def warn_of_outliers(labels: Floats, positions: Ints, ids: Array | None = None) -> None:
    """Say that these labels, of the rows or bags at these positions, are left out."""
    if len(labels):
        shown = [", ".join(f"{value:.6g}" for value in np.atleast_1d(label)) for label in labels[:3]]
        named = [f"{item_name(at, ids)} ({label})" for at, label in zip(positions, shown, strict=False)]
        warn_of_repair(
            f"Left out the outlying label of {some_of(named, len(labels))}: over {_GAP:g} times as far from "
            "the median as the others. Correct it; if it is real, model the labels on a log scale."
        )


def natural_bounds(y: Floats) -> Floats:
    """For each column, the ends of its range at which labels pile up, as amounts do at zero; else ±inf.

    Doses and labels shared by groups repeat everywhere, so an end other than zero must repeat far more.
    """
    bounds = np.tile([[-np.inf], [np.inf]], y.shape[1])
    for k, column in enumerate(y.T):
        values, counts = np.unique(column, return_counts=True)
        for end in (0, -1):
            stands_out = values[end] == 0 or counts[end] >= 3 * counts[1:-1].max(initial=0)
            if stands_out and counts[end] >= max(_POINT_MASS_COUNT, _POINT_MASS_SHARE * len(y)):
                bounds[end, k] = values[end]
    return bounds


def at_usual_exposure(labels: Floats, exposure: Floats | None) -> Floats:
    """Totals scaled down to the median exposure. They are not scaled up: one event in a day is no slip."""
    return labels if exposure is None else (labels.T / np.maximum(exposure / np.median(exposure), 1)).T
