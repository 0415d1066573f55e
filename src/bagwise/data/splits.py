"""Splits that never let a group straddle training and testing: the parts of a `Validation`."""

from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from bagwise.data.arrays import Floats, Ints

type Folds = list[tuple[Ints, Ints]]


def make_seed(random_state: Any) -> int:
    """One integer seed from an integer, a NumPy generator of either kind, or None."""
    if isinstance(random_state, Integral):
        return int(random_state)
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    return int(np.random.default_rng(random_state).integers(2**31 - 1))


def make_folds(
    n: int,
    *,
    groups: Ints | None = None,
    cv: Any = None,
    n_folds: int = 5,
    strata: Ints | None = None,
    random_state: Any = 0,
) -> Folds:
    """Training and test positions for each fold: shuffled by default, or those of the splitter `cv`.

    `cv` may also be a number of folds or a list of splits. Training items that share a group
    with a test item are dropped, whatever made the split.
    """
    if cv is not None and not isinstance(cv, Integral):
        return _purged(splits_of(cv, n, groups, strata), groups)
    n_folds = n_folds if cv is None else int(cv)
    if n_folds < 2:
        raise ValueError(f"cv must be at least 2 folds, not {n_folds}.")
    units = np.arange(n) if groups is None else groups
    _, first, unit_of, sizes = np.unique(units, return_index=True, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        what = f"n_samples={n}" if groups is None else "a single group"
        raise ValueError(f"Nothing can be held out for validation with {what}: at least 2 are needed.")
    n_folds = min(n_folds, len(sizes))
    shuffle = np.random.default_rng(make_seed(random_state)).permutation(len(sizes))
    # Dealing units in order of stratum and size balances both across the folds.
    order = np.lexsort((shuffle, -sizes) if strata is None else (shuffle, -sizes, strata[first]))
    fold_of = np.empty(len(sizes), int)
    fold_of[order] = np.arange(len(sizes)) % n_folds
    fold = fold_of[unit_of]
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(n_folds)]


def forward_folds(times: Floats, n_folds: int = 5) -> Folds:
    """The later two thirds in consecutive periods, each with all earlier items to train on."""
    ordered = np.sort(times)
    starts = ordered[(np.linspace(1 / 3, 1, n_folds, endpoint=False) * len(times)).astype(int)]
    later = ordered[ordered > ordered[0]]
    edges = np.append(np.unique(starts.clip(min=later[0])), np.inf) if len(later) else np.zeros(0)
    return [
        (np.flatnonzero(times < start), np.flatnonzero((times >= start) & (times < stop)))
        for start, stop in pairwise(edges)
    ]


def restrict_folds(folds: Folds, kept: Ints, n: int) -> Folds:
    """The same folds for the items `kept` out of n, which may repeat; folds left empty are dropped."""

    def moved(side: Ints) -> Ints:
        chosen = np.zeros(n, bool)
        chosen[side] = True
        return np.flatnonzero(chosen[kept])

    pairs = ((moved(train), moved(test)) for train, test in folds)
    return [(train, test) for train, test in pairs if len(train) and len(test)]


def merge_groups(first: Ints | None, second: Ints | None) -> Ints | None:
    """The finest grouping that keeps together whatever either of two groupings does."""
    if first is None or second is None:
        return second if first is None else first
    shift = first.max() + 1
    size = shift + second.max() + 1
    links = coo_array((np.ones(len(first), bool), (first, second + shift)), shape=(size, size))
    return np.unique(connected_components(links, directed=False)[1][first], return_inverse=True)[1]


def splits_of(cv: Any, n: int, groups: Ints | None, strata: Ints | None) -> Folds:
    """The splits of a splitter, a list or a generator, as positions. No item is on both sides."""
    try:
        splits = cv
        if hasattr(cv, "split") and not isinstance(cv, str):
            # scikit-learn's splitters warn when handed groups that they do not use.
            routing = getattr(cv, "get_metadata_routing", None)
            wants = routing is None or routing().consumes("split", ["groups"])
            splits = cv.split(np.zeros((n, 1)), strata, groups if wants else None)
        folds = [(np.arange(n)[train], np.arange(n)[test]) for train, test in splits]
    except (TypeError, IndexError, ValueError) as error:
        raise ValueError(f"cv={cv!r:.80} cannot split these {n} items: {error}") from error
    if not folds:
        raise ValueError("cv gave no splits. A generator serves one fit only: pass a list, or the splitter.")
    return _purged(folds, np.arange(n))


def _purged(folds: Folds, groups: Ints | None) -> Folds:
    if groups is None:
        return folds
    kept = [(train[~np.isin(groups[train], groups[test])], test) for train, test in folds]
    if not (usable := [(train, test) for train, test in kept if len(train) and len(test)]):
        raise ValueError(
            "Every split of cv has the same groups on both sides. Use a splitter that holds out whole groups."
        )
    return usable
