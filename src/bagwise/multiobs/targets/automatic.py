"""The default targets: replicates where they exist, and borrowed labels as far as those prove unbiased."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from bagwise.data.arrays import Array, Floats, Ints
from bagwise.multiobs.design.points import MANY_POINTS
from bagwise.multiobs.properties.statistics import POSITIVE, Statistic, Variance
from bagwise.multiobs.sampling.contrasts import TYPICAL_PARAMETERS
from bagwise.multiobs.sampling.neighbors import NeighborTree
from bagwise.multiobs.targets.centers import Centers
from bagwise.multiobs.targets.diagnostics import Diagnostics, some_distances
from bagwise.multiobs.targets.lack_of_fit import relative_bias
from bagwise.multiobs.targets.locality import Locality, patches
from bagwise.multiobs.targets.sources import (
    Targets,
    affordable_neighbors,
    around_anchors,
    in_each_turn,
    own_targets,
    own_tuples,
)

# Shares of a variance: a bias that a measurement must be able to show, and one that swamps a shape.
_LARGE_BIAS, _LARGE_MISMATCH = 0.3, 1.0
# Means within this share of the noise, and spreads within this share of each other, are alike.
_JITTER = 0.1


class AutomaticTargets:
    """Targets for each statistic of a property, from one study of the data."""

    def __init__(self, centers: Centers, center: bool | None) -> None:
        self.points, self.centers, self._center = centers.points, centers, center
        self._replicate_share, self._measured_bias, self._n_neighbors, self._centered = 1.0, 0.0, 0, False
        self._diluted = False

    @cached_property
    def locality(self) -> Locality:
        return Locality(self.centers, self._center)

    @cached_property
    def _noise(self) -> Floats:
        return self.locality.noise()

    @cached_property
    def _commonest_share(self) -> float:
        sets = self.points.sets
        return float(
            np.bincount(np.unique(sets.labels[:, 0], return_inverse=True)[1], sets.counts).max()
            / sets.sizes.sum()
        )

    @cached_property
    def _mismatch(self) -> float:
        """By what share a variance from borrowed labels would exceed the replicates'."""
        own = own_targets(self.points, Variance())
        return relative_bias(own, self._from_noise(Variance()), self._commonest_share) if len(own.at) else 0.0

    def targets(self, statistic: Statistic) -> Targets:
        own, sizes = own_targets(self.points, statistic), self.points.sets.sizes
        second_moment = statistic.of_noise(np.zeros((0, statistic.n_targets))) is not None
        # A replicated point's mean is one more draw, but only a second moment can use it.
        if len(own.at) == len(sizes) and (not second_moment or sizes.mean() > 12):
            return own
        if second_moment:
            return self._join(own, self._from_noise(statistic), statistic.bounds == POSITIVE, sizes)
        if not statistic.takes_classes and statistic.n_targets == 1 and self._mismatch > _LARGE_MISMATCH:
            if len(own.at):
                return own
            raise ValueError(
                f"This property needs {statistic.n_observations} labels at one x, and no row has so many. "
                "Other rows cannot lend theirs: the replicates show that their means differ by more than a "
                "model or neighbours can follow. Collect more replicates, or ask for the std."
            )
        borrowed = self._from_neighbors(statistic)
        return self._join(own, borrowed, False, np.where(sizes < statistic.n_observations, 1, np.inf))

    def _from_noise(self, statistic: Statistic) -> Targets:
        locality, values = self.locality, statistic.of_noise(self._noise)
        assert values is not None
        self._centered = locality.choice.center is not None
        self._n_neighbors = locality.choice.stencil.n_neighbors if locality.choice.stencil else 0
        weights = (
            self.points.weights / (1 + locality.choice.trial.borrowed) / (1 + locality.excess.mean(axis=1))
        )
        return Targets(np.arange(len(values)), values, weights, locality.blocks()).take(
            np.flatnonzero(locality.usable)
        )

    def _join(self, own: Targets, borrowed: Targets, rescale: bool, exposure: Floats) -> Targets:
        """One target a point. Borrowed ones lose weight by their bias, which grows with `exposure`."""
        if not len(own.at):
            self._replicate_share = 0.0
            return borrowed
        relative = relative_bias(own, borrowed, self._commonest_share)
        typical = np.nan_to_num(exposure[own.at], posinf=1).mean()
        spare = np.isfinite(exposure[borrowed.at])
        biases = relative / typical * np.where(spare, exposure[borrowed.at], 0)
        trust = spare / (1 + biases**2 * spare.sum() / (2 * TYPICAL_PARAMETERS))
        # A target that is mostly mismatch tells of the mean and not of the noise, however it is rescaled.
        trust *= (2 * _LARGE_MISMATCH - np.abs(biases)).clip(0, 1)
        values = borrowed.values / (1 + biases.clip(min=0) if rescale else 1)
        at, weights = (
            np.append(own.at, borrowed.at),
            np.append(own.weights, borrowed.weights * trust),
        )
        totals: Array = np.bincount(at, weights, len(self.points))
        sums = np.bincount(at, weights * np.append(own.values, values), len(self.points))
        self._replicate_share = float(own.weights.sum() / weights.sum())
        self._measured_bias = float(
            np.abs(biases / (1 + np.abs(biases))) @ (borrowed.weights * trust) / weights.sum()
        )
        kept, blocks = np.flatnonzero(totals > 1e-3 * self.points.weights), None
        if borrowed.blocks is not None and self._replicate_share < 0.7:
            blocks = np.full(len(totals), borrowed.blocks.max() + 1)
            blocks[borrowed.at] = borrowed.blocks
        return Targets(
            kept, sums[kept] / totals[kept], totals[kept], None if blocks is None else blocks[kept]
        )

    def _space(self, shifts: bool) -> tuple[Floats, Floats | None, bool]:
        """Where to look for rows with a like distribution, what to subtract from each point's labels, and
        whether neighbours there must be few."""
        locality, choice = self.locality, self.locality.choice
        if choice.stencil is not None and (not shifts or locality.plain_neighbors_suffice()):
            offsets = choice.center.values if shifts and choice.center else None
            if shifts or choice.center is None or self._center is False:
                return (
                    choice.layout.tree.points,
                    offsets,
                    choice.stencil.degree > 0 or choice.stencil.n_neighbors < 8,
                )
        if self.centers.classes:
            return self.centers.full().values[:, :8], None, False
        local = locality.local_means()
        spreads = np.column_stack([np.log(locality.pilot_variance(noise)) / 2 for noise in self._noise.T])
        units = np.maximum(5 * local.std(axis=0) * shifts, self._noise.std(axis=0))
        # Among rows that are alike, partners come at random: those next to each other share their contrasts.
        chance = _JITTER * self.points.rng().random((len(local), 1))
        X = np.hstack([(local - local[0]) / np.where(units > 0, units, 1), spreads, chance])
        self._diluted = shifts
        return (
            X,
            self.centers.means - self._noise / np.sqrt(locality.sizes)[:, None] if shifts else None,
            False,
        )

    def _neighborhoods(
        self, statistic: Statistic, least: int, wanted: int
    ) -> tuple[Floats, Ints, Ints, Ints]:
        """Labels, their points, the labels in spatial order, and for each the nearest of other points.

        Points that are short of labels bring all that they have, and the others one.
        """
        sets, m, rng = self.points.sets, statistic.n_observations, self.points.rng()
        X, offsets, few = self._space(statistic.ignores_shift and not statistic.takes_classes)
        short = sets.sizes < m
        entries = np.repeat(np.flatnonzero(short[sets.owners]), sets.counts[short[sets.owners]].astype(int))
        entries = np.append(entries, sets.draw(np.flatnonzero(~short), 1, rng))
        owners = sets.owners[entries]
        groups = owners if self.points.groups is None else self.points.groups[owners]
        if (most := len(owners) - np.bincount(groups).max()) < m - 1:
            raise ValueError(
                f"Each row needs {m - 1} other(s) outside its group, and some have {most}. Add rows."
            )
        k = max(1, affordable_neighbors(statistic, int(np.min([wanted, most, least if few else wanted]))))
        tree = NeighborTree(X[owners], rng)
        around = tree.neighbors(tree.order, k, groups, quick=True, n_jobs=self.points.n_jobs)[1]
        self._n_neighbors, self._centered = k, offsets is not None
        return sets.labels[entries] - (0 if offsets is None else offsets[owners]), owners, tree.order, around

    def _from_neighbors(self, statistic: Statistic) -> Targets:
        n, m = len(self.points), statistic.n_observations
        labels, owners, anchors, around = self._neighborhoods(
            statistic, m + 1, m + (6 if n > MANY_POINTS else 14)
        )
        values = around_anchors(statistic, labels, anchors, around, sharpen=True)
        counts, blocks = np.bincount(owners, minlength=n), np.empty(n, np.int64)
        blocks[owners[anchors]] = patches(np.arange(len(anchors)))
        means: Floats = np.bincount(owners[anchors], values, n) / counts
        weights = 0.7 * counts * self.points.weights
        if self._diluted:
            noise, kept = self._noise[:, 0], self.locality.kept_of_cumulant(m)
            variances = self.locality.pilot_variance(noise) * np.mean(noise[self.locality.usable] ** 2)
            means, precisions = statistic.undiluted(means, variances, kept)
            weights = weights * precisions
        targets = Targets(np.arange(n), means, weights, blocks if around.shape[1] < 8 else None)
        return targets.take(np.flatnonzero(self.locality.usable))

    def tuples(self, statistic: Statistic) -> Targets:
        sizes, m = self.points.sets.sizes, statistic.n_observations
        if sizes[sizes >= m].sum() > 0.3 * sizes.sum():
            return own_tuples(self.points, m)
        labels, owners, anchors, around = self._neighborhoods(
            statistic, m - 1, m - 1 if len(sizes) > MANY_POINTS else m + 2
        )
        # Each anchor joins every run of m - 1 among its neighbours.
        runs = [
            np.column_stack([anchors, around[:, j : j + m - 1]])
            for j in range(max(1, around.shape[1] + 2 - max(m, 2)))
        ]
        self._replicate_share, at = 0.0, np.tile(owners[anchors], len(runs))
        blocks = np.tile(patches(np.arange(len(anchors))), len(runs))
        return in_each_turn(Targets(at, labels[np.concatenate(runs)], self.points.weights[at], blocks))

    def diagnostics(self) -> tuple[Diagnostics, dict[int, float]]:
        """The findings, and the proportions of the input columns in the distance."""
        share = self._replicate_share
        found = Diagnostics("replicates", replicate_share=share, bias=self._measured_bias)
        if share > 0.99:
            return found, {}
        choice, layout = self.locality.choice, self.locality.choice.layout
        distances, radius = (
            layout.distances[:, 0],
            0.1 * float(np.sqrt(2 * layout.tree.points.var(axis=0).sum())),
        )
        found = replace(
            found,
            sampler="replicates" if share >= 0.499 else "neighbors" if self._n_neighbors else "residuals",
            centered=self._centered,
            well_matched=share
            + (1 - share) * self.locality.matched_share * float(np.mean(distances <= radius)),
            radius=radius,
            distances=some_distances(distances),
            n_neighbors=self._n_neighbors,
            degree=choice.stencil.degree
            if choice.stencil and choice.stencil.n_neighbors == self._n_neighbors
            else 0,
        )
        if share < 0.1:
            seen, least_seen = self.locality.remaining_bias()
            found = replace(found, bias=max(self._measured_bias, (1 - share) * seen))
            # Finding nothing is no measurement where even a large bias would have gone unseen.
            blind = least_seen > max(seen, _LARGE_BIAS) or (not seen and found.well_matched < 0.1)
            if blind and not self._measured_bias:
                found = replace(found, bias=np.nan)
        used = np.argsort(layout.scales)[np.count_nonzero(layout.scales == 0) :]
        return found, {int(self.locality.sources[j]): float(layout.scales[j]) for j in used}
