"""What is usually worked out by hand from a history of events: recency, and totals by window and category."""

from dataclasses import dataclass, field, replace

import numpy as np

from bagwise.data.arrays import Bools, Floats, Ints
from bagwise.data.bags import Bags
from bagwise.data.table import EVENT, Column, recode
from bagwise.distribution.stages.base import find_column, with_covariates
from bagwise.predictors.base import require

_WINDOWS = (7, 30, 90, 365)
# Totals by category are those of the first few amounts, for the commonest few values, within this many in
# all.
_MOST_AMOUNTS, _MOST_LEVELS, _MOST_BY_CATEGORY = 6, 10, 60


@dataclass(frozen=True)
class Events:
    """The `time` column has each event's age in days. Those older than the `horizon` are left out.

    Otherwise every count would grow with the length of the record, and later bags would be unlike the
    training bags. The `amounts` are summed; so they are for each of the values that the `categories` list. A
    bag without such a value gets the `usual` mean for it.
    """

    time: str
    horizon: float
    amounts: tuple[str, ...]
    categories: tuple[Column, ...]
    usual: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require(self.horizon >= 0, self, "horizon")

    def _summaries(self, bags: Bags, owner: str) -> dict[str, Floats]:
        def column(name: str) -> Floats:
            return bags.points[:, find_column(bags, name, owner)]

        ages, starts = column(self.time), bags.offsets[:-1]
        units = bags.point_weights() * bags.masses.repeat(bags.sizes)
        amounts = {"count": np.ones(len(ages))} | {f"total {name}": column(name) for name in self.amounts}

        def total(values: Floats, chosen: Bools) -> Floats:
            return np.add.reduceat(np.nan_to_num(values) * units * chosen, starts)

        # Events on one day, such as the lines of a receipt, are one visit.
        days = np.repeat(np.arange(len(bags)), bags.sizes) * (np.floor(ages.max()) + 1) + np.floor(ages)
        is_first = np.zeros(len(ages))
        is_first[np.unique(days, return_index=True)[1]] = 1
        found = {
            "days since the last": np.minimum.reduceat(ages, starts),
            "days since the first": np.maximum.reduceat(ages, starts),
        }
        for window in (*(days for days in _WINDOWS if days < 0.7 * self.horizon), np.inf):
            where, recent = "" if np.isinf(window) else f" in {window} days", ages <= window
            found |= {name + where: total(values, recent) for name, values in amounts.items()}
            found[f"active days{where}"] = np.add.reduceat(is_first * recent, starts)
        for want in self.categories:
            codes = recode(column(want.name), bags.columns[find_column(bags, want.name, owner)], want)
            for code, level in enumerate(want.categories):
                where, chosen = f" where {want.name} is {level!r}", codes == code
                found |= {name + where: total(values, chosen) for name, values in amounts.items()}
                for name in self.amounts:
                    counts = total(1.0 * ~np.isnan(column(name)), chosen)
                    found[f"mean {name}{where}"] = found[f"total {name}{where}"] / np.where(
                        counts > 0, counts, np.nan
                    )
        return {
            f"({name})": np.nan_to_num(values, nan=self.usual.get(f"({name})", np.nan))
            for name, values in found.items()
        }

    def apply(self, bags: Bags, owner: str) -> tuple[Bags, Ints]:
        j = find_column(bags, self.time, owner)
        if bags.columns[j].unit != EVENT:
            raise ValueError(f"{owner} was fitted on events as of a cutoff. Make these bags with as_of too.")
        ages = bags.points[:, j]
        kept = ages <= np.maximum(self.horizon, np.minimum.reduceat(ages, bags.offsets[:-1])).repeat(
            bags.sizes
        )
        recent = bags if kept.all() else bags.keep(np.flatnonzero(kept))
        return with_covariates(recent, self._summaries(recent, owner)), np.where(kept, kept.cumsum() - 1, -1)


def plan_events(bags: Bags) -> list[Events]:
    if not (times := [j for j, column in enumerate(bags.columns) if column.unit == EVENT]):
        return []
    starts = bags.offsets[:-1]
    varies = np.any(np.fmin.reduceat(bags.points, starts) < np.fmax.reduceat(bags.points, starts), axis=0)
    columns = [(j, column) for j, column in enumerate(bags.columns) if varies[j] and column.unit in ("", "s")]
    amounts = tuple(column.name for _, column in columns if column.kind == "number")[:_MOST_AMOUNTS]
    room, categories = _MOST_BY_CATEGORY // (1 + 2 * len(amounts)), []
    for j, column in sorted(columns, key=lambda each: len(each[1].categories)):
        if column.kind == "category" and room > 0:
            counts = np.bincount(bags.points[~np.isnan(bags.points[:, j]), j].astype(int))
            common = np.argsort(-counts, kind="stable")[
                : min(_MOST_LEVELS, room, np.sum(counts >= 0.01 * counts.sum()))
            ]
            categories += [
                Column(column.name, "category", tuple(column.categories[k] for k in common))
            ] * bool(len(common))
            room -= len(common)
    events = Events(
        bags.columns[times[0]].name, float(bags.points[:, times[0]].max()), amounts, tuple(categories)
    )
    means = {
        name: values[~np.isnan(values)]
        for name, values in events._summaries(bags, "").items()
        if name.startswith("(mean ")
    }
    return [
        replace(
            events, usual={name: float(np.median(each)) if len(each) else 0.0 for name, each in means.items()}
        )
    ]
