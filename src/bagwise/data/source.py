"""What estimators need from a collection of bags, wherever its points are kept."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np

from bagwise.data.arrays import Array, Floats, Ints
from bagwise.data.bags import Bags
from bagwise.data.labels import check_groups, check_order, check_weights
from bagwise.data.table import as_frame


@runtime_checkable
class BagSource(Protocol):
    """Bags that can be sampled and summarised: `Bags` in memory, or `scan_bags` over partitions.

    Attributes
    ----------
    ids : array of shape (n_bags,)
    id_names : tuple of str or None
        The columns that the ids came from; None where the ids are only positions.
    groups : array of shape (n_bags,) or None
    sampled : bool
        Whether a bag's points are a sample from its distribution, and not the distribution itself.
    """

    ids: Array
    id_names: tuple[str, ...] | None
    groups: Array | None
    sampled: bool

    @property
    def sizes(self) -> Ints:
        """The number of points in each bag."""

    @property
    def effective_sizes(self) -> Floats:
        """1 / Σw² over each bag's normalised weights: its size, where they are equal."""

    @property
    def width(self) -> int:
        """The number of columns of a point, with its bag's covariates."""

    def __len__(self) -> int: ...

    def take(self, positions: Ints) -> Self:
        """The bags at these positions."""

    def sample(self, n_points: int, seed: int = 0, columns: Sequence[str] | None = None) -> Bags:
        """Every bag, in memory, cut down to about `n_points` at most. Only `columns` decide which stay."""

    def summarise(self, summary: Callable[[Bags], Floats], n_jobs: int | None = None) -> Floats:
        """A row per bag, from a `summary` that gives a row of weighted means for each bag that it is shown.

        It is shown pieces of bags, a bounded number of points at a time, and the results are merged.
        """


def as_source(bags: Any) -> BagSource:
    """A source as it is; a list of arrays or frames, or a 3-D array, as `Bags`."""
    source = bags if isinstance(bags, Bags | BagSource) else Bags(bags)
    if not len(source):
        raise ValueError("There are no bags: pass at least one.")
    return source


def is_bags(X: Any) -> bool:
    """Whether `X` is a collection of bags and not a table of rows."""
    if isinstance(X, list | tuple):
        return len(X) > 0 and (as_frame(X[0]) is not None or np.asarray(X[0], dtype=object).ndim == 2)
    if isinstance(X, np.ndarray):
        return X.ndim == 3 or (X.ndim == 1 and X.dtype == object and is_bags(list(X[:1])))
    return isinstance(X, Bags | BagSource)


def check_bag_order(X: Any, **named_values: Any) -> None:
    """Refuse values, such as `y=y`, that are indexed by the ids of the bags `X` in another order.

    Nothing is checked unless `X` is bags with ids.
    """
    if (id_names := getattr(X, "id_names", None)) is not None and is_bags(X):
        for what, values in named_values.items():
            check_order(values, X.ids, id_names, what, getattr(X, "lineage", None))


def check_bag_metadata(
    source: BagSource, y: Any, sample_weight: Any, groups: Any
) -> tuple[Floats, Ints | None]:
    """Each bag's weight and group code, once everything is seen to be in the bags' order."""
    check_bag_order(source, y=y, sample_weight=sample_weight, groups=groups)
    codes = check_groups(source.groups if groups is None else groups, len(source), source.ids)
    return check_weights(sample_weight, len(source), source.ids), codes
