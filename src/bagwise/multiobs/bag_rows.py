"""Bags as a table for a model of rows: their points' statistics, and their own large categories."""

from collections import Counter
from dataclasses import replace

import numpy as np

from bagwise.data.arrays import Floats
from bagwise.data.source import BagSource
from bagwise.data.table import Column, Table
from bagwise.distribution.features import BagFeatures
from bagwise.multiobs.features import FEW_LEVELS

# A category belongs to whole bags if it is the same at this many points of each.
_POINTS_CHECKED = 16


def with_whole_categories(
    bags: BagFeatures, statistics: Floats, source: BagSource, owner: str
) -> tuple[BagFeatures, Floats, tuple[int, ...]]:
    """The large categories that never vary within a bag; and the features and statistics without theirs.

    As one column, such a category gets random effects, which its many indicators would not.
    """
    large = [j for j, column in enumerate(bags.encoder.columns) if len(column.categories) > FEW_LEVELS]
    if not large:
        return bags, statistics, ()
    some = source.sample(_POINTS_CHECKED, bags.seed, bags.encoder.names)
    codes = np.nan_to_num(bags.encoder.recoded(some.table(), owner).values[:, large], nan=-1)
    same = (codes == codes[some.offsets[:-1]].repeat(some.sizes, axis=0)).all(axis=0)
    whole = tuple(np.array(large)[same].tolist())
    if not len(left := np.flatnonzero(~np.isin(bags.sources, whole))):
        return bags, statistics, whole
    arrays = {name: getattr(bags, name)[left] for name in ("kept", "center", "scale", "low", "high")}
    return replace(bags, **arrays), statistics[:, left], whole


def bag_table(
    bags: BagFeatures, statistics: Floats, whole: tuple[int, ...], source: BagSource, owner: str
) -> Table:
    """A row per bag. A category, a date or a gap gives several statistics of one name, which are numbered."""
    seen: Counter[str] = Counter()
    columns = []
    for name in bags.names:
        seen[name] += 1
        columns.append(Column(name if seen[name] == 1 else f"{name} ({seen[name]})"))
    if whole:
        one = bags.encoder.recoded(source.sample(1, bags.seed, bags.encoder.names).table(), owner)
        statistics = np.hstack([statistics, one.values[:, list(whole)]])
        columns += [
            Column(f"{one.names[j]} of the bag", "category", one.columns[j].categories) for j in whole
        ]
    return Table(statistics, tuple(columns), named=False)
