"""Telling items that were copied by accident from labels that truly repeat."""

from dataclasses import dataclass

import numpy as np

from bagwise.data.arrays import Array, Bools, Floats, Ints
from bagwise.data.equality import equal_rows, first_of, in_order
from bagwise.data.labels import item_name
from bagwise.data.repairs import some_of, warn_of_repair

# Repeats count as copies where they are this many times as common as chance explains.
_EXCESS = 5
_FEWEST_LEVELS, _FEWEST_VARIED, _MANY_TWINS = 10, 5, 50


class _Entries:
    """The distinct pairs of a design point and a label, how often each `repeats`, and its label's `level`."""

    def __init__(self, labels: Floats, ties: Ints, pairs: Ints) -> None:
        _, first, self.repeats = np.unique(pairs, return_index=True, return_counts=True)
        self.ties = ties[first]
        self.levels, self.level, self.spread = np.unique(
            labels[first], return_inverse=True, return_counts=True
        )
        # A value that many points share, such as a zero, truly repeats.
        self.ordinary = self.spread[self.level] <= max(5, 0.02 * len(first))
        self.n_varied = int(np.count_nonzero(np.bincount(self.ties) > 1))

    def whole_copies(self, classes: bool) -> int:
        """How many times over the whole table is there. Chance does not make every count a multiple."""
        can_differ = self.n_varied >= _FEWEST_VARIED or (not classes and len(self.levels) >= _FEWEST_LEVELS)
        return int(np.gcd.reduce(self.repeats)) if len(self.repeats) >= 20 and can_differ else 1

    def only_copies_are_tied(self, classes: bool) -> bool:
        """Whether twins never differ in label, though labels vary.

        Labellers may agree, and a design may be free of noise. So it takes many twins or, of numbers, that
        most rows have none.
        """
        tied = self.repeats > 1
        commonest, suspect = self.spread.max() / len(tied), tied.sum() >= _MANY_TWINS
        suspect |= not classes and tied.mean() < 0.5
        return bool(suspect and not self.n_varied and commonest ** tied.sum() < 5e-3)

    def _by_chance(self) -> float:
        """The equal pairs to expect within points, from how often neighbouring values meet in one."""
        order, gaps = np.lexsort((self.level, self.ties)), np.diff(self.levels)
        low, high = order[:-1], order[1:]
        adjacent = (self.ties[low] == self.ties[high]) & (self.level[high] == self.level[low] + 1)
        meetings = np.bincount(
            self.level[low], adjacent * self.repeats[low] * self.repeats[high], len(self.levels)
        )
        # Under rounding, equal pairs are about half as common as pairs that are one step apart.
        one_step = (gaps < 1.5 * gaps.min()) | (self.spread[1:] > 1) | (self.spread[:-1] > 1)
        # People heap their answers on round values, which are then as popular across points as within them.
        totals = np.bincount(self.level, self.repeats)
        across = (totals**2 - np.bincount(self.level, self.repeats**2)) / 2
        sizes = np.bincount(self.ties)
        at_random = (sizes @ sizes - len(self.ties)) / len(self.ties) ** 2
        odds = max(at_random, meetings.sum() / max(totals[1:] @ totals[:-1] - meetings.sum(), 1))
        ordinary = np.unique(self.level[self.ordinary])
        return max(float(meetings[:-1] @ one_step), float(odds * across[ordinary].sum()))

    def repeat_too_often(self) -> bool:
        equal_pairs = (self.repeats * (self.repeats - 1) / 2)[self.ordinary].sum()
        continuous = len(self.levels) >= max(_FEWEST_LEVELS, min(50, 0.8 * self.ordinary.sum()))
        return bool(continuous and equal_pairs >= 3 and equal_pairs > _EXCESS * self._by_chance())


def _accidental(labels: Floats, ties: Ints, pairs: Ints, classes: bool) -> Bools:
    """Which labels are copies. `pairs` has a code from 0, shared where features and labels both are."""
    entries = _Entries(labels[:, 0], ties, pairs)
    entries.repeats = (given := entries.repeats) // entries.whole_copies(classes)
    allowed = entries.repeats
    if entries.only_copies_are_tied(classes):
        allowed = np.ones_like(allowed)
    elif not classes and entries.repeat_too_often():
        allowed = np.where(entries.ordinary, 1, np.ceil(allowed / np.median(allowed[entries.ordinary])))
    rank = np.empty(len(labels), np.int64)
    rank[np.argsort(pairs, kind="stable")] = np.arange(len(labels)) - np.repeat(
        np.cumsum(given) - given, given
    )
    return rank >= allowed[pairs]


@dataclass(frozen=True, eq=False)
class Copies:
    """Items with equal features share a code of `ties`. Each has an original: itself, unless it is a copy."""

    ties: Ints
    originals: Ints

    @property
    def dropped(self) -> Bools:
        return self.originals != np.arange(len(self.originals))

    def warn(self, ids: Array | None = None, positions: Ints | None = None) -> None:
        """Name the copies: bags with these `ids`, or rows at these `positions`."""
        if len(copies := np.flatnonzero(self.dropped)):
            at, noun = (
                np.arange(len(self.ties)) if positions is None else positions,
                "row" if ids is None else "bag",
            )
            pairs = [
                f"{item_name(at[i], ids)} repeats {item_name(at[self.originals[i]], ids)}" for i in copies[:3]
            ]
            warn_of_repair(
                f"Left out {len(copies):,} of {len(at):,} {noun}s as copies, equal in features and label "
                f"more often than chance explains: {some_of(pairs, len(copies))}."
                + " If they are true repeats, declare them as replicates."
                * (ids is None)
            )


def find_copies(X: Array, labels: Floats, *, classes: bool = False) -> Copies:
    """Among rows X, or items with codes X that they share where their features are equal.

    Equality is up to rounding. An item is a copy if its label is equal too, and chance cannot explain that.
    """
    labels, originals = labels.reshape(len(labels), -1), np.arange(len(labels))
    if X.ndim == 1:
        ties = in_order(X.astype(np.int64))
        pairs = equal_rows(labels, within=ties) if ties.max() + 1 < len(ties) else ties
    else:
        # Among crowded rows, only the label shows which one a rounded row came from.
        pairs = equal_rows(np.column_stack([X, labels]))
        ties = equal_rows(X[first_of(pairs)])[pairs]
    if pairs.max() + 1 == len(pairs):
        return Copies(ties, originals)
    dropped = _accidental(labels, ties, pairs, classes)
    return Copies(ties, np.where(dropped, first_of(pairs)[pairs], originals))
