"""How a blend's prediction changes as a bag's weight moves towards one of its points.

Every representation is a mean over points or a mean over ranks, so the summaries of (1 - ε)·bag + ε·point
follow from the bag's and the point's. A central difference in ε is exact for members that are linear in those
means. A soft maximum's rate would show only the one top point, so such a member adds what it predicts for a
point that is the only one of note in its bag.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bagwise.data.arrays import Floats
from bagwise.data.bags import Bags
from bagwise.distribution.representations.encoder import BagEncoder
from bagwise.distribution.representations.order_statistics import band_edges, pulls
from bagwise.distribution.representations.statistics import BagStatistics, Summaries
from bagwise.distribution.stack import Stack
from bagwise.kernels.runs import PointSets, Run
from bagwise.predictors.base import Predictor
from bagwise.runtime.threads import thread_map

_LONGEST_STEP = 0.4


def _step(statistics: BagStatistics) -> float:
    """Trees move in jumps, so a typical point should move its bag as far as training bags lie apart."""
    apart = statistics.scale[statistics.of_kind("mean")]
    return min(_LONGEST_STEP, float(np.median(apart))) if len(apart) else _LONGEST_STEP


def _unclipped(encoder: BagEncoder) -> BagEncoder:
    far = np.full(len(encoder.statistics.kept), np.inf)
    return replace(encoder, statistics=replace(encoder.statistics, low=-far, high=far))


def _as_points(
    encoder: BagEncoder, bags: Bags, owner: str, n_jobs: int | None
) -> tuple[Summaries, PointSets, list[Run]]:
    """The bags' summaries, their aligned points, and runs of so many that each can have a summary."""
    summaries = encoder.summarise(bags, encoder.statistics.sample(bags), owner, False, n_jobs)
    aligned = PointSets.like(bags, encoder.encoder.align(bags.table(), warn=False, owner=owner))
    n_points = max(64, 2**20 // (summaries.means.shape[1] + 3 * summaries.orders[0].size))
    return summaries, aligned, aligned.runs(n_points, len(bags))


def _lone_rows(encoder: BagEncoder, own: Summaries, alone: Floats) -> Floats:
    """Rows of their `own` bags for some points, with the soft maxima that the means of each `alone` give."""
    means = own.means.copy()
    means[:, encoder.maxima] = alone[:, encoder.maxima] / own.sizes[:, None]
    return encoder.rows(replace(own, means=means))


def lone_predictions(
    encoder: BagEncoder, member: Predictor, bags: Bags, owner: str, n_jobs: int | None
) -> Floats:
    """For each point, what a soft maximum predicts if it is the only one of note in its bag."""
    summaries, _, runs = _as_points(encoder, bags, owner, n_jobs)

    def of_run(run: Run) -> Floats:
        alone = encoder.means(PointSets.singles(run.points), encoder.encoder.dense(run.points))
        return member.predict(_lone_rows(encoder, summaries.take(run.bags.start + run.bag_of), alone))

    return np.vstack(thread_map(of_run, runs, n_jobs))


def influences(
    stacks: Sequence[Stack], weights: Floats, bags: Bags, owner: str, n_jobs: int | None
) -> Floats:
    """Rates (n_points, n_outputs), with mean zero in each bag. `weights` are the bags' on each stack."""
    top, unclipped = stacks[0].encoder, [_unclipped(stack.encoder) for stack in stacks]
    length, varied = _step(top.statistics), top.statistics.varied
    summaries, aligned, runs = _as_points(top, bags, owner, n_jobs)
    dense = top.encoder.dense(aligned.points)
    edges = band_edges(aligned.around(dense[:, varied]))

    def pulls_of(run: Run) -> Floats:
        return pulls(dense[run.cuts[0] : run.cuts[-1], varied], edges[run.bags][run.bag_of])

    mean_pulls = np.zeros(summaries.orders.shape)
    for run in runs:
        mean_pulls[run.bags] += np.add.reduceat(pulls_of(run) * run.weights[:, None, None], run.offsets[:-1])

    def rates_of(run: Run) -> Floats:
        owners = run.bags.start + run.bag_of
        own = summaries.take(owners)
        alone = top.means(PointSets.singles(run.points), dense[run.cuts[0] : run.cuts[-1]])
        means, orders = alone - own.means, pulls_of(run) - mean_pulls[owners]
        means[:, top.maxima], rates = 0, np.zeros((len(owners), len(stacks[0].blend.offset)))
        if stacks[0].maxima:
            rates += stacks[0].of_maxima().predict(_lone_rows(top, own, alone))
        for step in (length, -length):
            moved = Summaries(own.means + step * means, own.orders + step * orders, own.sizes)
            for stack, scaled, mass in zip(stacks, unclipped, weights[owners].T, strict=True):
                if len(rows := np.flatnonzero(mass)):
                    blend = stack.blend.predict(scaled.rows(moved.take(rows)))
                    rates[rows] += mass[rows, None] * blend / (2 * step)
        return rates

    rates = np.vstack(thread_map(rates_of, runs, n_jobs))
    return rates - aligned.around(rates).means().repeat(bags.sizes, axis=0)
