"""Kernel mean embeddings: on all columns, and on those that screening finds."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from bagwise.data.arrays import Floats
from bagwise.distribution.representations.base import Representation, Study
from bagwise.distribution.representations.screening import screen
from bagwise.kernels.features import FourierMap, fourier_map, typical_bandwidth
from bagwise.kernels.formulas import KERNELS

# The paper's ensemble: a sum of kernels, here with bandwidths in median distances between points.
_ENSEMBLE = (
    ("gaussian", 0.5),
    ("gaussian", 1.0),
    ("gaussian", 2.0),
    ("exponential", 1.0),
    ("cauchy", 0.5),
    ("generalized_t", 1.0),
    ("matern32", 0.5),
    ("rational_quadratic", 0.25),
)
# On one or two columns a kernel can afford to be narrow. These are in standard deviations.
_NARROW = (("gaussian", 1.0), ("gaussian", 0.5), ("gaussian", 0.35), ("gaussian", 0.2))


def _frequencies(
    kernels: Sequence[tuple[str, float]], subset: Sequence[int], d: int, width: int, seed: int
) -> Floats:
    """For about `width` Fourier features of the sum of these kernels, on this subset of d columns."""
    n = max(1, width // (2 * len(kernels)))
    frequencies = np.zeros((d, len(kernels) * n), np.float32)
    for k, (name, bandwidth) in enumerate(kernels):
        drawn = fourier_map(KERNELS[name], 1.0, np.zeros(len(subset)), 2 * n, seed + k).frequencies
        frequencies[list(subset), k * n : (k + 1) * n] = drawn / bandwidth
    return frequencies


def _features(frequencies: Floats) -> FourierMap:
    return FourierMap(np.zeros(len(frequencies)), 1.0, frequencies, 2 * frequencies.shape[1])


def embedding(study: Study) -> Representation:
    points = study.sets.draw(500, study.seed)
    median, d = typical_bandwidth(KERNELS["gaussian"], points), points.shape[1]
    kernels = [(name, median * multiple) for name, multiple in _ENSEMBLE]
    return Representation(_features(_frequencies(kernels, range(d), d, study.width, study.seed)), wide=True)


def screened_embedding(study: Study) -> Representation | None:
    """Narrow kernels on screened columns and pairs. A fold keeps those that its training bags confirm."""
    if (bags := study.labelled) is None:
        return None
    subsets, confirmed = screen(bags.sets, bags.weights[:, None] * bags.residuals, bags.units, bags.trains)
    if not subsets:
        return None
    # Those that every fold confirms need no fit for each fold, and beside them the others add little.
    if (stable := confirmed.all(axis=0)).any():
        subsets, confirmed = list(compress(subsets, np.ravel(stable))), confirmed[:, stable]
    d, each = bags.sets.points.shape[1], min(128, study.width // sum(map(len, subsets)))
    parts = [
        _frequencies(_NARROW, s, d, each * len(s), study.seed + k * len(_NARROW))
        for k, s in enumerate(subsets)
    ]
    owners = np.tile(np.repeat(np.arange(len(parts)), [part.shape[1] for part in parts]), 2)
    by_fold = None if confirmed.all() else tuple(np.flatnonzero(kept[owners]) for kept in confirmed)
    return Representation(_features(np.hstack(parts)), wide=True, by_fold=by_fold)
