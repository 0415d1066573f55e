"""The values that a label can take: its bounds, its grid and its point masses."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bagwise.data.arrays import Bools, Floats, Ints
from bagwise.predictors.base import is_array, require

# A point mass has this share of the labels and this many; on a grid, this many times its neighbours' count.
_SHARE, _COUNT, _HEAP, _MOST_MASSES = 0.02, 5, 3.0, 16
# An end of a grid is a bound if this many labels would lie beyond it, had their counts gone on as they did.
_MISSED = 8.0
# Fewer labels than this are often all positive by chance.
_CROWD = 30
# Of a step: what single precision and decimal fractions may be off by.
_ROUNDING = 1e-4


@dataclass(frozen=True, eq=False)
class Support:
    """Labels lie from `low` to `high`, on multiples of `step` unless that is 0, and pile up on `masses`."""

    low: float = -np.inf
    high: float = np.inf
    step: float = 0.0
    masses: Floats = field(default_factory=lambda: np.zeros(0))

    def __post_init__(self) -> None:
        require(self.low <= self.high and 0 <= self.step < np.inf, self, "low, high or step")
        require(is_array(self.masses, np.floating, None), self, "masses")

    def nearest(self, values: Floats) -> Floats:
        """On the grid."""
        return np.round(np.ceil(values / self.step - 0.5) * self.step, 9) + 0.0 if self.step else values

    def above(self, values: Floats) -> Floats:
        """The edges that part the labels of at most these values from the greater ones."""
        return (np.floor(values / self.step + _ROUNDING) + 0.5) * self.step if self.step else values

    def below(self, labels: Floats) -> Floats:
        """The edges that part these labels from the smaller ones."""
        return self.above(labels - self.step) if self.step else np.nextafter(labels, -np.inf)

    def is_mass(self, labels: Floats) -> Bools:
        return np.isin(self.above(labels), self.above(self.masses))

    def is_closed(self, bound: float) -> bool:
        """Whether labels may equal this bound."""
        return bool(np.isfinite(bound) and (self.step or bound in self.masses))


def _on_grid(values: Floats, step: float) -> bool:
    return bool(np.abs(values / step - np.rint(values / step)).max() < _ROUNDING)


def _step(values: Floats, n_labels: int) -> float:
    """1 for whole numbers; or, where labels repeat much, the greatest decimal that divides them all."""
    if np.abs(values).max() > 2**40:
        return 0.0
    if 2 < len(values) <= n_labels / 3:
        for unit in (1, 0.1, 0.01):
            if _on_grid(values, unit) and np.diff(values).min() > unit / 2:
                return round(unit * float(np.gcd.reduce(np.rint(values / unit).astype(np.int64))), 2)
    return float((values == np.rint(values)).all())


def _lower_bound(values: Floats, counts: Floats, shared: Bools, step: float) -> float:
    """From distinct rising values. Those that are `shared` by several groups can be a pile."""
    if len(values) == 1 or values[0] == 0:
        return float(values[0])
    missed = counts[0] * min(1, counts[0] / counts[1])
    # Rounded labels tie by chance, the more so where they are many.
    if shared[0] and missed >= (_MISSED if step else max(_COUNT, min(_MISSED, counts[1] * _HEAP))):
        return float(values[0])
    low, median = np.quantile(values, [0.05, 0.5], weights=counts, method="inverted_cdf")
    # Had they reached as far below their median as above it, some would be negative.
    skewed = counts[values > 2 * median].sum() >= max(4, 0.01 * counts.sum())
    return 0.0 if values[0] > 0 and (skewed or (counts.sum() >= _CROWD and low < 0.3 * median)) else -np.inf


def check_support(given: Any) -> tuple[float | None, ...]:
    """The low end, the high end and the step that a `support` setting gives; None for one to infer."""
    if isinstance(given, str) and given == "auto":
        return None, None, None
    try:
        low, high, *step = given
        ends = (-np.inf if low is None else float(low)), (np.inf if high is None else float(high))
        (step,) = [float(each) for each in step] or [None]  # type: ignore[list-item]
        if ends[0] < ends[1] and not isinstance(given, str) and (step is None or 0 <= step < np.inf):
            return *ends, step
    except TypeError, ValueError:
        pass
    raise ValueError(
        f"support must be 'auto', (low, high) or (low, high, step), with None for no bound, not {given!r}."
    )


def infer_support(y: Floats, counts: Floats | None, groups: Ints | None, given: Any = "auto") -> Support:
    """From labels that were each seen `counts` times. A value that a group or two share is no point mass."""
    low, high, step = check_support(given)
    values, codes = np.unique(y, return_inverse=True)
    tally = np.bincount(codes, counts).astype(float)
    shared = np.ones(len(values), bool)
    if groups is not None:
        n_groups = np.bincount(np.unique(np.c_[codes, groups], axis=0)[:, 0])
        shared = n_groups >= min(_COUNT, max(2, len(np.unique(groups)) / 2))
    step = _step(values, int(tally.sum())) if step is None else step
    if low is None or high is None:
        low = _lower_bound(values, tally, shared, step)
        high = 0.0 - _lower_bound(-values[::-1], tally[::-1], shared[::-1], step)
    elif values[0] < low or values[-1] > high:
        outside = values[0] if values[0] < low else values[-1]
        raise ValueError(f"The label {outside:g} lies outside the support {given!r}. Correct one of the two.")
    if step and not _on_grid(values, step):
        raise ValueError(f"The labels are not all multiples of {step:g}, the step of the support {given!r}.")
    piled = shared & (tally >= max(_COUNT, _SHARE * tally.sum()))
    if step:
        adjacent = np.diff(values) < 1.5 * step
        beside = np.maximum(np.r_[0, tally[:-1] * adjacent], np.r_[tally[1:] * adjacent, 0])
        piled &= tally > _HEAP * beside
    ranked = np.where((values == low) | (values == high), np.inf, tally * piled)
    chosen = np.argsort(-ranked, kind="stable")[: min(_MOST_MASSES, np.count_nonzero(ranked))]
    return Support(float(low), float(high), step, np.sort(values[chosen]).astype(float))
