"""How a blend's prediction changes as a bag's weight moves towards one of its points.

Every representation is a mean over points or a mean over ranks, so the summaries of (1 - ε)·bag + ε·point
follow from the bag's and the point's. A central difference in ε is exact for members that are linear in those
means.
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
from bagwise.runtime.threads import thread_map

_LONGEST_STEP = 0.4


def _step(statistics: BagStatistics) -> float:
    """Trees move in jumps, so a typical point should move its bag as far as training bags lie apart."""
    apart = statistics.scale[statistics.of_kind("mean")]
    return min(_LONGEST_STEP, float(np.median(apart))) if len(apart) else _LONGEST_STEP


def _unclipped(encoder: BagEncoder) -> BagEncoder:
    far = np.full(len(encoder.statistics.kept), np.inf)
    return replace(encoder, statistics=replace(encoder.statistics, low=-far, high=far))


def influences(
    stacks: Sequence[Stack], weights: Floats, bags: Bags, owner: str, n_jobs: int | None
) -> Floats:
    """Rates (n_points, n_outputs), with mean zero in each bag. `weights` are the bags' on each stack."""
    top, unclipped = stacks[0].encoder, [_unclipped(stack.encoder) for stack in stacks]
    length = _step(top.statistics)
    encoder, varied = top.statistics.encoder, top.statistics.varied
    summaries = top.summarise(bags, top.statistics.sample(bags), owner, False, n_jobs)
    aligned = PointSets.like(bags, encoder.align(bags.table(), warn=False, owner=owner))
    dense = encoder.dense(aligned.points)
    edges = band_edges(aligned.around(dense[:, varied]))
    runs = aligned.runs(
        max(64, 2**20 // (summaries.means.shape[1] + 3 * summaries.orders[0].size)), len(bags)
    )

    def pulls_of(run: Run) -> Floats:
        return pulls(dense[run.cuts[0] : run.cuts[-1], varied], edges[run.bags][run.bag_of])

    mean_pulls = np.zeros(summaries.orders.shape)
    for run in runs:
        mean_pulls[run.bags] += np.add.reduceat(pulls_of(run) * run.weights[:, None, None], run.offsets[:-1])

    def rates_of(run: Run) -> Floats:
        owners = run.bags.start + run.bag_of
        own = summaries.take(owners)
        means = top.means(PointSets.singles(run.points), dense[run.cuts[0] : run.cuts[-1]]) - own.means
        orders, rates = (
            pulls_of(run) - mean_pulls[owners],
            np.zeros((len(owners), len(stacks[0].blend.offset))),
        )
        for step in (length, -length):
            moved = Summaries(own.means + step * means, own.orders + step * orders, own.sizes)
            for stack, scaled, mass in zip(stacks, unclipped, weights[owners].T, strict=True):
                if len(rows := np.flatnonzero(mass)):
                    blend = stack.blend.predict(scaled.rows(moved.take(rows)))
                    rates[rows] += mass[rows, None] * blend / (2 * step)
        return rates

    rates = np.vstack(thread_map(rates_of, runs, n_jobs))
    return rates - aligned.around(rates).means().repeat(bags.sizes, axis=0)
