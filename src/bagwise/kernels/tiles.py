"""The set kernel and Fourier features on PyTorch's tensors.

Both are, for each row of a matrix and each bag, a weighted sum over the bag's points of a formula of the
row's product with the point.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bagwise.data.arrays import Floats
from bagwise.kernels import loops
from bagwise.kernels.formulas import Kernel
from bagwise.kernels.runs import Run
from bagwise.runtime.tensors import as_tensor, segment_sums, torch_type

_TILE_CELLS = 2**25
# Pairs closer than this share of the first point's squared norm are recomputed from differences.
_NEAR = 0.1
_PRIMITIVES = {
    "_exp2": torch.exp2,
    "_log2": torch.log2,
    "sqrt": torch.sqrt,
    "cos": torch.cos,
    "floor": torch.floor,
    "min": torch.clamp_max,
}


class Mending(NamedTuple):
    """A product not above its row's `limits` is the points' squared distance, in units of 1 / `scale`."""

    limits: Tensor
    left: Tensor
    right: Tensor
    scale: float


def weighted_sums(values: Any, run: Run) -> Floats:
    """Each bag's, from a row of values for each point of the run."""
    values = getattr(values, "tensor", values)
    owners, weights = as_tensor(run.bag_of, values.device), as_tensor(run.weights, values.device)
    return segment_sums(values * weights[:, None], owners, len(run)).cpu().numpy()


def _sums(formula: int, shape: float, left: Tensor, right: Tensor, run: Run, mend: Mending | None) -> Tensor:
    """Shape (len(left), len(run)). `right` has a row for each point of the run."""
    function, height = loops.with_primitives(formula, _PRIMITIVES), max(1, _TILE_CELLS // len(right))
    owners, weights = as_tensor(run.bag_of, left.device), as_tensor(run.weights, left.device)
    parts = []
    for top in range(0, len(left), height):
        tile = right @ left[top : top + height].T
        if mend is not None:
            near = (~(tile > mend.limits[top : top + height])).nonzero()
            for pairs in near.split(max(1, _TILE_CELLS // left.shape[1])):
                j, i = pairs.T
                gaps = (mend.left[top + i] - mend.right[j]).double() * mend.scale
                tile[j, i] = gaps.square().sum(1).to(tile.dtype)
        parts.append(segment_sums(function(tile, shape, lambda x: x) * weights[:, None], owners, len(run)).T)
    return torch.vstack(parts)


def kernel_block(kernel: Kernel, scale: float, a: Run, b: Run, dtype: np.dtype, device: Any) -> Floats:
    """Weighted sums of the kernel between two runs, in float64."""
    x = as_tensor(a.points, device)
    z, working, mend = x if b is a else as_tensor(b.points, device), torch_type(dtype), None
    center = x.mean(0, dtype=torch.float64) * kernel.radial
    left, right = (x - center) * scale, (z - center) * scale
    if kernel.radial:
        norms, others = left.square().sum(1, keepdim=True), right.square().sum(1, keepdim=True)
        left = torch.hstack([left, norms, torch.ones_like(norms)])
        right = torch.hstack([-2 * right, torch.ones_like(others), others])
        # Squared norms below this lose under 1e-5 in float32, and 1e-11 in float64, to rounding.
        trusted = (128 / (4 + x.shape[1] / 32) if dtype == np.float32 else 1e4) * (kernel.smoothness >= 2)
        if not (norms.max() < trusted) & (others.max() < 1e30):
            limits = torch.where(norms < trusted, -torch.inf, _NEAR * norms + 1e-3)
            mend = Mending(limits[:, 0].to(working), x, z, scale)
    return weighted_sums(_sums(kernel.formula, kernel.s, left.to(working), right.to(working), b, mend), a)


def fourier_sums(points: Any, run: Run, frequencies: Floats) -> Floats:
    """Each bag's weighted sums of the cosines of 2π·points·frequencies, and then of the sines."""
    right = torch.hstack([points.tensor, torch.ones_like(points.tensor[:, :1])])
    left = as_tensor(frequencies, right.device).T
    # A sine is the cosine a quarter of a turn earlier.
    left = torch.vstack([torch.nn.functional.pad(left, (0, 1), value=turns) for turns in (0, -0.25)])
    return _sums(loops.WAVE, 0.0, left, right, run, None).T.cpu().numpy()
