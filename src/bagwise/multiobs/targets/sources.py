"""Regression targets from replicates, and from the meta-samples of a named sampler."""

from dataclasses import dataclass, replace
from math import perm

import numpy as np

from bagwise.data.arrays import Floats, Ints
from bagwise.learners.features import Features
from bagwise.learners.task import Task
from bagwise.multiobs.design.points import MANY_POINTS, DesignPoints, knowledge
from bagwise.multiobs.properties.label_sets import MAX_TUPLES, LabelSets
from bagwise.multiobs.properties.statistics import Statistic
from bagwise.multiobs.sampling.contrasts import at_zero_distance, clear_excess
from bagwise.multiobs.sampling.samplers import Sampler
from bagwise.multiobs.targets.centers import Centers
from bagwise.multiobs.targets.diagnostics import Diagnostics, some_distances
from bagwise.multiobs.targets.locality import lay_out, patches

_SETS_PER_BLOCK = 32_768
_DRAWS_PER_POINT = 8
# A regression needs about this many targets to tell their noise from an effect.
_ENOUGH_TARGETS = 100


@dataclass(frozen=True, eq=False)
class Targets:
    """Each meta-sample's value, weight and the design point it is `at`; `blocks` of them share labels.

    For a loss, the values are the labels themselves, in shape (n, m, n_targets).
    """

    at: Ints
    values: Floats
    weights: Floats
    blocks: Ints | None = None

    def take(self, kept: Ints) -> Targets:
        blocks = None if self.blocks is None else self.blocks[kept]
        return Targets(self.at[kept], self.values[kept], self.weights[kept], blocks)

    def task(self, points: DesignPoints, features: Features) -> Task:
        """To predict these values, from `features` with a row for each of the points."""
        if not len(self.at):
            raise ValueError("There are no meta-samples. Add rows.")
        validation = points.validation.take(self.at)
        folds = validation.folds(3 if len(self.at) > MANY_POINTS else 5, self.blocks)
        y = self.values[:, None]
        return Task(
            features.take(self.at),
            y,
            self.weights,
            validation,
            folds,
            blocks=self.blocks,
            n_jobs=points.n_jobs,
        )


def own_targets(points: DesignPoints, statistic: Statistic) -> Targets:
    """The U-statistic of each point that has enough labels."""
    sizes, m = points.sets.sizes, statistic.n_observations
    full = sizes >= m
    values = statistic.average(points.sets.select(full)) if full.any() else np.empty(0)
    return Targets(np.flatnonzero(full), values, points.weights[full] * knowledge(sizes[full] - m + 1))


def with_pure_error(targets: Targets, points: DesignPoints, statistic: Statistic) -> Targets:
    """Each of a few points' targets as several with that mean, which scatter as parts of its labels do.

    Otherwise a regression judges the targets' noise by how the points differ, and so finds no difference.
    """
    wanted = np.zeros(len(points), bool)
    wanted[targets.at] = True
    sets, m = points.sets.select(wanted), statistic.n_observations
    n_parts = np.clip(sets.sizes // m, 1, max(1, _ENOUGH_TARGETS // sets.n_sets)).astype(int)
    parts, owners = sets.deal(n_parts, points.rng()), np.repeat(np.arange(sets.n_sets), n_parts)
    full = (parts.sizes >= m) & (n_parts > 1)[owners]
    if not full.any():
        return targets
    values = np.zeros(len(owners))
    values[full] = statistic.average(parts.select(full))
    means = (np.bincount(owners, values) / np.bincount(owners, full).clip(min=1))[owners]
    values[~full], spread = means[~full], targets.take(np.argsort(targets.at)[owners])
    if statistic.bounds[0] == 0:
        scattered = spread.values * np.divide(values, means, out=np.ones(len(means)), where=means > 0)
    else:
        scattered = spread.values + values - means
    return replace(spread, values=scattered, weights=spread.weights / n_parts[owners])


def own_tuples(points: DesignPoints, m: int) -> Targets:
    """Some m-tuples of the labels of each point that has enough."""
    sizes = points.sets.sizes
    n_draws = np.where(sizes >= m, np.minimum(2 * sizes, _DRAWS_PER_POINT * np.sqrt(sizes)), 0).astype(int)
    drawn = np.repeat(np.arange(len(points)), n_draws)
    weights = points.weights[drawn] * knowledge(sizes[drawn] - m + 1) / n_draws[drawn]
    return in_each_turn(
        Targets(drawn, points.sets.labels[points.sets.draw(drawn, m, points.rng())], weights, drawn)
    )


def in_each_turn(tuples: Targets) -> Targets:
    """Each tuple in each of its rotations, so that every label plays every part."""
    n, m = tuples.values.shape[:2]
    values = np.concatenate([np.roll(tuples.values, shift, axis=1) for shift in range(m)])
    return replace(tuples.take(np.tile(np.arange(n), m)), values=values)


def affordable_neighbors(statistic: Statistic, wanted: int) -> int:
    """The most neighbours, up to `wanted`, for which the statistic of a row with them is exact."""
    m, closed_form = statistic.n_observations, type(statistic).average is not Statistic.average
    return max([m - 1, *(k for k in range(m, wanted + 1) if closed_form or perm(k + 1, m) <= MAX_TUPLES)])


def around_anchors(
    statistic: Statistic, labels: Floats, anchors: Ints, around: Ints, *, sharpen: bool
) -> Floats:
    """Each anchor's mean of the statistic over the sets that join it with m - 1 of the rows around it.

    With `sharpen` it is the anchor's jackknife pseudo-value instead, whose expectation is the anchor's own
    property up to the square, not the size, of its neighbours' difference from it.
    """
    m, values = statistic.n_observations, []
    for start in range(0, len(anchors), _SETS_PER_BLOCK):
        others = around[start : start + _SETS_PER_BLOCK]
        k, rows = (
            (others >= 0).sum(axis=1),
            np.column_stack([anchors[start : start + _SETS_PER_BLOCK], others]),
        )
        whole = statistic.average(LabelSets.from_tuples(labels, rows))
        if (spare := k >= m).any():
            gain = whole[spare] - statistic.average(LabelSets.from_tuples(labels, others[spare]))
            whole[spare] += gain * (k[spare] if sharpen else (k[spare] + 1 - m) / m)
        values.append(whole)
    return np.concatenate(values)


class ReplicateTargets:
    """Targets from true replicates alone."""

    def __init__(self, points: DesignPoints, m: int) -> None:
        self.points = points
        if np.count_nonzero(points.sets.sizes >= m) < 2:
            raise ValueError(
                f"sampler='replicates' needs design points with {m} or more labels (equal X, `replicates`, "
                "Repeats or Counts), and fewer than two have that many. Use sampler='auto'."
            )

    def targets(self, statistic: Statistic) -> Targets:
        return own_targets(self.points, statistic)

    def tuples(self, statistic: Statistic) -> Targets:
        return own_tuples(self.points, statistic.n_observations)

    def diagnostics(self) -> tuple[Diagnostics, dict[int, float]]:
        return Diagnostics("replicates", replicate_share=1.0), {}


class SamplerTargets:
    """Targets from a named sampler, which sees every label as a row, and every column standardised."""

    def __init__(self, centers: Centers, center: bool | None, sampler: Sampler, m: int) -> None:
        points = centers.points
        sets = points.sets
        if sets.counts.max() > 1:
            raise ValueError(
                f"Counts are replicates already: use sampler='auto' in place of {sampler.name!r}."
            )
        if len(sets.owners) < m + 1:
            raise ValueError(f"Meta-samples of {m} labels need more than {len(sets.owners)} rows. Add rows.")
        groups = None if points.groups is None else points.groups[sets.owners]
        X = points.features["dense"][sets.owners]
        self.points, self.centers, self.name = points, centers, sampler.name
        self.samples = sampler.sample(X, m, groups, points.rng(), points.n_jobs)
        if groups is not None and m > 1:
            self.samples = self.samples.across(groups)
        self.labels, self.centered = sets.labels, False
        if center is not False:
            residuals = sets.labels - centers.full().values[sets.owners]
            raw, left = (np.ptp(y[self.samples.rows], axis=1) ** 2 for y in (sets.labels, residuals))
            scale = raw.mean(axis=0) + 1e-300
            if center or clear_excess((raw / scale).sum(axis=1), (left / scale).sum(axis=1)) > 0:
                self.labels, self.centered = residuals, True

    def _placed(self, values: Floats) -> Targets:
        points, samples = self.points, self.samples
        owners = points.sets.owners
        weights = samples.weights * points.weights[owners[samples.rows]].mean(axis=1)
        shared = samples.neighborhoods is not None or len(np.unique(samples.rows)) < samples.rows.size
        blocks = patches(np.arange(len(values))) if shared else np.arange(len(values))
        return Targets(owners[samples.anchor_rows], values, weights, blocks)

    def targets(self, statistic: Statistic) -> Targets:
        samples = self.samples
        if samples.neighborhoods is None:
            return self._placed(statistic.average(LabelSets.from_tuples(self.labels, samples.rows)))
        around = samples.neighborhoods[:, : affordable_neighbors(statistic, samples.neighborhoods.shape[1])]
        return self._placed(
            around_anchors(statistic, self.labels, samples.anchor_rows, around, sharpen=False)
        )

    def tuples(self, statistic: Statistic) -> Targets:
        return in_each_turn(self._placed(self.labels[self.samples.rows]))

    def _bias(self) -> float:
        """The meta-samples' spread against that of neighbours at no distance."""
        points, sets = self.points, self.points.sets
        if self.centers.classes:
            values, pairs = (
                self.centers.means,
                np.ptp(self.labels[self.samples.rows[:, [0, -1]], 0], axis=1) > 0,
            )
        else:
            values = sets.mean(self.labels[:, 0])[:, None]
            pairs = np.ptp(self.labels[self.samples.rows[:, [0, -1]], 0], axis=1) ** 2 / 2
        probes = points.rng().permutation(len(values))[:4000]
        layout = lay_out(
            points, points.features["dense"], np.ones(len(points.features.views["dense"])), probes, k=10
        )
        least = at_zero_distance(values, probes, layout.distances, layout.nearest, sets.sizes).mean()
        return float(np.clip(1 - least / pairs.mean(), 0, 1)) if pairs.any() else 0.0

    def diagnostics(self) -> tuple[Diagnostics, dict[int, float]]:
        samples = self.samples
        found = Diagnostics(
            self.name,
            self.centered,
            well_matched=float(samples.well_matched.mean()),
            radius=samples.radius,
            distances=some_distances(samples.distances.max(axis=1)),
            n_neighbors=0 if samples.neighborhoods is None else samples.neighborhoods.shape[1],
            bias=self._bias(),
        )
        return found, dict.fromkeys(
            self.points.features.sources[self.points.features.views["dense"]].tolist(), 1.0
        )
