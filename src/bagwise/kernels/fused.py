"""One Triton kernel for products, a formula and the sums over bags, so that no tile goes to memory.

The products run on tensor cores. A float32 number is split into two in half precision, and three of the four
partial products keep nearly all of its digits.
"""

from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from bagwise.data.arrays import Ints
from bagwise.data.segments import ranges
from bagwise.kernels import loops
from bagwise.runtime.tensors import as_tensor, segment_sums

if TYPE_CHECKING:
    from bagwise.kernels.tiles import Mending

_HEIGHT, _CHUNK = 128, 1024
# So many tiles of rows run side by side, and share the columns that they read through the cache.
_BAND = 16


@triton.jit
def _same(x: tl.tensor) -> tl.tensor:
    return x


@cache
def _formula(formula: int) -> Any:
    primitives = {"_exp2": tl.exp2, "_log2": tl.log2, "sqrt": tl.sqrt, "cos": tl.cos, "floor": tl.floor}
    primitives |= {"min": tl.minimum, "abs": tl.abs, "Any": tl.tensor, "tl": tl}
    primitives |= {name: tl.constexpr(getattr(loops, name)) for name in ("_LOG2_E", "_TURN")}
    return triton.jit(loops.with_primitives(formula, primitives))


@triton.jit(do_not_specialize=["n_rows", "n_points"])
def _chunk_sums(  # type: ignore[no-untyped-def]
    left, right, weights, chunks, out, limits, raw_left, raw_right, scale, shape, n_rows, n_points,
    formula: tl.constexpr, d: tl.constexpr, depth: tl.constexpr,
    height: tl.constexpr, width: tl.constexpr, step: tl.constexpr,
):  # fmt: skip
    """A tile of rows, with a chunk: the bounds of some points of one bag, and of the rows that need them."""
    top, chunk = (tl.program_id(2) * tl.num_programs(0) + tl.program_id(0)) * height, tl.program_id(1)
    start, stop = tl.load(chunks + 4 * chunk), tl.load(chunks + 4 * chunk + 1)
    needed = (top + height > tl.load(chunks + 4 * chunk + 2)) & (top < tl.load(chunks + 4 * chunk + 3))
    # Places past the end read the last row or point again, which needs no masks.
    rows, inner = tl.minimum(top + tl.arange(0, height), n_rows - 1), tl.arange(0, step)
    total = tl.zeros((height,), tl.float32)
    for first in range(start, tl.where(needed, stop, start), width):
        places = first + tl.arange(0, width)
        points, x = tl.minimum(places, stop - 1), tl.zeros((height, width), tl.float32)
        for k in range(0, depth, step):
            a = tl.load(left + rows.to(tl.int64)[:, None] * depth + (k + inner)[None, :])
            x = tl.dot(a, tl.load(right + points.to(tl.int64)[None, :] * depth + (k + inner)[:, None]), x)
        if d > 0:
            clear = (x > tl.load(limits + rows)[:, None]) & (x < float("inf"))
            if tl.min(clear.to(tl.int32)) == 0:
                x = tl.zeros((height, width), tl.float32)
                for k in range(d):
                    own, others = (
                        tl.load(raw_left + k * n_rows + rows),
                        tl.load(raw_right + k * n_points + points),
                    )
                    gaps = ((own[:, None] - others[None, :]) * scale).to(tl.float32)
                    x += gaps * gaps
        total += tl.sum(formula(x, shape, _same) * tl.load(weights + places, places < stop, 0.0)[None, :], 1)
    tl.store(out + chunk * n_rows + rows, total, top + tl.arange(0, height) < n_rows)


def _halves(values: Tensor, order: tuple[int, ...], depth: int) -> Tensor:
    """The high (0) and low (1) halves side by side, in this order, and zeros up to the `depth`."""
    high = values.half()
    parts = high, (values - high).half()
    return torch.hstack([*(parts[k] for k in order), high.new_zeros(len(high), depth - 3 * high.shape[1])])


def fused_sums(
    formula: int,
    shape: float,
    left: Tensor,
    right: Tensor,
    offsets: Ints,
    weights: Tensor,
    mend: Mending | None = None,
    pairs: int = loops.ALL_PAIRS,
) -> Tensor:
    """As `tiles._sums`. Unless all `pairs` are needed, the rows of `left` are the bags' points too."""
    n_bags, n_rows, device = len(offsets) - 1, len(left), left.device
    counts = -(-np.diff(offsets) // _CHUNK)
    bags = np.arange(n_bags).repeat(counts)
    starts, ends = offsets[bags] + _CHUNK * ranges(0 * counts, counts), offsets[bags + 1]
    wanted = (
        offsets[bags] * (pairs == loops.OWN_PAIRS),
        0 * ends + n_rows if pairs == loops.ALL_PAIRS else ends,
    )
    chunks = np.column_stack([starts, np.minimum(starts + _CHUNK, ends), *wanted]).astype(np.int32)
    step = min(64, max(16, triton.next_power_of_2(3 * left.shape[1])))
    depth, width = -(-3 * left.shape[1] // step) * step, 32 if len(right) < 48 * n_bags else 128
    out = left.new_empty(len(chunks), n_rows)
    # The small products come first, as tensor cores cut off what a large sum has no digits for.
    operands = _halves(left, (1, 0, 0), depth), _halves(right, (0, 1, 0), depth)
    tables = weights.float(), as_tensor(chunks, device)
    mending = (out, out, out, 1.0)
    if mend is not None:
        mending = (mend.limits, mend.left.T.contiguous(), mend.right.T.contiguous(), mend.scale)
    n_tiles = triton.cdiv(n_rows, _HEIGHT)
    with torch.cuda.device_of(left):
        _chunk_sums[min(_BAND, n_tiles), len(chunks), triton.cdiv(n_tiles, _BAND)](
            *operands, *tables, out, *mending, shape, n_rows, len(right),
            _formula(formula), 0 if mend is None else mend.left.shape[1], depth,
            _HEIGHT, width, step, num_warps=8 if width > 64 else 4, enable_fp_fusion=True,
        )  # fmt: skip
    return (out if len(chunks) == n_bags else segment_sums(out, as_tensor(bags, device), n_bags)).T
