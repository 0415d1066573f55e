"""The one way from bags to rows: representations side by side, from one pass over the points."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from sklearn.utils.extmath import randomized_svd

from bagwise.data.arrays import Floats, Ints
from bagwise.data.bags import Bags
from bagwise.data.encoder import Encoder
from bagwise.data.segments import offsets_of
from bagwise.data.source import BagSource
from bagwise.distribution.representations.base import Representation, Zeros
from bagwise.distribution.representations.points import in_parts, summarise_aligned
from bagwise.distribution.representations.statistics import BagStatistics, Summaries
from bagwise.kernels.runs import PointSets
from bagwise.learners.features import Features
from bagwise.predictors.algebra import Join, Linear, Select, chain, constant
from bagwise.predictors.base import Predictor
from bagwise.runtime.devices import HOST, Device

_BLOCK_CELLS, _BLOCK_BAGS = 2**25, 8192
_N_AXES, _BAGS_FOR_AXES = 8, 1000


def _principal_axes(centered: Floats) -> Floats:
    """Those that stand clear of single precision's rounding, scaled to give unit variance."""
    if not centered.any():
        return np.zeros((centered.shape[1], 0))
    _, values, axes = randomized_svd(centered, min(_N_AXES, *centered.shape), n_iter=2, random_state=0)
    spreads = values / np.sqrt(len(centered))
    return axes[spreads > 1e-4].T / spreads[spreads > 1e-4]


@dataclass(frozen=True, eq=False)
class BagEncoder:
    """A bag's row holds its `statistics`, the `representations`, and what is `derived` from those."""

    statistics: BagStatistics
    representations: dict[str, Representation] = field(default_factory=dict)
    derived: Predictor | None = None
    # Rows are rounded, so that a tree cannot split on the order in which a bag's points were added up.
    decimals: int | None = 9

    @property
    def encoder(self) -> Encoder:
        """That of the points."""
        return self.statistics.encoder

    @cached_property
    def _columns(self) -> dict[str, Ints]:
        """Where each representation lies among all of them."""
        starts = offsets_of(
            np.array([each.pooling.n_components for each in self.representations.values()], int)
        )
        return {name: np.arange(starts[k], starts[k + 1]) for k, name in enumerate(self.representations)}

    @cached_property
    def maxima(self) -> Ints:
        """The columns of the `means` that make soft maxima."""
        peaked = (self._columns[name] for name, each in self.representations.items() if each.is_maximum)
        return self.statistics.n_means + np.concatenate([np.arange(0), *peaked])

    def muted(self, names: Collection[str]) -> BagEncoder:
        """With zeros in the columns of these representations, which then cost nothing."""

        def mute(each: Representation) -> Representation:
            width = each.pooling.n_components
            return replace(each, pooling=Zeros(width), link=constant(np.zeros(width)))

        kept = {name: mute(each) if name in names else each for name, each in self.representations.items()}
        return replace(self, representations=kept)

    def means(self, aligned: PointSets, dense: Floats) -> Floats:
        """The part of a summary that merges."""
        pooled = [each.pooling.embed(aligned.around(dense), 1) for each in self.representations.values()]
        return np.hstack([self.statistics.means(aligned, dense), *pooled])

    def summarise(
        self,
        source: BagSource,
        sample: Bags,
        owner: str,
        warn: bool,
        n_jobs: int | None,
        device: Device = HOST,
    ) -> Summaries:
        """Means of all points, and order statistics of the `sample`."""
        encoder = self.encoder
        means = summarise_aligned(
            source,
            encoder,
            lambda sets: self.means(sets, encoder.dense(sets.points)),
            owner,
            warn,
            n_jobs,
            device,
        )
        return Summaries(means, self.statistics.orders(sample, owner, n_jobs, device), source.effective_sizes)

    def in_blocks(
        self, source: BagSource, owner: str, n_jobs: int | None, device: Device = HOST
    ) -> Iterator[Summaries]:
        """New bags, in parts whose samples and summaries fit in memory."""
        per_bag = 3 * sum(map(len, self._columns.values())) + 30 * self.statistics.n_means
        costs = np.minimum(source.sizes, self.statistics.n_points) * source.width + per_bag
        for part in in_parts(source, costs, _BLOCK_CELLS):
            yield self.summarise(part, self.statistics.sample(part), owner, True, n_jobs, device)

    def _pooled(self, summaries: Summaries) -> Floats:
        means = summaries.means[:, self.statistics.n_means :]
        parts = (
            each.link.predict(means[:, self._columns[name]]) for name, each in self.representations.items()
        )
        return np.hstack([means[:, :0], *parts])

    def rows(self, summaries: Summaries) -> Floats:
        pooled = self._pooled(summaries)
        derived = pooled[:, :0] if self.derived is None else self.derived.predict(pooled)
        rows = np.hstack([self.statistics.rows(summaries), pooled, derived])
        return rows if self.decimals is None else rows.round(self.decimals, out=rows)

    def transform(self, source: BagSource, owner: str = "the model", n_jobs: int | None = None) -> Floats:
        """A row without missing values for each bag."""
        return np.vstack([self.rows(summaries) for summaries in self.in_blocks(source, owner, n_jobs)])

    def fit(
        self, source: BagSource, sample: Bags, owner: str, n_jobs: int | None, device: Device = HOST
    ) -> tuple[BagEncoder, Floats]:
        """The encoder with these bags' scales and principal axes; their rows, in float32 if very many."""
        return self.fit_on(self.summarise(source, sample, owner, False, n_jobs, device))

    def fit_on(self, summaries: Summaries) -> tuple[BagEncoder, Floats]:
        n = len(summaries.sizes)
        some, components = self._pooled(summaries.take(slice(None, None, -(-n // _BAGS_FOR_AXES)))), []
        for name, each in self.representations.items():
            if each.wide and each.by_fold is None:
                center = (values := some[:, self._columns[name]]).mean(axis=0)
                axes = _principal_axes(values - center)
                components.append(chain(Select(self._columns[name]), Linear(axes, -center @ axes)))
        derived = Join(tuple(components)) if components else None
        fitted = replace(self, statistics=self.statistics.standardised(summaries), derived=derived)
        width = fitted.rows(summaries.take(slice(1))).shape[1]
        rows = np.empty((n, width), float if n * width < 2**25 else np.float32)
        for start in range(0, n, _BLOCK_BAGS):
            rows[start : start + _BLOCK_BAGS] = fitted.rows(summaries.take(slice(start, start + _BLOCK_BAGS)))
        return fitted, rows

    def features(self, rows: Floats) -> Features:
        """With views of the statistics, of the means, of means and spreads, and of each representation."""
        first, in_table = len(self.statistics.kept), np.ones(rows.shape[1], bool)
        views, by_fold = dict[str, Ints](statistics=np.arange(first)), {}
        for name, each in self.representations.items():
            columns = first + self._columns[name]
            views[name] = columns if each.chosen is None else columns[each.chosen]
            in_table[columns] = not each.wide and each.by_fold is None
            if each.by_fold is not None:
                by_fold[name] = [columns[kept] for kept in each.by_fold]
        views["means"] = self.statistics.of_kind("mean", "log size")
        views["moments"] = self.statistics.of_kind("mean", "spread", "log size")
        return replace(Features.of(rows, np.flatnonzero(in_table), **views), by_fold=by_fold)
