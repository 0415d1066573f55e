"""What a model of bags may know of the calendar.

New bags come later than those trained on, so a date's place in the calendar misleads unless it carries a real
trend. A bag's dates are therefore measured from its own latest, and the calendar has to earn its place.
"""

from dataclasses import replace

import numpy as np

from bagwise.data.arrays import Bools, Floats
from bagwise.data.bags import Bags
from bagwise.data.encoder import YEAR, Encoder
from bagwise.data.splits import Folds, forward_folds
from bagwise.kernels.runs import PointSets
from bagwise.learners.trend import earns_place

# A season can be told from a trend once much of it has come round again.
_YEARS_FOR_SEASON = 1.5
# All but the longest few bags fit between a fold's training and test bags.
_SHARE_SEPARATED = 0.95


def clock_columns(bags: Bags) -> tuple[int, ...]:
    """The columns whose latest value is a bag's date: its points' dates or, if none, its covariates'."""
    columns = bags.columns + (() if bags.covariates is None else bags.covariates.columns)
    dates = [j for j, column in enumerate(columns) if column.kind == "date"]
    return tuple([j for j in dates if j < len(bags.columns)] or dates)


def _later_folds(latest: Floats, durations: Floats) -> Folds:
    """Forward folds whose training bags end before their test bags begin.

    Among bags that cover the same period, one that ends early is no earlier in time: it has gone quiet.
    """
    gap = np.quantile(durations, _SHARE_SEPARATED)
    purged = [
        (train[latest[train] < latest[test].min() - gap], test) for train, test in forward_folds(latest)
    ]
    return [(train, test) for train, test in purged if len(train) >= len(test)]


def with_calendar(encoder: Encoder, sample: Bags, y: Floats | None, weights: Floats | None) -> Encoder:
    """The encoder with the trend and the season only where they hold for later bags. `y` is the sample's."""
    aligned = PointSets.like(sample, encoder.align(sample.table(), warn=False))
    latest = aligned.points[sample.offsets[:-1], -1]
    usable = ~np.isnan(latest) if weights is None else ~np.isnan(latest) & (weights > 0)
    span = (float(latest[usable].min()), float(latest[usable].max())) if usable.any() else (0.0, 0.0)
    yearly = encoder.cycle_periods == YEAR
    season, trend = span[1] - span[0] > _YEARS_FOR_SEASON * YEAR, False
    plain = encoder if season else _with_cycles(encoder, ~yearly)
    if y is None or not (usable := usable & np.isfinite(y).all(axis=1)).any():
        return plain

    # Of a birthday and of visits, the visits show how long a bag was watched for.
    earliest = np.fmin.reduceat(aligned.points[:, encoder.clock], sample.offsets[:-1])
    if not (folds := _later_folds(latest[usable], -np.fmax.reduce(earliest[usable], axis=1).clip(max=0))):
        return plain
    task = (y[usable], np.ones(usable.sum()) if weights is None else weights[usable], folds)
    dense = aligned.around(plain.dense(aligned.points))
    means = dense.means()
    X = np.hstack([means, dense.around(dense.points**2).means() - means**2])[usable].round(9)
    times = (latest[usable, None] - span[0]) / (span[1] - span[0])
    trend = earns_place(X, times, *task)
    if yearly.any() and not season:
        angles = 2 * np.pi * _with_cycles(encoder, yearly).phases(aligned.points)
        waves = aligned.around(np.nan_to_num(np.hstack([np.cos(angles), np.sin(angles)]))).means()
        season = earns_place(np.hstack([X, times]) if trend else X, waves[usable], *task)
    return replace(encoder if season else plain, trend=span if trend else ())


def _with_cycles(encoder: Encoder, kept: Bools) -> Encoder:
    return replace(
        encoder, cycle_sources=encoder.cycle_sources[kept], cycle_periods=encoder.cycle_periods[kept]
    )
