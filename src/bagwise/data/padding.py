"""Rows that only fill a bag up to a common length, and are no points."""

import numpy as np

from bagwise.data.arrays import Bools, Floats, Ints
from bagwise.data.segments import offsets_of


def empty_rows(values: Floats) -> Bools:
    """The rows without any value."""
    if not values.shape[1]:
        return np.zeros(len(values), bool)
    empty = np.isnan(values[:, 0])
    empty[empty] = np.isnan(values[empty]).all(axis=1)
    return empty


def without(padding: Bools, sizes: Ints) -> tuple[Ints, Ints]:
    """The rows that stay, and the bags' new sizes. A bag of nothing but padding keeps its first row."""
    starts, stays = offsets_of(sizes)[:-1], ~padding
    stays[starts] |= np.logical_and.reduceat(padding, starts)
    return np.flatnonzero(stays), np.add.reduceat(stays, starts, dtype=np.int64)
