"""The one encoder from tables to the arrays that models see."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bagwise.data.arrays import Bools, Floats, Ints
from bagwise.data.loops import all_within, contiguous
from bagwise.data.sampling import scramble
from bagwise.data.scaling import Scaling, fit_scaling
from bagwise.data.table import Column, Table, as_table, recode, since

_DAY = 86400.0
WEEK, YEAR = 7 * _DAY, 365.2425 * _DAY
# Time of day, weekday and season. A cycle is a feature only where the dates fall at several of its phases.
_PERIODS = (_DAY, WEEK, YEAR)
MAX_INDICATORS = 64
# The rules by which files are read for a model that is fitted now. Those of 1 are in `Dialect.legacy`.
READING = 2
# A value is far outside the training range when it lies this many ranges beyond it.
_FAR = 3.0
# At this factor beyond the sizes of the training bags, the sampling error has doubled or halved.
_FAR_IN_SIZE = 4.0
_MADE_UP = re.compile(r"(x|covariate_)\d+(\[\d+\])?")
_FINDINGS = (
    "unseen categories, read as missing, in",
    "missing values where the training data had none in",
    "values far outside the training range in",
)


class UnfamiliarDataWarning(UserWarning):
    """The data at predict time has values of a kind that the training data did not have."""


@dataclass(frozen=True)
class Encoder:
    """What was learned about the columns of a training table.

    `align` puts new data in the training table's terms; `plain` and `dense` turn the result into features.
    A category's codes are ordered by falling frequency.

    The fields from `clock` to `bag_sizes` are for points of bags. With a `clock`, dates are aligned as
    seconds from the latest date that their bag has in those columns, which follows as one more column.
    """

    columns: tuple[Column, ...]
    named: bool
    low: Floats
    high: Floats
    has_gaps: Bools
    scaling: Scaling  # of the numbers and dates, in order
    cycle_sources: Ints
    cycle_periods: Floats
    clock: tuple[int, ...] = ()
    trend: tuple[float, ...] = ()  # the range of the bags' latest dates, if those are a feature
    code_width: int = 0  # the most columns of `dense` for the categories of a column that lack indicators
    bag_sizes: tuple[float, ...] = ()  # the range of the bags' effective sizes
    reading: int = 1  # the `READING` at the time of the fit

    def __post_init__(self) -> None:
        n_columns = len(self.columns)
        if (
            not self.low.shape == self.high.shape == self.has_gaps.shape == (n_columns,)
            or len(self.scaling.center) != len(self._measured)
            or self.cycle_sources.shape != self.cycle_periods.shape
            or not np.isin(self.cycle_sources, self._measured).all()
            or not set(self.clock) <= set(self._dates)
            or len(self.trend) not in (0, 2 * bool(self.clock))
            or len(self.bag_sizes) not in (0, 2)
            or not 0 <= self.code_width <= MAX_INDICATORS
        ):
            raise ValueError("The encoder's arrays do not match its columns.")

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def _categorical(self) -> Bools:
        return np.array([column.kind == "category" for column in self.columns])

    @cached_property
    def _measured(self) -> Ints:
        return np.flatnonzero(~self._categorical)

    @cached_property
    def _indicators(self) -> tuple[Ints, Ints]:
        """The column and the code behind each indicator of a category."""
        counts = [min(len(column.categories), MAX_INDICATORS) for column in self.columns]
        return np.repeat(np.arange(len(counts)), counts), np.concatenate([np.arange(n) for n in counts])

    @cached_property
    def _dates(self) -> list[int]:
        return [j for j, column in enumerate(self.columns) if column.kind == "date"]

    @cached_property
    def _codes(self) -> dict[int, Floats]:
        """By column, a row of zeros and then a vector for each category that has no indicator."""
        n_rare = {j: len(column.categories) - MAX_INDICATORS for j, column in enumerate(self.columns)}
        return {j: _unit_vectors(n, self.code_width) for j, n in n_rare.items() if n > 0 and self.code_width}

    @property
    def uses_calendar(self) -> bool:
        """Whether a shift of a bag's dates by whole weeks changes its features."""
        return bool(self.trend) or YEAR in self.cycle_periods

    @property
    def plain_sources(self) -> Ints:
        """The input column behind each column of `plain`."""
        return np.concatenate([np.arange(len(self.columns)), self.cycle_sources])

    @property
    def plain_categorical(self) -> Bools:
        return self._categorical[self.plain_sources]

    @property
    def dense_sources(self) -> Ints:
        """The input column behind each column of `dense`."""
        cycles, missing = self.cycle_sources, np.flatnonzero(self.has_gaps)
        coded = [np.full(codes.shape[1], j) for j, codes in self._codes.items()]
        trend = np.array(self.clock[: bool(self.trend)], int)
        return np.concatenate([self._measured, self._indicators[0], cycles, cycles, missing, *coded, trend])

    def align(self, X: Any, *, warn: bool = True, owner: str = "the model") -> Floats:
        """`X` with the training columns in their order and codes; unseen categories become missing values."""
        values, findings = self.examine(X, owner)
        if warn:
            self.warn_of(findings)
        return values

    def examine(self, X: Any, owner: str = "the model") -> tuple[Floats, Bools]:
        """Aligned values, and for each kind of unfamiliar value, the columns that have it."""
        table = as_table(X, set(self.names) if self.named else None)
        positions = self._positions(table, owner)
        given, values = self._recoded(table, positions)
        if not self.clock:
            return values, self._findings(given, values)
        values, latest = _from_latest(values, self._dates, self.clock, table, positions)
        findings = self._findings(given, values)
        if self.trend:
            first, last = self.trend
            findings[-1, self.clock] |= (
                abs(latest - (first + last) / 2) > (_FAR + 0.5) * (last - first)
            ).any()
        return np.column_stack([values, latest]), findings

    def recoded(self, table: Table, owner: str) -> Table:
        """A table with the training columns in their order and codes, and its dates as they are."""
        return Table(self._recoded(table, self._positions(table, owner))[1], self.columns, self.named)

    def _recoded(self, table: Table, positions: list[int]) -> tuple[Floats, Floats]:
        """The columns at these positions as they were given, and in the training table's codes."""
        in_order = positions == list(range(len(table.columns)))
        values = given = contiguous(table.values if in_order else table.values[:, positions])
        for j, (want, position) in enumerate(zip(self.columns, positions, strict=True)):
            have = table.columns[position]
            if (have.kind, have.categories, have.unit) != (want.kind, want.categories, want.unit):
                values = given.copy() if values is given else values
                values[:, j] = recode(given[:, j], have, want)
        return given, values

    def _findings(self, given: Floats, values: Floats) -> Bools:
        low, high = self._familiar_range
        if all_within(values, low, high):
            return np.zeros((len(_FINDINGS), len(self.columns)), bool)
        refuse_infinite(given, self.names)
        missing = np.isnan(given)
        unseen = np.isnan(values) & ~missing & self._categorical
        found = (unseen, missing & ~self.has_gaps, (values < low) | (values > high))
        return np.array([where.any(axis=0) for where in found])

    @property
    def n_findings(self) -> int:
        return len(_FINDINGS) * len(self.columns)

    def warn_of(self, findings: Bools, bag_sizes: Floats | None = None) -> None:
        """The one warning about all that `examine` found, and about the bags' effective sizes."""
        notes = [
            f"{what} {listed([self.names[j] for j in np.flatnonzero(columns)])}"
            for what, columns in zip(_FINDINGS, findings.reshape(len(_FINDINGS), -1), strict=True)
            if columns.any()
        ]
        if self.bag_sizes and bag_sizes is not None:
            least, most = self.bag_sizes
            if bag_sizes.min() * _FAR_IN_SIZE < least:
                notes.append(f"bags far smaller than any in training, which had {least:,.0f} points or more")
            if bag_sizes.max() > most * _FAR_IN_SIZE:
                notes.append(f"bags far larger than any in training, which had {most:,.0f} points at most")
        if notes:
            message = f"Predictions may be unreliable: {'; '.join(notes)}."
            warnings.warn(message, UnfamiliarDataWarning, stacklevel=4)

    def plain(self, values: Floats) -> Floats:
        """Aligned values for trees: as they are, followed by the phases of dates."""
        return np.hstack([values, self.phases(values)]) if len(self.cycle_sources) else values

    def dense(self, values: Floats) -> Floats:
        """Aligned values for distances and smooth models: no missing values, and comparable units."""
        simple = len(self._measured) == values.shape[1]
        parts = [self.scaling.apply(values if simple else values[:, self._measured])]
        if not simple:
            sources, commonest = self._indicators
            parts.append((values[:, sources] == commonest).astype(values.dtype))
        if len(self.cycle_sources):
            angles = 2 * np.pi * self.phases(values)
            parts += [np.nan_to_num(np.cos(angles)), np.nan_to_num(np.sin(angles))]
        if self.has_gaps.any():
            parts.append(np.isnan(values[:, np.flatnonzero(self.has_gaps)]).astype(values.dtype))
        for j, codes in self._codes.items():
            parts.append(codes[np.fmax(values[:, j] - MAX_INDICATORS + 1, 0).astype(np.intp)])
        if self.trend:
            first, last = self.trend  # Evenly spread dates get unit variance.
            parts.append(np.nan_to_num(values[:, -1:] - (first + last) / 2) / (last - first) * np.sqrt(12))
        return parts[0] if len(parts) == 1 else np.hstack(parts, dtype=values.dtype)

    def phases(self, values: Floats) -> Floats:
        """From 0 to 1, where aligned dates fall in each cycle."""
        dates = values[:, self.cycle_sources]
        return _phase(dates + values[:, -1:] if self.clock else dates, self.cycle_periods)

    def _positions(self, table: Table, owner: str) -> list[int]:
        if any(column.alias for column in (*self.columns, *table.columns)):
            known = {column.alias or column.name: j for j, column in enumerate(table.columns)}
            if all((column.alias or column.name) in known for column in self.columns):
                return [known[column.alias or column.name] for column in self.columns]
        if not (self.named and table.named):
            if len(table.columns) != len(self.columns):
                raise ValueError(
                    f"X has {len(table.columns)} features, but {owner} is expecting {len(self.columns)} "
                    "features as input. Pass the columns that it was fitted on, in the same order."
                )
            return self._positions_without_names(table, owner)
        position = {name: j for j, name in enumerate(table.names)}
        if missing := [name for name in self.names if name not in position]:
            raise ValueError(f"Columns that {owner} was fitted on are missing: {listed(missing)}. Add them.")
        return [position[name] for name in self.names]

    def _positions_without_names(self, table: Table, owner: str) -> list[int]:
        """In order; but beside unnamed points, covariates may have names, and those still count."""
        if not (self.named or table.named) and self.names == table.names:  # Even if a name comes twice.
            return list(range(len(self.columns)))
        ours, theirs = ([n for n in side.names if not _MADE_UP.fullmatch(n)] for side in (self, table))
        pinned = (
            {*(() if self.named else ours), *(() if table.named else theirs)} if ours and theirs else set()
        )
        if differing := sorted(pinned - ({*ours} & {*theirs})):
            raise ValueError(
                f"The covariates differ from those of {owner} in {listed(differing)}. Rename them."
            )
        rest = (j for j, name in enumerate(table.names) if name not in pinned)
        positions = [table.names.index(name) if name in pinned else next(rest) for name in self.names]
        for want, have in zip(self.columns, (table.columns[j] for j in positions), strict=True):
            if self.named and want.name not in pinned and (want.kind, have.kind) == ("category", "number"):
                raise ValueError(
                    f"Column {want.name!r} holds categories, for which an array's numbers could be values or "
                    "codes. Pass data frames; for some of your bags, bags[[i]] and not [bags[i]]."
                )
        return positions

    @cached_property
    def _familiar_range(self) -> tuple[Floats, Floats]:
        varies, largest, margin = self.high > self.low, np.finfo(float).max, _FAR * (self.high - self.low)
        return np.where(varies, self.low - margin, -largest), np.where(varies, self.high + margin, largest)


def fit_encoder(
    table: Table, *, weights: Floats | None = None, scale: bool = True, clock: tuple[int, ...] = ()
) -> Encoder:
    """Learn a table's categories, missing values and scales. Without `scale`, numbers keep their units."""
    n_rows, n_columns = table.values.shape
    if not n_rows or not n_columns:
        empty = "sample" if not n_rows else "feature"
        raise ValueError(
            f"Found array with 0 {empty}(s) (shape={table.values.shape}) while a minimum of 1 is required."
        )
    refuse_infinite(table.values, table.names)
    if weights is not None and not weights.all():
        table, weights = table.take(weights > 0), weights[weights > 0]
    values, dates = table.values, [j for j, column in enumerate(table.columns) if column.kind == "date"]
    cycles = [
        (j, period)
        for j in dates
        for period in _PERIODS
        if _range(values[:, j]) > period / 2 and _range(_phase(values[:, j], period)) > 0.01
    ]
    if clock:
        values = _from_latest(values, dates, clock, table, range(n_columns))[0]
    columns = tuple(_seen_categories(column, values[:, j]) for j, column in enumerate(table.columns))
    measured = np.array([column.kind != "category" for column in columns])
    low, high = (np.where(measured, f.reduce(values).astype(float), np.nan) for f in (np.fmin, np.fmax))
    in_own_units = np.array([not scale and column.kind == "number" for column in columns])[measured]
    return Encoder(
        columns=columns,
        named=table.named,
        low=low,
        high=high,
        has_gaps=np.isnan(values).max(axis=0),
        scaling=fit_scaling(values if measured.all() else values[:, measured], weights, in_own_units),
        cycle_sources=np.array([j for j, _ in cycles], np.int64),
        cycle_periods=np.array([period for _, period in cycles], float),
        clock=clock,
        reading=READING,
    )


def _from_latest(
    values: Floats, dates: list[int], clock: tuple[int, ...], table: Table, positions: Sequence[int]
) -> tuple[Floats, Floats]:
    """The values with their `dates` measured from their bag's latest, and that latest.

    The values are the columns of `table` at `positions`. All dates of a bag share one origin, so that the
    time between two of them is kept.
    """
    known, values = table.latest or {}, values.astype(float)
    latest = np.fmax.reduce([known.get(table.columns[positions[j]].name, values[:, j]) for j in clock])
    values[:, dates] = since(values[:, dates], latest[:, None])
    return values, latest


def _unit_vectors(n: int, most_columns: int) -> Floats:
    """A row of zeros, then n unit vectors: indicators if they fit, or else nearly orthogonal fixed signs."""
    if n <= most_columns:
        return np.eye(n + 1, n, -1, np.float32)
    hashes = scramble(np.arange(1, n + 1, dtype=np.uint64)).astype("<u8").view(np.uint8).reshape(n, 8)
    signs = np.unpackbits(hashes, axis=1, count=most_columns).astype(np.float32) * 2 - 1
    return np.pad(signs / np.float32(most_columns**0.5), ((1, 0), (0, 0)))


def refuse_infinite(values: Floats, names: list[str]) -> None:
    if np.isinf(values).any():
        row, column = np.argwhere(np.isinf(values))[0]
        raise ValueError(
            f"Column {names[column]!r} has an infinite value in row {row}. Correct it, or make it NaN."
        )


def listed(items: list[Any], limit: int = 8) -> str:
    """Items for a message: the first few, and how many more there are."""
    more = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(map(repr, items[:limit])) + more


def _phase(seconds: Floats, period: Any) -> Floats:
    # Counting from Monday 29 December 1969 puts the weekend in one piece.
    return np.mod(seconds + 3 * _DAY, period) / period


def _range(values: Floats) -> float:
    return float(np.fmax.reduce(values) - np.fmin.reduce(values))


def _seen_categories(column: Column, codes: Floats) -> Column:
    if column.kind != "category":
        return column
    counts = np.bincount(codes[~np.isnan(codes)].astype(np.intp))
    by_frequency = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    return replace(column, categories=tuple(column.categories[code] for code in by_frequency))
