"""Items as one matrix, of which each learner reads a view."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from bagwise.data.arrays import Bools, Floats, Ints

_USUAL = ("dense", "plain", "coded")


@dataclass(frozen=True, eq=False)
class Features:
    """A row of `values` for each item, and the columns of each of some named `views`.

    Every table has the views "dense" (comparable units and no missing values, for smooth models), "plain" (as
    given, for trees) and "coded" (dense, but with each large category as one column of codes, for random
    effects). For each column, `sources` numbers the plain column that it was made of, and `categorical`
    whether it holds codes.

    A view that was learned from the labels has other columns `by_fold`, learned without that fold's test
    items.
    """

    values: Floats
    views: Mapping[str, Ints]
    sources: Ints
    categorical: Bools
    by_fold: Mapping[str, Sequence[Ints]] = field(default_factory=dict)

    @classmethod
    def of(cls, values: Floats, columns: Ints | None = None, **views: Ints) -> Features:
        """Numbers that suit any learner, which by default reads these `columns`."""
        width = values.shape[1]
        usual = dict.fromkeys(_USUAL, np.arange(width) if columns is None else columns)
        return cls(values, usual | views, np.arange(width), np.zeros(width, bool))

    @property
    def width(self) -> int:
        return self.values.shape[1]

    def __getitem__(self, view: str) -> Floats:
        return self.values.take(self.views[view], axis=1)

    def take(self, rows: Ints | slice) -> Features:
        return replace(self, values=self.values[rows])

    def in_fold(self, fold: int) -> Features:
        learned = {view: columns[fold] for view, columns in self.by_fold.items()}
        return replace(self, views={**self.views, **learned}, by_fold={})

    def joined(self, more: Floats, alone: bool = False) -> Features:
        """With more columns of numbers in the usual views, or those `alone`."""
        new = np.arange(more.shape[1])
        views = {
            view: np.append(self.views[view][: 0 if alone else None], self.width + new) for view in _USUAL
        }
        sources, categorical = (
            np.append(self.sources, self.sources.max() + 1 + new),
            np.pad(self.categorical, (0, len(new))),
        )
        return Features(np.hstack([self.values, more]), views, sources, categorical)
