"""Which columns, and pairs of columns, have a shape that goes with the label.

A kernel on all columns at once sees little of a pattern in two of them, so they are looked for first.
Each column is expanded in cosines of its ranks. A column's shape is their means in a bag, and a pair's is
their covariances; a score test asks whether any of those is correlated with the label.
"""

from collections.abc import Sequence
from itertools import combinations
from math import comb

import numpy as np
from scipy.special import chdtrc

from bagwise.data.arrays import Bools, Floats, Ints
from bagwise.data.validation import design_effect
from bagwise.distribution.representations.order_statistics import equal_sized
from bagwise.kernels.runs import PointSets

_MOST_WAVES, _MOST_TERMS = 6, 256
# The chance that any column, or any pair, is chosen when none matters.
_FALSE_ALARM = 0.02
_MOST_CHOSEN = 4


def _waves(points: Floats, n_waves: int) -> Floats:
    """Shape (n_points, n_columns · n_waves)."""
    some = np.sort(points, axis=0)[:: -(-len(points) // 500)]
    ranks = np.empty(points.shape, np.float32)
    for j, known in enumerate(some.T):
        values, first, counts = np.unique(known, return_index=True, return_counts=True)
        ranks[:, j] = np.interp(points[:, j], values, (first + counts / 2) / len(known))
    return np.cos(ranks[:, :, None] * np.arange(1, n_waves + 1, dtype=np.float32) * np.pi).reshape(
        len(ranks), -1
    )


def _squared_scores(sums: Floats, trains: Floats, labels: Floats) -> Floats:
    """From Σs, Σrs, Σr²s and Σr²s² over each set of bags, for a statistic s and centred labels r."""
    mean = sums[0] / trains.sum(axis=1, keepdims=True).clip(min=1)
    variance = sums[3] - 2 * mean * sums[2] + mean**2 * (labels**2).sum(axis=1, keepdims=True)
    return sums[1] ** 2 / (variance + 1e-6 * sums[3] + 1e-8)


def _chance(squares: Floats) -> Floats:
    """Of squared scores, along the last axis, as large as these in their sum or in their largest."""
    n = squares.shape[-1]
    return 2 * np.minimum(chdtrc(n / 2, squares.sum(axis=-1) / 2), n * chdtrc(1, squares.max(axis=-1)))


def _chances(sets: PointSets, y: Floats, groups: Ints | None, n_waves: int, trains: Floats) -> Floats:
    """For each set of bags in `trains`: of each column, and then of each pair, from the points' waves."""
    width, weights = sets.points.shape[1], sets.point_weights().astype(np.float32)
    y = (y - y.mean()) / (y.std() or 1)
    labels = trains * (y - (trains @ y / trains.sum(axis=1).clip(min=1))[:, None])
    powers = np.array([trains, labels, labels**2], np.float32)
    singles, pairs = np.zeros((4, len(trains), width)), np.zeros((4, len(trains), width * width))
    for bags, rows in equal_sized(sets, width * width):
        waves, mass = sets.points[rows], weights[rows][:, None]
        means = mass @ waves
        waves -= means
        covariances = (waves.transpose(0, 2, 1) * mass) @ waves
        for sums, values in ((singles, means[:, 0]), (pairs, covariances.reshape(len(bags), -1))):
            sums[:3] += powers[..., bags] @ values
            sums[3] += powers[2][:, bags] @ values**2
    d = width // n_waves
    # Labels that are alike within groups are worth fewer independent ones.
    worth = 1 / design_effect(y, np.ones(len(y)), groups)
    by_column, by_pair = (worth * _squared_scores(sums, trains, labels) for sums in (singles, pairs))
    by_pair = by_pair.reshape(-1, d, n_waves, d, n_waves).transpose(0, 1, 3, 2, 4)[:, *np.triu_indices(d, 1)]
    by_pair = by_pair.reshape(len(trains), -1, n_waves**2)
    return np.hstack([_chance(by_column.reshape(-1, d, n_waves)) * d, _chance(by_pair) * by_pair.shape[1]])


def screen(
    sets: PointSets, labels: Floats, groups: Ints | None = None, trains: Sequence[Bools] = ()
) -> tuple[list[tuple[int, ...]], Bools]:
    """The single columns and the pairs that most clearly go with any column of `labels`; and for each of some
    sets of training bags, which of them would have passed on those bags alone.

    With more columns than can be paired, those that vary most within bags are tried.
    """
    within = sets.around(sets.points**2).means().mean(axis=0) - (sets.means() ** 2).mean(axis=0)
    tried = np.sort(np.argsort(-within)[: min(_MOST_TERMS // 2, int((within > 1e-6).sum()))])
    if not len(tried):
        return [], np.zeros((len(trains), 0), bool)

    def chances(columns: Ints, some: Floats) -> Floats:
        waves = sets.around(_waves(sets.points[:, columns], n_waves))
        return np.min([_chances(waves, y, groups, n_waves, some) for y in labels.T], axis=0) * labels.shape[1]

    n_waves, d = min(_MOST_WAVES, _MOST_TERMS // len(tried)), len(tried)
    found, subsets = chances(tried, np.ones((1, len(labels))))[0], _subsets(tried)
    best = np.r_[
        np.argsort(found[:d], kind="stable")[:_MOST_CHOSEN],
        d + np.argsort(found[d:], kind="stable")[:_MOST_CHOSEN],
    ]
    chosen = [subsets[k] for k in best if found[k] < _FALSE_ALARM]
    if not chosen or not trains:
        return chosen, np.ones((len(trains), len(chosen)), bool)
    columns = np.unique(np.concatenate(chosen))
    again = chances(columns, np.array(trains, float))[
        :, [_subsets(columns).index(subset) for subset in chosen]
    ]
    # The second test is among fewer columns, and must be as strict as the first.
    return chosen, again * [comb(d, len(s)) / comb(len(columns), len(s)) for s in chosen] < _FALSE_ALARM


def _subsets(columns: Ints) -> list[tuple[int, ...]]:
    return [subset for size in (1, 2) for subset in combinations(columns.tolist(), size)]
