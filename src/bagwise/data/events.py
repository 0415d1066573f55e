"""Bags of events, as they were known at a cutoff."""

from dataclasses import replace
from typing import Any

import numpy as np

from bagwise.data.arrays import Bools, Floats
from bagwise.data.bags import Bags
from bagwise.data.encoder import listed
from bagwise.data.table import AGE, EVENT, Column, Table, as_table

_DAY = 86400.0


def as_moments(values: Any) -> Table:
    """Dates, also as ISO text, or else numbers of days, as one column."""
    values = np.array(values, object).reshape(-1, 1) if np.ndim(values) == 0 else np.asarray(values)[:, None]
    if isinstance(values[0, 0], str | np.datetime64):
        try:
            values = values.astype("datetime64[us]")
        except ValueError as error:
            raise ValueError(
                f"as_of must be a date such as 2024-03-31, or a column of dates: {error}"
            ) from None
    if (table := as_table(values)).columns[0].kind == "category" or np.isnan(table.values).any():
        raise ValueError("as_of must give each bag a date, and some have none.")
    return table


def _time_column(bags: Bags, kind: str, time: str | None) -> int:
    names = [column.name for column in bags.columns]
    if time is not None:
        if time not in names or bags.columns[names.index(time)].kind != kind:
            raise ValueError(
                f"The events' time {time!r} must be a feature that holds {kind}s, as the cutoff does."
            )
        return names.index(time)
    dates, starts = bags.date_columns * (kind == "date"), bags.offsets[:-1]
    # A date that is the same for all of a bag, such as a birth, is no event.
    varying = [
        j
        for j in dates
        if (np.fmin.reduceat(bags.points[:, j], starts) < np.fmax.reduceat(bags.points[:, j], starts)).any()
    ]
    if len(found := varying or dates) != 1:
        which = f"any of {listed([names[j] for j in found])}" if found else "no column"
        raise ValueError(f"With a cutoff, an event's time could be {which}. Name its column as the time.")
    return found[0]


def _aged(table: Table, cutoffs: Floats, event: int | None) -> Table:
    """A date after the cutoff was not known then, and is missing."""
    values, columns = table.values.astype(float), list(table.columns)
    for j, column in enumerate(table.columns):
        if column.kind == "date" or j == event:
            ages = np.round(cutoffs - values[:, j], 6) / (_DAY if column.kind == "date" else 1)
            values[:, j] = np.where(ages >= 0, ages, np.nan)
            columns[j] = Column(column.name, unit=EVENT if j == event else AGE)
    return replace(table, values=values, columns=tuple(columns))


def at_cutoffs(bags: Bags, cutoffs: Table, time: str | None) -> tuple[Bags, Bools, str | None]:
    """The bags with their dates as ages in days and no later events; which have any left; and what to tell.

    `cutoffs` has one moment, or one for each bag.
    """
    kind, moments = cutoffs.columns[0].kind, np.broadcast_to(cutoffs.values[:, 0], len(bags))
    event = _time_column(bags, kind, time)
    if kind != "date" and (
        bags.date_columns or (bags.covariates and any(c.kind == "date" for c in bags.covariates.columns))
    ):
        raise ValueError(
            "The cutoff is a number of days, so dates cannot be measured from it. Leave them out."
        )
    table = _aged(Table(bags.points, bags.columns, bags.named), moments.repeat(bags.sizes), event)
    known = ~np.isnan(table.values[:, event])
    counts = np.add.reduceat(known, bags.offsets[:-1], dtype=np.int64)
    if not (kept := counts > 0).any():
        raise ValueError(f"Every row's {table.names[event]!r} is later than the cutoff.")
    weights = None if bags.weights is None else (bags.weights * bags.masses.repeat(bags.sizes))[known]
    found = Bags.from_table(
        table.take(known),
        counts[kept],
        weights,
        ids=bags.ids[kept],
        id_names=bags.id_names,
        sampled=bags.sampled,
    )
    found.rows = None if bags.rows is None else bags.rows[known]
    found.groups = None if bags.groups is None else bags.groups[kept]
    if bags.covariates is not None:
        found.covariates = _aged(bags.covariates, moments, None).take(kept)
    told = (
        f"Left out {(~known).sum():,} of {len(known):,} rows, whose {table.names[event]!r} is later than the "
        "cutoff or missing"
    )
    told += f", and {(~kept).sum():,} of {len(kept):,} bags, which have no earlier row" * (not kept.all())
    return found, kept, None if known.all() else f"{told}."


def mark(bags: Bags, name: str, unit: str) -> None:
    """Give one of the bags' columns a `unit`."""
    bags.columns = tuple(
        replace(column, unit=unit) if column.name == name else column for column in bags.columns
    )
