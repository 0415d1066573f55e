"""Each column's extremes and quantiles in a bag, and its means over bands of ranks, which are steadier."""

from collections.abc import Iterator

import numpy as np

from bagwise.data.arrays import Floats, Ints
from bagwise.kernels.runs import PointSets
from bagwise.runtime.devices import HOST, device_of
from bagwise.runtime.threads import thread_map

NAMES = ("minimum", "maximum", "low tail", "middle", "high tail", "first decile", "median", "last decile")
_BANDS = np.array([[0, 0.2], [0.4, 0.6], [0.8, 1]])
_WIDTH = 0.2
_BATCH_CELLS = 2**18


def equal_sized(sets: PointSets, cells_per_bag: int = 0) -> Iterator[tuple[Ints, Ints]]:
    """Batches of bags of one size, which NumPy can treat as one array: the bags, and a row of points each."""
    sizes, n_cells = sets.sizes, _BATCH_CELLS * device_of(sets.points).room ** 2
    order = np.argsort(sizes, kind="stable")
    for bags in np.split(order, np.flatnonzero(np.diff(sizes[order])) + 1):
        size = sizes[bags[0]]
        step = max(1, n_cells // max(1, cells_per_bag, size * sets.points.shape[1]))
        for start in range(0, len(bags), step):
            batch = bags[start : start + step]
            yield batch, sets.offsets[batch, None] + np.arange(size)


def _sorted(sets: PointSets, rows: Ints) -> tuple[Floats, Floats]:
    """Values of shape (n_bags, n_columns, size) in rising order, and the weight up to and including each."""
    values = np.asarray(sets.points[rows].transpose(0, 2, 1), order="C", like=sets.points)
    if sets.weights is None:
        values.sort()
        return values, np.arange(1, rows.shape[1] + 1) / rows.shape[1]
    weights = sets.weights[rows][:, None]
    # A point without weight is no extreme: it takes the place of the heaviest.
    values = np.where(weights > 0, values, np.take_along_axis(values, weights.argmax(2)[..., None], 2))
    order = values.argsort()
    return np.take_along_axis(values, order, 2), np.take_along_axis(weights, order, 2).cumsum(axis=2)


def _quantiles(values: Floats, mass: Floats, levels: Floats) -> Floats:
    """From the results of `_sorted`: shape (n_bags, n_levels, n_columns)."""
    if mass.ndim == 1:
        return values[..., np.searchsorted(mass, levels - 1e-9)].transpose(0, 2, 1)
    ranks = (mass[..., None, :] < levels[:, None] - 1e-9).sum(axis=-1)
    return np.take_along_axis(values, ranks, 2).transpose(0, 2, 1)


def order_statistics(sets: PointSets, n_jobs: int | None = None) -> Floats:
    """Shape (n_bags, len(NAMES), n_columns)."""
    result = np.empty((len(sets), len(NAMES), sets.points.shape[1]), like=sets.points)

    def fill(batch: tuple[Ints, Ints]) -> None:
        bags, (values, mass) = batch[0], _sorted(sets, batch[1])
        result[bags, 0], result[bags, 1] = values[..., 0], values[..., -1]
        for k, (low, high) in enumerate(_BANDS, 2):
            shares = np.diff(mass.clip(low, high), prepend=low) / _WIDTH
            result[bags, k] = np.einsum("...i,...i", values, shares)
        result[bags, -len(_BANDS) :] = _quantiles(values, mass, _BANDS.mean(axis=1))

    thread_map(fill, equal_sized(sets), n_jobs if device_of(result) == HOST else 1)
    return np.asarray(result)


def band_edges(sets: PointSets) -> Floats:
    """The values at which each band starts and ends, shape (n_bags, n_bands, 2, n_columns)."""
    edges = np.empty((len(sets), _BANDS.size, sets.points.shape[1]))
    for bags, rows in equal_sized(sets):
        edges[bags] = _quantiles(*_sorted(sets, rows), _BANDS.ravel())
    return edges.reshape(len(sets), len(_BANDS), 2, sets.points.shape[1])


def pulls(points: Floats, edges: Floats) -> Floats:
    """Up to a constant in each bag, the rate at which the statistics move as weight goes to each point.

    `edges` has an entry per point. Extremes and quantiles move in jumps, so each is taken to follow its band.
    """
    return (points[:, None].clip(edges[:, :, 0], edges[:, :, 1]) / _WIDTH)[:, [0, 2, 0, 1, 2, 0, 1, 2]]
