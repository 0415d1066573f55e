"""Bags smaller than those trained on.

Their statistics are noisier and their extremes less extreme, which misleads a model of large bags. So each
lower size bracket is fitted on the training bags cut down to that size.
"""

import copy
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bagwise.data.arrays import Floats, Ints
from bagwise.data.bags import Bags
from bagwise.data.segments import ranges
from bagwise.data.source import BagSource

_RATIO, _MOST_BRACKETS = 4, 5
_FEWEST_ROWS, _MOST_COPIES, _POINTS_FOR_COPIES = 160, 4, 2**15


def bracket_sizes(source: BagSource, most_points: int) -> Floats:
    """The effective size from which on the main model holds, then each bracket's, down to one point."""
    top = round(float(np.quantile(source.effective_sizes, 0.05)), 6)
    if not source.sampled or top == 1:
        return np.ones(1)
    highest = np.clip(top / _RATIO, 1, most_points)
    n_brackets = min(int(np.log(highest) / np.log(_RATIO) + 1.75), _MOST_BRACKETS)
    return np.r_[top, np.unique(np.geomspace(1, highest, n_brackets).round())[::-1]]


def bracket_weights(limits: Floats, sizes: Floats) -> Floats:
    """Each bag's weight on each bracket, in a row: linear in the sampling error, 1 / √size."""
    return np.column_stack([np.interp(sizes**-0.5, limits**-0.5, step) for step in np.eye(len(limits))])


def _shuffled(bags: Bags, rng: np.random.Generator) -> Ints:
    """Each bag's points in a random order that does not depend on theirs, with the weightless last."""
    owners = np.repeat(np.arange(len(bags)), bags.sizes)
    values = np.nan_to_num(bags.points.astype(float))
    canonical = np.lexsort((values @ rng.normal(size=values.shape[1]), owners))
    keys = rng.random(len(owners))
    if bags.weights is not None:
        keys[bags.weights[canonical] == 0] = 1
    return canonical[np.argsort(owners + keys / 2)]


def thinned(bags: Bags, n_points: int, rng: np.random.Generator) -> Bags:
    """A random few of each bag's points, whatever their order. A bag that appears twice is drawn twice."""
    return bags.keep(np.sort(_shuffled(bags, rng)[ranges(bags.offsets[:-1], bags.sizes.clip(max=n_points))]))


def _thinned_to_worth(bags: Bags, size: int, rng: np.random.Generator) -> Bags:
    """As a smaller survey would be: points are drawn, with their weights, until they are worth `size`."""
    if bags.weights is None:
        return thinned(bags, size, rng)
    order = _shuffled(bags, rng)
    counts = []
    for weights in np.split(bags.weights[order], bags.offsets[1:-1]):
        enough = np.cumsum(weights) ** 2 >= (size - 0.5) * np.cumsum(weights**2)
        counts.append(enough.argmax() + 1 if enough.any() else len(weights))
    return bags.keep(np.sort(order[ranges(bags.offsets[:-1], np.array(counts))]))


@dataclass(frozen=True)
class Bracket:
    """Thinned bags, and the training bag that each came from."""

    bags: Bags
    origins: Ints


def _evenly_cut(bags: Bags, n_points: int, seed: int) -> Bags:
    """`Bags.sample`, but every point has the same chance and keeps its weight."""
    plain = copy.copy(bags)
    plain.weights, plain.rows = None, np.arange(len(bags.points))
    rows = plain.sample(n_points, seed).rows
    assert rows is not None
    return bags.keep(rows)


def brackets(sample: Bags, positions: Ints, limits: Floats, seed: int) -> Iterator[Bracket]:
    """The bags of `sample`, which stand at `positions`, at each bracket's size. A few are drawn often."""
    rng = np.random.default_rng(seed)
    if sample.weights is not None:
        sample = sample.keep(np.flatnonzero(sample.weights))
    design_effect = round(float(np.max(sample.sizes / sample.effective_sizes)))
    for size in limits[1:].astype(int):
        n_copies = int(np.clip(min(_FEWEST_ROWS, _POINTS_FOR_COPIES // size) // len(sample), 1, _MOST_COPIES))
        sample = _evenly_cut(sample, 2 * n_copies * size * design_effect, seed)
        copies = np.tile(np.arange(len(sample)), n_copies)
        yield Bracket(_thinned_to_worth(sample.take(copies), size, rng), positions[copies])
