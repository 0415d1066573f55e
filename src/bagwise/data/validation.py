"""What depends on what in the training data, and folds whose test items are new in every such respect."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from bagwise.data.arrays import Array, Floats, Ints
from bagwise.data.splits import Folds, make_folds, merge_groups, restrict_folds, splits_of

# Two groupings count as crossed where joining them would put more than this share of the items in one unit.
_LARGEST_UNIT = 0.3
# Crossed folds are cut into blocks until they keep this share of their training items; three blocks keep 2/3.
_KEPT_SHARE, _MOST_BLOCKS, _FOLDS_WITH_BLOCKS = 0.6, 3, 4


@dataclass(frozen=True, eq=False)
class Validation:
    """The one plan by which a fit holds items out.

    No fold parts a unit, or trains on an item that shares a `crossed` code with one that it tests. Either is
    None where it ties no items together. `splits` are a splitter's, read once; they are `forward` if they do
    not take turns, as in time. Without them, folds are shuffled, and balanced in the `strata`.
    """

    n_items: int
    units: Ints | None = None
    crossed: Ints | None = None
    splits: Folds | None = None
    forward: bool = False
    n_folds: int | None = None
    strata: Ints | None = None
    seed: int = 0

    @classmethod
    def plan(
        cls,
        n_items: int,
        cv: Any = None,
        *,
        groups: Ints | None = None,
        replicates: Ints | None = None,
        ties: Ints | None = None,
        strata: Ints | None = None,
        y: Array | None = None,
        seed: int = 0,
    ) -> Validation:
        """From codes for the groups, for replicates or copies, and for `ties`: items with equal features.

        Under forward splits, equal features at a later time are the future and no leak, so `ties` are free.
        A splitter that stratifies is shown the `strata`, or else bands of the numbers `y`.
        """
        if cv is None or isinstance(cv, Integral):
            splits, n_folds = None, None if cv is None else int(cv)
        else:
            splits, n_folds = (
                splits_of(cv, n_items, groups, _bands(y, cv) if strata is None else strata),
                None,
            )
        forward = splits is not None and not _take_turns(splits)
        if groups is not None and not np.ptp(groups):
            raise ValueError(
                "All are in a single group, so none can be held out. Pass finer groups, or none."
            )
        plan = cls(n_items, None, None, splits, forward, n_folds, strata, seed)
        return plan.joined(groups).joined(merge_groups(_tying(replicates), None if forward else _tying(ties)))

    def joined(self, codes: Ints | None) -> Validation:
        """The plan in which a test item is also new in these codes."""
        if (codes := _tying(codes)) is None:
            return self
        units, crossed = _join(self.units, merge_groups(self.crossed, codes))
        if self.splits is None or units is self.units:
            splits = self.splits
        elif self.forward:
            splits = make_folds(self.n_items, groups=units, cv=self.splits)
        else:
            splits = restrict_folds(self.splits, representatives(units, self.seed)[units], self.n_items)
        return replace(self, units=units, crossed=crossed, splits=splits)

    @property
    def independent(self) -> bool:
        """Whether any items may be held out from any others, as leave-one-out formulas assume."""
        return self.units is None and self.crossed is None and self.splits is None

    @property
    def by_units_alone(self) -> bool:
        """Whether leaving out each unit, or each item, in turn does all that this plan asks."""
        return self.crossed is None and self.splits is None and self.n_folds is None

    def folds(self, n_folds: int = 5, blocks: Ints | None = None) -> Folds:
        """Training and test positions. `cv` overrides `n_folds`; without units, `blocks` stay together."""
        if self.crossed is None:
            return self._of_units(n_folds, blocks)
        for n_blocks in range(1, _MOST_BLOCKS + 1):
            whole = self._of_units(n_folds if n_blocks == 1 else min(n_folds, _FOLDS_WITH_BLOCKS), blocks)
            folds, share = _new_in_both(whole, self.crossed, n_blocks, self.seed)
            if share >= _KEPT_SHARE:
                break
        return _usable(folds)

    def take(self, positions: Ints) -> Validation:
        """The plan for these items. One that is taken twice counts as two."""
        units, crossed, strata = (
            None if codes is None else codes[positions] for codes in (self.units, self.crossed, self.strata)
        )
        splits = None if self.splits is None else restrict_folds(self.splits, positions, self.n_items)
        units, crossed = _tying(units), _tying(crossed)
        return replace(
            self, n_items=len(positions), units=units, crossed=crossed, splits=splits, strata=strata
        )

    def inner(self) -> Validation:
        """The plan for tuning within a fold's training items, where the first of forward splits has none."""
        return self if self.splits else replace(self, splits=None)

    def _of_units(self, n_folds: int, blocks: Ints | None) -> Folds:
        if self.splits is not None:
            return _usable(self.splits)
        units = _tying(blocks) if self.units is None else self.units
        return make_folds(
            self.n_items,
            groups=units,
            cv=self.n_folds,
            n_folds=n_folds,
            strata=self.strata,
            random_state=self.seed,
        )


def _tying(codes: Ints | None) -> Ints | None:
    """The codes from 0, unless they set every item apart, or leave nothing to hold out."""
    if codes is None:
        return None
    used = np.bincount(codes) > 0
    return (np.cumsum(used) - 1)[codes] if 1 < used.sum() < len(codes) else None


def _join(units: Ints | None, items: Ints | None) -> tuple[Ints, Ints | None]:
    """Units that keep both groupings whole; or, where they are crossed, the two as they are."""
    merged = merge_groups(units, items)
    assert merged is not None
    if units is None or items is None:
        return merged, None
    largest = np.max([_LARGEST_UNIT * len(merged), np.bincount(units).max(), np.bincount(items).max()])
    return (merged, None) if np.bincount(merged).max() <= largest else (units, items)


def _bands(y: Array | None, cv: Any) -> Ints | None:
    """The labels as classes: their own values if few, or else up to five bands with some for every fold."""
    if y is None or not type(cv).__name__.count("Stratified"):
        return None
    values, codes = np.unique(y.reshape(len(y), -1)[:, 0], return_inverse=True)
    n_bands = int(np.clip(len(y) // 10, 1, 5))
    return codes if len(values) <= n_bands else codes.argsort(kind="stable").argsort() * n_bands // len(y)


def _take_turns(splits: Folds) -> bool:
    (first_train, first_test), (last_train, last_test) = splits[0], splits[-1]
    return bool(np.isin(first_test, last_train).any() and np.isin(last_test, first_train).any())


def representatives(codes: Ints, seed: int) -> Ints:
    """For each code from 0, the position of a random item that has it."""
    order, chosen = np.random.default_rng(seed).permutation(len(codes)), np.zeros(codes.max() + 1, np.int64)
    chosen[codes[order]] = order
    return chosen


def _new_in_both(folds: Folds, crossed: Ints, n_blocks: int, seed: int) -> tuple[Folds, float]:
    """Each fold in blocks, which train on none of their own codes; and the share of training that is left."""
    block = np.random.default_rng(seed).permutation(crossed.max() + 1)[crossed] % n_blocks
    parts = [(train, test[block[test] == k]) for train, test in folds for k in range(n_blocks)]
    parts = [(train, test) for train, test in parts if len(test)]
    purged = [(train[~np.isin(crossed[train], crossed[test])], test) for train, test in parts]
    share = sum(len(train) for train, _ in purged) / sum(len(train) for train, _ in parts)
    return [(train, test) for train, test in purged if len(train)], share


def _usable(folds: Folds) -> Folds:
    if not folds:
        raise ValueError(
            "No split of cv has labelled items on both sides, once groups and replicates are kept whole. "
            "Use larger splits, or finer groups."
        )
    return folds


def design_effect(values: Floats, weights: Floats, clusters: Ints | None) -> float:
    """How many times the variance of a weighted mean of `values` grows through likeness within clusters."""
    pulls = weights * (values - np.average(values, weights=weights))
    if clusters is None or not pulls.any():
        return 1.0
    return max(1.0, float((np.bincount(clusters, pulls) ** 2).sum() / (pulls @ pulls)))
