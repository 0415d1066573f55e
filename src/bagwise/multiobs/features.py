"""Rows as each kind of learner takes them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bagwise.data.arrays import Bools, Floats, Ints
from bagwise.learners.crossfit import FoldList, standardize
from bagwise.learners.spline_terms import FACTOR, SKIPPED
from bagwise.learners.trend import drifting_columns, earns_place

FEW_LEVELS = 12
# The last of this many periods sets a spread's level for the future.
_PERIODS = 4


@dataclass(frozen=True, eq=False)
class Features:
    """Rows as smooth models see them (`dense`, with each column's source) and as trees do (`plain`).

    `origins` has the column of `plain` behind each dense one.
    """

    dense: Floats
    sources: Ints
    plain: Floats
    categorical: Bools
    origins: Ints

    def take(self, rows: Ints | slice) -> "Features":
        return replace(self, dense=self.dense[rows], plain=self.plain[rows])

    def for_distances(self) -> tuple[Floats, Ints]:
        """The dense columns and their sources, but with each category as one column of codes.

        Codes lie further apart than near neighbours do, so those share their category.
        """
        if not self.categorical.any():
            return self.dense, self.sources
        measured, categories = ~self.categorical[self.sources], np.flatnonzero(self.categorical)
        codes = np.nan_to_num(self.plain[:, categories], nan=-1.0)
        return np.hstack([self.dense[:, measured], codes]), np.append(self.sources[measured], categories)

    @cached_property
    def for_splines(self) -> tuple[Floats, Ints]:
        """The dense columns and their sources, then the categories' codes, which replace many indicators."""
        categories = np.flatnonzero(self.categorical)
        many = categories[np.bincount(self.sources, minlength=len(self.categorical))[categories] > FEW_LEVELS]
        if not len(many):
            return self.dense, self.sources
        sources = np.append(
            np.where(np.isin(self.sources, many), SKIPPED, self.sources), np.full(len(many), FACTOR)
        )
        return np.hstack([self.dense, np.nan_to_num(self.plain[:, many], nan=-1.0)]), sources

    def joined(self, summaries: Floats, alone: bool) -> "Features":
        """With more columns, or those `alone`."""
        n = summaries.shape[1]
        if alone:
            return Features(summaries, np.arange(n), summaries, np.zeros(n, bool), np.arange(n))
        sources = np.append(self.sources, self.sources.max() + 1 + np.arange(n))
        dense, plain = np.hstack([self.dense, summaries]), np.hstack([self.plain, summaries])
        origins = np.append(self.origins, self.plain.shape[1] + np.arange(n))
        return Features(dense, sources, plain, np.pad(self.categorical, (0, n)), origins)

    def muted(self, columns: Sequence[int]) -> "Features":
        """With these columns of `plain`, and what is made of them, held at zero."""
        if not len(columns):
            return self
        dense, plain = self.dense.copy(), self.plain.copy()
        dense[:, np.isin(self.origins, columns)], plain[:, list(columns)] = 0, 0
        return replace(self, dense=dense, plain=plain)

    def for_later_rows(
        self, y: Floats, weights: Floats, folds: FoldList, *, n_fitted: int = 0, steady: bool = True
    ) -> tuple["Features", tuple[int, ...]]:
        """For a model of y under forward `folds`; and the drifting columns of `plain` that were muted in it.

        Those stay only if they help on later data. The last `n_fitted` columns were fitted to the others, and
        stay or go with them if they follow the drift. A model keeps its last level for good, and that of a
        noisy target is mostly luck: with `steady`, the latest rows count as one moment.
        """
        if not (drifting := drifting_columns(self.plain, folds) & ~self.categorical).any():
            return self, ()
        time, calendar = (
            standardize(np.nan_to_num(self.plain[:, drifting.argmax()]), weights)[0],
            drifting.copy(),
        )
        if n_fitted:
            fitted = standardize(self.plain[:, -n_fitted:], weights)[0]
            calendar[-n_fitted:] |= np.abs(np.average(fitted.T * time, axis=1, weights=weights)) > 0.5
        if not earns_place(self.plain[:, ~calendar], self.plain[:, calendar], y, weights, folds):
            idle = tuple(np.flatnonzero(calendar).tolist())
            return self.muted(idle), idle
        if not steady:
            return self, ()
        train, test = folds[-1]
        latest = np.argsort(time * np.sign(time[test].mean() - time[train].mean()))[
            -1 - len(time) // _PERIODS :
        ]
        dense, plain = self.dense.copy(), self.plain.copy()
        for values, columns in ((dense, drifting[self.origins]), (plain, drifting)):
            values[np.ix_(latest, columns)] = values[latest[0], columns]
        return replace(self, dense=dense, plain=plain), ()
