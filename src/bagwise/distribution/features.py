"""A bag as one row of statistics of its columns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bagwise.data.arrays import Floats, Ints
from bagwise.data.bags import Bags
from bagwise.data.encoder import MAX_INDICATORS, Encoder
from bagwise.data.source import BagSource
from bagwise.distribution.encoding import (
    FairSample,
    fair_sample,
    fit_bag_encoder,
    in_parts,
    sample_by_age,
    size_cap,
    summarise_aligned,
)
from bagwise.distribution.order_statistics import NAMES, order_statistics
from bagwise.kernels.runs import PointSets
from bagwise.learners.predictors import is_array, require

# Ranks do not merge, so they come from a sample of each bag: of this many values in all, if it can be.
_SAMPLE_CELLS, _FEWEST_POINTS, _MOST_POINTS = 2**24, 16, 8192
_BLOCK_CELLS, _MOST_TWO_VALUED, _MOST_RARE = 2**25, 10, 1000
# Differences below this, in standard deviations of a column, may be rounding.
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Summaries:
    """All that is kept of each bag: means over its points, order statistics, and its effective size."""

    means: Floats
    orders: Floats
    sizes: Floats

    def take(self, rows: Ints | slice) -> "Summaries":
        return Summaries(self.means[rows], self.orders[rows], self.sizes[rows])


@dataclass(frozen=True, eq=False)
class BagFeatures:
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

    def summarise(
        self,
        source: BagSource,
        sample: Bags,
        means: Callable[[PointSets, Floats], Floats],
        owner: str,
        warn: bool,
        n_jobs: int | None,
    ) -> Summaries:
        """`means` of all points, which start with this object's own; order statistics of the `sample`."""
        encoder = self.encoder

        def orders(part: slice) -> Floats:
            bags = sample[part] if step < len(sample) else sample
            dense = encoder.dense(encoder.align(bags.table(), warn=False, owner=owner))
            return order_statistics(PointSets.like(bags, dense[:, self.varied]), n_jobs)

        merged = summarise_aligned(
            source, encoder, lambda sets: means(sets, encoder.dense(sets.points)), owner, warn, n_jobs
        )
        step = max(1, 2**21 * len(sample) // (len(sample.points) * len(encoder.dense_sources) + 1))
        ranks = np.vstack([orders(slice(start, start + step)) for start in range(0, len(sample), step)])
        return Summaries(merged, ranks, source.effective_sizes)

    def blocks(self, source: BagSource, n_means: int) -> list[BagSource]:
        """The source in parts whose samples and summaries fit in memory."""
        per_point, per_bag = source.width, 2 * n_means + 3 * len(self._layout)
        return in_parts(source, np.minimum(source.sizes, self.n_points) * per_point + per_bag, _BLOCK_CELLS)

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

    def rows(self, summaries: Summaries) -> Floats:
        values = self._unscaled(summaries)[:, self.kept]
        values -= self.center
        values /= self.scale
        return values.clip(self.low, self.high, out=values)

    def standardised(self, summaries: Summaries) -> "BagFeatures":
        """These features, scaled for such bags. A new value may lie two deviations beyond their range."""
        values = self._unscaled(summaries)
        low, high, center, scale = values.min(0), values.max(0), values.mean(0), values.std(0)
        differs = high - low > _ROUNDING
        kept = np.flatnonzero(differs) if differs.any() else np.array([len(differs) - 1])
        scale = np.where(differs, scale, 1)
        low, high = (low - center) / scale - 2, (high - center) / scale + 2
        return replace(
            self, kept=kept, center=center[kept], scale=scale[kept], low=low[kept], high=high[kept]
        )

    def transform(self, source: BagSource, owner: str = "the model", n_jobs: int | None = None) -> Floats:
        """A row without gaps for each bag."""
        return np.vstack(
            [
                self.rows(self.summarise(part, self.sample(part), self.means, owner, True, n_jobs))
                for part in self.blocks(source, self.n_means)
            ]
        )


def plan_bag_features(
    source: BagSource, seed: int, *, y: Floats | None = None, weights: Floats | None = None
) -> tuple[BagFeatures, Bags]:
    """Features that are yet to be standardised, and the sample that their order statistics come from.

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
    return BagFeatures(encoder, varied, untamed, n_rare, bool(source.sampled), n_points, seed, *unset), sample


def fit_bag_features(
    source: BagSource,
    *,
    y: Floats | None = None,
    weights: Floats | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    owner: str = "the model",
) -> tuple[BagFeatures, Floats]:
    """Features for bags like these, and these bags' rows."""
    features, sample = plan_bag_features(source, seed, y=y, weights=weights)
    summaries = features.summarise(source, sample, features.means, owner, False, n_jobs)
    features = features.standardised(summaries)
    return features, features.rows(summaries)
