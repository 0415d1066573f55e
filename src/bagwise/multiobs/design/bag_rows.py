"""Bags as a table for a model of rows: their points' statistics, and their own large categories."""

from collections import Counter
from dataclasses import replace

import numpy as np

from bagwise.data.arrays import Floats
from bagwise.data.source import BagSource
from bagwise.data.table import Column, Table
from bagwise.distribution.representations.encoder import BagEncoder
from bagwise.distribution.representations.registry import plan_encoder
from bagwise.distribution.representations.statistics import BagStatistics, plan_statistics

# A category belongs to whole bags if it is the same at this many points of each.
_POINTS_CHECKED = 16
# A category with more levels than this is large.
FEW_LEVELS = 12
# These would add more columns than the search for neighbours can use.
_UNUSED = ("embedding", "codebook")


def _whole_categories(statistics: BagStatistics, source: BagSource, owner: str) -> tuple[int, ...]:
    """The large categories that never vary within a bag."""
    encoder = statistics.encoder
    if not (large := [j for j, column in enumerate(encoder.columns) if len(column.categories) > FEW_LEVELS]):
        return ()
    some = source.sample(_POINTS_CHECKED, statistics.seed, encoder.names)
    codes = np.nan_to_num(encoder.recoded(some.table(), owner).values[:, large], nan=-1)
    return tuple(
        np.array(large)[(codes == codes[some.offsets[:-1]].repeat(some.sizes, axis=0)).all(axis=0)].tolist()
    )


def encode_bags(
    source: BagSource, y: Floats, weights: Floats, seed: int, n_jobs: int | None, owner: str
) -> tuple[BagEncoder, Table, tuple[int, ...]]:
    """An encoder, its table of these bags, and the categories of whole bags, which have no statistics there.

    As one column, such a category gets random effects, which its many indicators would not.
    """
    statistics, sample = plan_statistics(source, seed, y=y[:, None], weights=weights)
    bags, rows = plan_encoder(statistics, sample, owner, without=_UNUSED).fit(source, sample, owner, n_jobs)
    statistics, whole = bags.statistics, _whole_categories(statistics, source, owner)
    if (left := ~np.isin(statistics.sources, whole)).any():
        arrays = {
            name: getattr(statistics, name)[left] for name in ("kept", "center", "scale", "low", "high")
        }
        bags, rows = (
            replace(bags, statistics=replace(statistics, **arrays)),
            np.delete(rows, np.flatnonzero(~left), axis=1),
        )
    return bags, bag_table(bags, bags.features(rows)["dense"], whole, source, owner), whole


def bag_table(
    bags: BagEncoder, statistics: Floats, whole: tuple[int, ...], source: BagSource, owner: str
) -> Table:
    """A row per bag. Statistics that share a name, as those of a category or a date do, are numbered."""
    seen: Counter[str] = Counter()
    columns = []
    for name in bags.statistics.names + ["pooled"] * (statistics.shape[1] - len(bags.statistics.kept)):
        seen[name] += 1
        columns.append(Column(name if seen[name] == 1 else f"{name} ({seen[name]})"))
    if whole:
        one = bags.encoder.recoded(source.sample(1, bags.statistics.seed, bags.encoder.names).table(), owner)
        statistics = np.hstack([statistics, one.values[:, list(whole)]])
        columns += [
            Column(f"{one.names[j]} of the bag", "category", one.columns[j].categories) for j in whole
        ]
    return Table(statistics, tuple(columns), named=False)
