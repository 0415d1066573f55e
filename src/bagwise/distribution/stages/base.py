"""What the stages share."""

import copy
from typing import Protocol

import numpy as np

from bagwise.data.arrays import Floats, Ints
from bagwise.data.bags import Bags
from bagwise.data.table import Column, Table


class Stage(Protocol):
    def apply(self, bags: Bags, owner: str) -> tuple[Bags, Ints]:
        """The same bags with other points; and for each given point, the new one that it went into, or -1."""


def find_column(bags: Bags, name: str, owner: str) -> int:
    names = [column.name for column in bags.columns]
    if name not in names:
        raise ValueError(f"Columns that {owner} was fitted on are missing: {name!r}. Add them.")
    return names.index(name)


def with_points(bags: Bags, without: int, names: list[str], values: Floats) -> Bags:
    """With one column replaced by several of numbers."""
    other = copy.copy(bags)
    other.points = np.hstack([np.delete(bags.points, without, axis=1), values], dtype=bags.points.dtype)
    other.columns = (*bags.columns[:without], *bags.columns[without + 1 :], *map(Column, names))
    return other


def with_covariates(bags: Bags, added: dict[str, Floats]) -> Bags:
    other, given = copy.copy(bags), bags.covariates or Table(np.zeros((len(bags), 0)), ())
    other.covariates = Table(
        np.column_stack([given.values, *added.values()]), (*given.columns, *map(Column, added))
    )
    return other
