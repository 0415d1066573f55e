"""A bag as one row of statistics of its columns."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bagwise.data.arrays import Floats, Ints
from bagwise.data.bags import Bags
from bagwise.data.encoder import MAX_INDICATORS, Encoder
from bagwise.data.source import BagSource
from bagwise.distribution.representations.order_statistics import NAMES, order_statistics
from bagwise.distribution.representations.points import (
    FairSample,
    fair_sample,
    fit_bag_encoder,
    sample_by_age,
    size_cap,
)
from bagwise.kernels.runs import PointSets
from bagwise.predictors.base import is_array, require
from bagwise.runtime.devices import HOST, Device

# Ranks do not merge, so they come from a sample of each bag: of this many values in all, if it can be.
_SAMPLE_CELLS, _FEWEST_POINTS, _MOST_POINTS = 2**24, 16, 8192
_MOST_TWO_VALUED, _MOST_RARE = 10, 1000
_STEADY = ("mean", "spread", "first decile", "median", "last decile")
# Differences below this, in standard deviations of a column, may be rounding.
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Summaries:
    """All that is kept of each bag: means over its points, order statistics, and its effective size."""

    means: Floats
    orders: Floats
    sizes: Floats

    def take(self, rows: Ints | slice) -> Summaries:
        return Summaries(self.means[rows], self.orders[rows], self.sizes[rows])


@dataclass(frozen=True, eq=False)
class BagStatistics:
    """Each encoded column's mean; spread and order statistics of those `varied`; the log of the bag's size.

    A column whose tail the encoder tames also gives its `untamed` mean and spread. One with more categories
    than the encoder has indicators gives the shares of `n_rare` more. The statistics `kept`, being those
    that differ among the training bags, are standardised and held between `low` and `high`.
    """

    encoder: Encoder
    varied: Ints
    untamed: Ints
    n_rare: Ints
    sampled: bool
    n_points: int
    seed: int
    kept: Ints
    center: Floats
    scale: Floats
    low: Floats
    high: Floats

    def __post_init__(self) -> None:
        for name in ("varied", "untamed", "n_rare", "kept"):
            require(is_array(getattr(self, name), np.integer, None), self, name)
        for name in ("center", "scale", "low", "high"):
            require(is_array(getattr(self, name), np.floating, len(self.kept)), self, name)

    @cached_property
    def _layout(self) -> list[tuple[str, int]]:
        """Each statistic's kind and input column; -1 for none."""
        sources = self.encoder.dense_sources
        parts = [("mean", sources), ("untamed mean", self.untamed), ("untamed spread", self.untamed)]
        parts += [(kind, sources[self.varied]) for kind in ("spread", *NAMES)]
        parts.append(("share", np.repeat(np.arange(len(self.n_rare)), self.n_rare)))
        return [*((kind, int(j)) for kind, columns in parts for j in columns), ("log size", -1)]

    @property
    def names(self) -> list[str]:
        chosen = (self._layout[k] for k in self.kept)
        return [kind if j < 0 else f"{kind} of {self.encoder.names[j]}" for kind, j in chosen]

    @property
    def sources(self) -> list[int]:
        """The input column behind each statistic; -1 for none."""
        return [self._layout[k][1] for k in self.kept]

    def of_kind(self, *kinds: str) -> Ints:
        """The positions of these kinds of statistic in a row."""
        return np.flatnonzero([self._layout[k][0] in kinds for k in self.kept])

    @property
    def n_means(self) -> int:
        return (
            len(self.encoder.dense_sources)
            + 2 * len(self.untamed)
            + len(self.varied)
            + int(self.n_rare.sum())
        )

    def means(self, aligned: PointSets, dense: Floats) -> Floats:
        """The part of a summary that merges."""
        low, high = self.encoder.low[self.untamed], self.encoder.high[self.untamed]
        untamed = np.nan_to_num((aligned.points[:, self.untamed] - low) / (high - low))
        parts = (dense, untamed, untamed**2, np.square(dense[:, self.varied], dtype=float))
        rare = (
            aligned.shares(aligned.points[:, j] - MAX_INDICATORS, self.n_rare[j])
            for j in self.n_rare.nonzero()[0]
        )
        return np.hstack([*(aligned.around(part).means() for part in parts), *rare])

    def sample(self, source: BagSource) -> Bags:
        if self.encoder.clock:
            return sample_by_age(source, self.n_points, self.seed, self.encoder.names)
        return source.sample(self.n_points, self.seed, self.encoder.names)

    def orders(self, sample: Bags, owner: str, n_jobs: int | None, device: Device = HOST) -> Floats:
        """The part of a summary that does not merge."""
        encoder = self.encoder

        def of_part(part: slice) -> Floats:
            bags = sample[part] if step < len(sample) else sample
            dense = encoder.dense(device.put(encoder.align(bags.table(), warn=False, owner=owner)))
            return order_statistics(PointSets.like(bags, dense[:, self.varied]), n_jobs)

        step = max(
            1, 2**21 * device.room * len(sample) // (len(sample.points) * len(encoder.dense_sources) + 1)
        )
        return np.vstack([of_part(slice(start, start + step)) for start in range(0, len(sample), step)])

    def _unscaled(self, summaries: Summaries) -> Floats:
        n_dense, sizes = len(self.encoder.dense_sources), summaries.sizes[:, None]
        first = n_dense + len(self.untamed)
        last = first + len(self.untamed) + len(self.varied)
        means, squares, rare, _ = np.split(summaries.means, [first, last, self.n_means], axis=1)
        variances = squares - means[:, np.r_[n_dense:first, self.varied]] ** 2
        variances[variances < 1e-12 * squares] = 0
        if self.sampled:
            variances *= sizes / np.maximum(sizes - 1, 0.5)
        return np.hstack(
            [means, np.sqrt(variances), summaries.orders.reshape(len(means), -1), rare, np.log(sizes)]
        )

    @cached_property
    def profile_kinds(self) -> Ints:
        return np.array([_STEADY.index(kind) for kind, _ in self._layout if kind in _STEADY])

    def profiles(self, summaries: Summaries) -> Floats:
        """The steadier statistics, in the units of the dense columns, and however far out they are."""
        return self._unscaled(summaries)[:, [kind in _STEADY for kind, _ in self._layout]]

    def rows(self, summaries: Summaries) -> Floats:
        values = self._unscaled(summaries)[:, self.kept]
        values -= self.center
        values /= self.scale
        return values.clip(self.low, self.high, out=values)

    def within_sizes(self, rows: Floats) -> BagStatistics:
        """With a new bag's size held within that of these rows: a chance slope must not run on."""
        size, low, high = self.of_kind("log size"), self.low.copy(), self.high.copy()
        low[size], high[size] = rows[:, size].min(axis=0), rows[:, size].max(axis=0)
        return replace(self, low=low, high=high)

    def standardised(self, summaries: Summaries) -> BagStatistics:
        """These statistics, scaled for such bags. A new value may lie two deviations beyond their range."""
        values = self._unscaled(summaries)
        low, high, center, scale = values.min(0), values.max(0), values.mean(0), values.std(0)
        differs = high - low > _ROUNDING
        kept = np.flatnonzero(differs) if differs.any() else np.array([len(differs) - 1])
        scale = np.where(differs, scale, 1)
        low, high = (low - center) / scale - 2, (high - center) / scale + 2
        return replace(
            self, kept=kept, center=center[kept], scale=scale[kept], low=low[kept], high=high[kept]
        )


def plan_statistics(
    source: BagSource, seed: int, *, y: Floats | None = None, weights: Floats | None = None
) -> tuple[BagStatistics, Bags]:
    """Statistics that are yet to be standardised, and the sample that their order statistics come from.

    The bags' labels and weights decide whether the calendar is used. Without labels, no trend is.
    """
    sizes = source.sizes
    budget = np.clip(size_cap(sizes, _SAMPLE_CELLS // max(1, source.width)), _FEWEST_POINTS, _MOST_POINTS)
    # Extremes grow with a bag's size, so a new bag is cut down to the largest that was trained on.
    n_points = int(min(budget, sizes.max())) if source.sampled else int(budget)
    sample = sample_by_age(source, n_points, seed)
    some = fair_sample(sample, seed)
    encoder = fit_bag_encoder(
        FairSample(some, some.positions, source), True, y=y, weights=weights, code_width=0
    )
    dense = encoder.dense(encoder.align(some.table(), warn=False))
    low, high = (f.reduceat(dense, some.offsets[:-1]) for f in (np.minimum, np.maximum))
    varies = (high - low).max(axis=0) > 0
    # The mean says all about a column of two values. More statistics of a few help; of many, they crowd.
    two_valued = varies & ~((dense > low.min(axis=0)) & (dense < high.max(axis=0))).any(axis=0)
    varied = np.flatnonzero(varies & ~two_valued if two_valued.sum() > _MOST_TWO_VALUED else varies)
    untamed = encoder.dense_sources[np.flatnonzero(encoder.scaling.width)]
    n_rare = np.array([len(column.categories) - MAX_INDICATORS for column in encoder.columns]).clip(min=0)
    room = min(_MOST_RARE, _SAMPLE_CELLS // len(sizes))
    n_rare = n_rare * min(room, n_rare.sum()) // max(1, n_rare.sum())
    unset = (np.zeros(0, int), *np.zeros((4, 0)))
    return BagStatistics(
        encoder, varied, untamed, n_rare, bool(source.sampled), n_points, seed, *unset
    ), sample
