"""Bags of bags. Each inner bag is summarised, and becomes one point of the outer bag."""

from dataclasses import dataclass, replace

import numpy as np

from bagwise.data.arrays import Ints
from bagwise.data.bags import Bags
from bagwise.data.table import WITHIN, Column, Table
from bagwise.distribution.representations.encoder import BagEncoder
from bagwise.distribution.representations.registry import plan_encoder
from bagwise.distribution.representations.statistics import plan_statistics
from bagwise.distribution.stages.base import find_column

# A few statistics of each column stand for an inner bag, unless there are so many columns that means must do.
_KINDS, _MANY_COLUMNS = ("mean", "spread", "low tail", "high tail", "share"), 50


def _inner_bags(bags: Bags, j: int) -> tuple[Bags, Ints, Ints]:
    """And the inner bag of each point, and the number of those in each bag."""
    if np.isnan(ids := bags.points[:, j]).any():
        raise ValueError(
            f"A point of {bags.owner_of(np.isnan(ids).argmax())} has no {bags.columns[j].name!r}. Fill it in."
        )
    outer, (levels, codes) = (
        np.repeat(np.arange(len(bags)), bags.sizes),
        np.unique(ids, return_inverse=True),
    )
    pairs, owners = np.unique(outer * len(levels) + codes, return_inverse=True)
    order = np.argsort(owners, kind="stable")
    table = Table(
        np.delete(bags.points[order], j, axis=1), bags.columns[:j] + bags.columns[j + 1 :], bags.named
    )
    inner = Bags.from_table(
        table,
        np.bincount(owners),
        None if bags.weights is None else bags.weights[order],
        sampled=bags.sampled,
    )
    return inner, owners, np.bincount(pairs // len(levels))


@dataclass(frozen=True, eq=False)
class Nested:
    """The `column` names the inner bags. Each becomes the `chosen` columns of the `encoder`'s row."""

    column: str
    encoder: BagEncoder
    chosen: Ints
    covariates: tuple[str, ...]

    def apply(self, bags: Bags, owner: str) -> tuple[Bags, Ints]:
        inner, owners, sizes = _inner_bags(bags, find_column(bags, self.column, owner))
        rows = self.encoder.transform(inner, owner)[:, self.chosen]
        table = Table(rows, tuple(Column(f"({self.column}: {k})") for k in range(rows.shape[1])))
        outer = Bags.from_table(table, sizes, ids=bags.ids, id_names=bags.id_names, sampled=False)
        outer.groups, outer.covariates = bags.groups, bags.covariates
        if self.covariates and bags.covariates is None:  # They were given as columns of the points.
            at = np.array([find_column(bags, name, owner) for name in self.covariates])
            outer.covariates = Table(
                bags.points[np.ix_(bags.offsets[:-1], at)], tuple(bags.columns[j] for j in at)
            )
        return outer, owners


def plan_nested(bags: Bags, seed: int, owner: str) -> list[Nested]:
    if not (found := [j for j, column in enumerate(bags.columns) if column.unit == WITHIN]):
        return []
    inner = _inner_bags(bags, found[0])[0]
    statistics, sample = plan_statistics(inner, seed)
    statistics = replace(statistics, encoder=replace(statistics.encoder, bag_sizes=()))
    encoder, rows = plan_encoder(statistics, sample, owner, effort=0.5).fit(inner, sample, owner, None)
    kinds = _KINDS[: 1 if inner.width > _MANY_COLUMNS else None]
    dense, first = encoder.features(rows).views["dense"], len(encoder.statistics.kept)
    chosen = np.r_[encoder.statistics.of_kind(*kinds), dense[dense >= first]]
    return [
        Nested(
            bags.columns[found[0]].name,
            encoder,
            chosen,
            tuple(bags.covariates.names if bags.covariates else ()),
        )
    ]
