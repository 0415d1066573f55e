"""Sets of labels that count as draws from one distribution, and averages over their m-tuples."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations
from math import perm

import numpy as np

from bagwise.data.arrays import Array, Bools, Floats, Ints
from bagwise.data.segments import ranges

# A set with more ordered m-tuples than this is averaged over that many random ones.
MAX_TUPLES = 720
_LABELS_PER_BLOCK = 2**20


@dataclass(frozen=True, eq=False)
class LabelSets:
    """Entry i says that set `owners[i]` holds the label `labels[i]`, `counts[i]` times.

    `labels` has a column per target; classes are held as codes. `owners` is sorted, and a set's entries
    keep the order in which they were given. A set may be empty.
    """

    labels: Array
    owners: Ints
    counts: Array
    n_sets: int

    @classmethod
    def from_tuples(cls, labels: Floats, rows: Ints) -> LabelSets:
        """A set for each line of `rows`, which numbers the labels; -1 is a blank."""
        owners = np.nonzero(rows >= 0)[0]
        return cls(labels[rows[rows >= 0]], owners, np.ones(len(owners)), len(rows))

    @cached_property
    def sizes(self) -> Array:
        return np.bincount(self.owners, self.counts, self.n_sets)

    @cached_property
    def starts(self) -> Ints:
        """Each set's first entry."""
        lengths = np.bincount(self.owners, minlength=self.n_sets)
        return np.cumsum(lengths) - lengths

    @cached_property
    def ranks(self) -> Floats:
        """How many labels of its set come before each entry."""
        before = np.cumsum(self.counts) - self.counts
        return before - before[self.starts[self.owners]]

    def total(self, values: Array) -> Array:
        """Each set's sum of a value per entry, counting repeats."""
        return np.bincount(self.owners, self.counts * values, self.n_sets)

    def mean(self, values: Array) -> Floats:
        return self.total(values) / np.maximum(self.sizes, 1)

    def deviations(self, target: int = 0) -> Floats:
        """Labels minus their set's mean; exactly zero in a set of equal labels."""
        shifted = self.labels[:, target] - self.labels[self.starts[self.owners], target]
        return shifted - self.mean(shifted)[self.owners]

    def take(self, entries: Ints | Bools) -> LabelSets:
        return LabelSets(self.labels[entries], self.owners[entries], self.counts[entries], self.n_sets)

    def select(self, wanted: Bools) -> LabelSets:
        """The wanted sets alone, renumbered."""
        kept = self.take(wanted[self.owners])
        return replace(kept, owners=(np.cumsum(wanted) - 1)[kept.owners], n_sets=int(wanted.sum()))

    def regroup(self, owners: Ints, n_sets: int) -> LabelSets:
        """The same entries under new owners."""
        return LabelSets(self.labels, owners, self.counts, n_sets).take(np.argsort(owners, kind="stable"))

    def tallied(self) -> LabelSets:
        """Each set's distinct labels in rising order, with their counts."""
        ordered = self.take(np.lexsort((*self.labels.T[::-1], self.owners)))
        new = (np.diff(ordered.owners, prepend=-1) > 0) | np.diff(ordered.labels, axis=0, prepend=np.nan).any(
            1
        )
        return replace(ordered.take(new), counts=np.bincount(np.cumsum(new) - 1, ordered.counts))

    def deal(self, n_parts: Ints, rng: np.random.Generator) -> LabelSets:
        """Each set's labels at random in its number of parts, set after set. Counts may leave one empty."""
        starts = np.cumsum(n_parts) - n_parts
        if n_parts.max() == 1:
            return self
        if self.counts.max() == 1:
            shuffled = self.take(np.lexsort((rng.permutation(len(self.counts)), self.owners)))
            return shuffled.regroup(
                starts[self.owners] + self.ranks.astype(int) % n_parts[self.owners], int(n_parts.sum())
            )
        entries = np.repeat(np.arange(len(self.counts)), n_parts[self.owners])
        pairs = zip(self.counts.astype(np.int64), n_parts[self.owners], strict=True)
        counts = np.concatenate([rng.multinomial(count, np.full(n, 1 / n)) for count, n in pairs])
        dealt = replace(self.take(entries), counts=counts.astype(float))
        dealt = dealt.regroup(ranges(starts[self.owners], n_parts[self.owners]), int(n_parts.sum()))
        return dealt.take(dealt.counts > 0)

    def draw(self, sets: Ints, m: int, rng: np.random.Generator) -> Ints:
        """Entries of m labels drawn without replacement from each of `sets`, shape (len(sets), m)."""
        sizes, drawn = self.sizes[sets].astype(np.int64), np.empty((len(sets), m), np.int64)
        for j in range(m):
            rank = rng.integers(sizes - j)
            for earlier in np.sort(drawn[:, :j], axis=1).T:
                rank += rank >= earlier
            drawn[:, j] = rank
        return self._entries(sets, drawn)

    def _entries(self, sets: Ints, ranks: Ints) -> Ints:
        """The entries that hold the labels at these ranks of these sets."""
        if (self.counts == 1).all():
            return self.starts[sets, None] + ranks
        offsets = np.cumsum(self.sizes) - self.sizes
        return np.searchsorted(np.cumsum(self.counts), offsets[sets, None] + ranks, side="right")

    def average(self, function: Callable[[Floats], Floats], m: int) -> Floats:
        """Each set's mean of `function` over its ordered m-tuples, passed in shape (n, m, n_targets)."""
        rng, averages = np.random.default_rng(0), np.empty(self.n_sets)
        for size in np.unique(self.sizes):
            listed = perm(int(size), m) <= MAX_TUPLES
            ranks = np.array(list(permutations(range(int(size)), m))) if listed else np.empty((MAX_TUPLES, m))
            sets = np.flatnonzero(self.sizes == size)
            for block in np.array_split(
                sets, min(len(sets), 1 + len(sets) * ranks.size // _LABELS_PER_BLOCK)
            ):
                repeated = np.repeat(block, len(ranks))
                if listed:
                    entries = self._entries(repeated, np.tile(ranks, (len(block), 1)))
                else:
                    entries = self.draw(repeated, m, rng)
                averages[block] = function(self.labels[entries]).reshape(len(block), -1).mean(axis=1)
        return averages
