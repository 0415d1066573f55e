"""Finding the points whose neighbours cannot cancel the mean: beside a jump, or where points are sparse.

A few such points can outweigh all the noise. Neither test judges a point by its own label, so leaving out the
points that fail does not trim true outliers.
"""

from collections.abc import Callable

import numpy as np

from bagwise.data.arrays import Floats, Ints
from bagwise.multiobs.sampling.contrasts import Contrast, Stencil, clear_excess, try_contrast
from bagwise.multiobs.sampling.neighbors import NeighborTree

JUMP_NEIGHBORS = 12
MAX_JUMP_COLUMNS = 2
# E|Z|^½ for a standard normal Z.
_MEAN_ROOT = 0.8222
_MISFIT = 1.7
_TOLERATED_EXCESS = 0.3
# That of normal noise, with a little room for an error in its scale.
_USUAL_KURTOSIS = 3.5


def misfits(points: Floats, values: Floats, nearest: Ints) -> Floats:
    """The residual variance of a plane through each line of neighbours."""
    offsets, y = points[nearest], values[nearest]
    offsets, y = offsets - offsets.mean(axis=1, keepdims=True), y - y.mean(axis=1, keepdims=True)
    gram, pulls = offsets.swapaxes(1, 2) @ offsets, offsets.swapaxes(1, 2) @ y[:, :, None]
    gram += (1e-9 * np.trace(gram, axis1=1, axis2=2)[:, None, None] + 1e-200) * np.eye(gram.shape[1])
    explained = (pulls * np.linalg.solve(gram, pulls)).sum(axis=(1, 2))
    return ((y**2).sum(axis=1) - explained) / (nearest.shape[1] - 1 - gram.shape[1])


def shows_jumps(points: Floats, values: Floats, nearest: Ints) -> bool:
    """Whether, in the most varied neighbourhoods, close pairs clearly differ less than any two points do.

    No law of the noise can cause that, however heavy its tails.
    """
    spreads = values[nearest].var(axis=1, ddof=1)
    worst = np.argsort(spreads)[-1 - len(spreads) // 30 :]
    around, y = points[nearest[worst]], values[nearest[worst]]
    apart = ((around[:, :, None] - around[:, None]) ** 2).sum(axis=3)
    partners = (apart + np.diag(np.full(nearest.shape[1], np.inf))).argmin(axis=2)
    close = ((y - np.take_along_axis(y, partners, axis=1)) ** 2).mean(axis=1) / 2
    return clear_excess(spreads[worst], 1.3 * close, 4) > 0


def misfit_limits(
    probes: Ints, found: Floats, pairs: Floats, squares: Floats, smooth: Callable[[Ints, Floats], Floats]
) -> Floats | None:
    """For every point, the misfit beyond which it lies beside a jump; None if omitting those is no gain.

    The probes have the misfits `found`, ½(y - y')² with their nearest neighbours, and the `squares` of their
    best contrasts. `smooth` carries values from some points to all.
    """
    roots, failed = np.minimum(pairs, 40 * np.median(pairs)) ** 0.25, np.zeros(len(probes), bool)
    for _ in range(2):
        if not roots[~failed].any():
            return None
        limits = _MISFIT * (smooth(probes[~failed], roots[~failed]) / _MEAN_ROOT) ** 4
        if not 0 < (failed := found > limits[probes]).mean() < 0.6:
            return None
    relative = np.minimum(squares / limits[probes], 20)
    usual = relative[~failed].mean(keepdims=True)
    # Heavy-tailed noise alone makes planes fit badly and raises the contrasts there, so it must gain more.
    kurtosis = np.mean(relative[~failed] ** 2) / (usual**2 + 1e-300)
    needed = (1 + _TOLERATED_EXCESS) * np.sqrt(np.maximum(kurtosis / _USUAL_KURTOSIS, 1))
    return limits if clear_excess(relative[failed], needed * usual, 2) > 0 else None


def mismatch_by_reach(
    points: Floats, values: Floats, sizes: Floats, stencil: Stencil, asked: Ints
) -> tuple[Floats, Floats]:
    """The distance to the last neighbour, and what the mean adds to the contrasts, as points are thinned.

    Sparse regions may be truly noisier, so their mismatch is foretold from the dense regions that are
    `asked`.
    """
    others, rows = (
        np.random.default_rng(0).permutation(np.setdiff1d(np.arange(len(points)), asked)),
        np.arange(len(asked)),
    )
    reaches, averages = [], []
    while len(others) >= stencil.n_neighbors:
        kept = np.append(asked, others)
        tree, groups = NeighborTree(points[kept]), np.maximum(np.arange(len(kept)) - len(asked) + 1, 0)
        distances, nearest = tree.neighbors(rows, stencil.n_neighbors, groups, quick=True)
        trial = try_contrast(Contrast.around(tree, rows, nearest, stencil), values[kept], sizes[kept])
        reaches.append(np.median(distances[:, -1]))
        averages.append(trial.squares.mean())
        others = others[: len(others) // 2]
    return np.array(reaches), np.array(averages) - averages[0]


def safe_reach(curve: tuple[Floats, Floats], reaches: Floats, squares: Floats, least_rise: float) -> float:
    """The reach beyond which the probes' `squares` rise, mostly by mismatch; infinity if there is none."""
    base, foretold = squares[reaches <= np.median(reaches)].mean(), np.interp(reaches, *curve)
    limit = max(reaches[foretold <= _TOLERATED_EXCESS * base].max(initial=0), np.quantile(reaches, 0.6))
    for beyond in (reaches > limit, reaches > max(limit, np.quantile(reaches, 0.99))):
        if beyond.any() and (rise := squares[beyond].mean() - base) > least_rise * base:
            return float(limit) if foretold[beyond].mean() > 0.3 * rise else np.inf
    return np.inf
