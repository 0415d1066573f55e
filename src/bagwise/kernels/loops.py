"""The compiled loops, with the kernel formulas that they evaluate.

They share a file because Numba's cache does not notice edits to a callee in another one.
Every loop serves both precisions: constants take the type of the data, so that float32 stays float32.
"""

import math
from collections.abc import Callable
from math import cos, floor, sqrt
from types import FunctionType
from typing import Any

import numpy as np
from llvmlite import ir
from llvmlite.binding import get_host_cpu_features
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.polynomial import Chebyshev, Polynomial

from bagwise.data.arrays import Floats, Ints
from bagwise.runtime.compiled import compiled

GAUSSIAN, EXPONENTIAL, CAUCHY, LINEAR_T, GENERALIZED_T, MULTIQUADRIC, SQUARED_CAUCHY, RATIONAL = range(8)
MATERN, LOW_POLYNOMIAL, POLYNOMIAL, WAVE = range(8, 12)
ALL_PAIRS, UPPER_PAIRS, OWN_PAIRS = range(3)

_LOG2_E, _TURN = 1 / math.log(2), 2 * math.pi
# Pairs closer than this share of the first point's squared norm are recomputed from differences.
_NEAR = 0.02
# Terms summed in the working precision before they move to a float64 total.
_RUN = 128
# Distances by differences come this many rows at a time, and in widths that are multiples of these lanes.
ROWS, LANES = 4, 32

# Elementary functions. Calls to libm would stop loops from being vectorised, so these are polynomials.


def _fit(function: Callable[[Floats], Floats], degree: int, low: float, high: float) -> list[float]:
    """Power coefficients of the Chebyshev interpolant, which is close to the best polynomial."""
    powers = Chebyshev.interpolate(function, degree, [low, high]).convert(kind=Polynomial)
    return powers.coef.astype(float).tolist()


def _exp2_tail(f: Floats) -> Floats:
    return np.polyval([math.log(2) ** k / math.factorial(k) for k in range(18, 0, -1)], f)


def _log2_tail(z2: Floats) -> Floats:
    return 2 * _LOG2_E * np.arctanh(np.sqrt(z2)) / np.sqrt(z2)


# By the number of bits: mantissa width, the lowest exponent kept (clear of slow subnormals), coefficients.
_MANTISSA = {32: 23, 64: 52}
_FLOOR = {32: -80.0, 64: -900.0}
_EXP2 = {bits: [1.0, *_fit(_exp2_tail, degree, -0.5, 0.5)] for bits, degree in ((32, 4), (64, 10))}
_LOG2 = {bits: _fit(_log2_tail, degree, 0, 0.0295) for bits, degree in ((32, 2), (64, 6))}
_SINE = _fit(lambda u: np.pi * np.sinc(np.sqrt(u)), 3, 0, 0.25)
_COSINE = _fit(lambda u: np.cos(np.pi * np.sqrt(u)), 4, 0, 0.25)


def _elementary(emit: Callable[[Any, Any, int], Any]) -> Any:
    """A function of one float, from `emit(builder, x, n_bits)`, which writes its instructions."""

    def typed(_context: Any, x: Any) -> Any:
        return x(x), lambda _context, builder, _signature, args: emit(builder, args[0], x.bitwidth)

    return intrinsic(typed)


def _horner(builder: Any, x: Any, coefficients: list[float]) -> Any:
    total = x.type(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = builder.fadd(
            builder.fmul(total, x, flags=["contract"]), x.type(coefficient), flags=["contract"]
        )
    return total


@_elementary
def _exp2(builder: Any, x: Any, bits: int) -> Any:
    """2^x = 2^n · 2^f, for x below the largest exponent. Adding a huge number leaves n in the low bits."""
    integer, floor, huge = ir.IntType(bits), x.type(_FLOOR[bits]), x.type(1.5 * 2 ** _MANTISSA[bits])
    x = builder.select(builder.fcmp_ordered(">", x, floor), x, floor)
    shifted = builder.fadd(x, huge)
    power = _horner(builder, builder.fsub(x, builder.fsub(shifted, huge)), _EXP2[bits])
    exponent = builder.shl(builder.bitcast(shifted, integer), integer(_MANTISSA[bits]))
    return builder.bitcast(builder.add(builder.bitcast(power, integer), exponent), x.type)


@_elementary
def _log2(builder: Any, x: Any, bits: int) -> Any:
    """log2(x) = n + log2(m) with m near 1, by the series in z = (m - 1) / (m + 1)."""
    integer, width, one = ir.IntType(bits), ir.IntType(bits)(_MANTISSA[bits]), x.type(1)
    raw = builder.bitcast(x, integer)
    n = builder.ashr(builder.sub(raw, builder.bitcast(x.type(math.sqrt(0.5)), integer)), width)
    m = builder.bitcast(builder.sub(raw, builder.shl(n, width)), x.type)
    z = builder.fdiv(builder.fsub(m, one), builder.fadd(m, one))
    series = builder.fmul(z, _horner(builder, builder.fmul(z, z), _LOG2[bits]))
    return builder.fadd(builder.sitofp(builder.trunc(n, ir.IntType(32)), x.type), series)


@_elementary
def _sin_pi(builder: Any, t: Any, _bits: int) -> Any:
    return builder.fmul(t, _horner(builder, builder.fmul(t, t), _SINE))


@_elementary
def _cos_pi(builder: Any, t: Any, _bits: int) -> Any:
    return _horner(builder, builder.fmul(t, t), _COSINE)


# The formulas, of a squared distance or an inner product x and a shape s. `real` gives a number x's type.
# They use only what `with_primitives` can replace, as PyTorch runs them too.


@compiled(inner=True)
def _gaussian(x: Any, s: Any, real: Any) -> Any:
    return _exp2(real(-0.5 * _LOG2_E) * x)


@compiled(inner=True)
def _exponential(x: Any, s: Any, real: Any) -> Any:
    return _exp2(real(-_LOG2_E) * sqrt(abs(x)))


@compiled(inner=True)
def _cauchy(x: Any, s: Any, real: Any) -> Any:
    return real(1.0) / (real(1.0) + x)


@compiled(inner=True)
def _linear_t(x: Any, s: Any, real: Any) -> Any:
    return real(1.0) / (real(1.0) + sqrt(abs(x)))


@compiled(inner=True)
def _generalized_t(x: Any, s: Any, real: Any) -> Any:
    return real(1.0) / (real(1.0) + _exp2(real(0.5) * s * _log2(abs(x))) * real(x > 0))


@compiled(inner=True)
def _multiquadric(x: Any, s: Any, real: Any) -> Any:
    return real(1.0) / sqrt(real(1.0) + abs(x))


@compiled(inner=True)
def _squared_cauchy(x: Any, s: Any, real: Any) -> Any:
    base = real(1.0) + real(0.25) * x
    return real(1.0) / (base * base)


@compiled(inner=True)
def _rational(x: Any, s: Any, real: Any) -> Any:
    u = min(x * real(0.5 / s), real(1e37))
    base = real(1.0) + u
    # Adding back what rounding 1 + u lost keeps a large shape from magnifying it.
    return _exp2(-s * (_log2(base) + real(_LOG2_E) * (u - (base - real(1.0))) / base))


@compiled(inner=True)
def _matern(x: Any, s: Any, real: Any) -> Any:
    r = sqrt(min(s * abs(x), real(1e6)))  # Of order s / 2, for an s of 3 or 5.
    return (real(1.0) + r * (real(1.0) + real((s - 3) / 6) * r)) * _exp2(real(-_LOG2_E) * r)


@compiled(inner=True)
def _low_polynomial(x: Any, s: Any, real: Any) -> Any:
    base, one = real(1.0) + x, real(1.0)
    return base * (base if s > 1 else one) * (base if s > 2 else one) * (base if s > 3 else one)


@compiled(inner=True)
def _polynomial(x: Any, s: Any, real: Any) -> Any:
    return (real(1.0) + x) ** int(s)


def _wave(x: Any, s: Any, real: Any) -> Any:
    return cos(_TURN * (x - floor(x + 0.5)))


_FORMULAS: tuple[Any, ...] = (_gaussian, _exponential, _cauchy, _linear_t, _generalized_t, _multiquadric)
_FORMULAS += (_squared_cauchy, _rational, _matern, _low_polynomial, _polynomial, _wave)


def with_primitives(formula: int, primitives: dict[str, Any]) -> Callable[[Any, Any, Any], Any]:
    """A formula that calls another library's elementary functions."""
    function = getattr(_FORMULAS[formula], "py_func", _FORMULAS[formula])
    return FunctionType(function.__code__, globals() | primitives)


@compiled
def apply_formula(formula: int, shape: float, x: Floats) -> None:
    """Overwrite x with the formula's values. Each has a loop of its own, which can then be vectorised."""
    real = x.dtype.type
    s = real(shape)
    if formula == GAUSSIAN:
        for j in range(len(x)):
            x[j] = _gaussian(x[j], s, real)
    elif formula == EXPONENTIAL:
        for j in range(len(x)):
            x[j] = _exponential(x[j], s, real)
    elif formula == CAUCHY:
        for j in range(len(x)):
            x[j] = _cauchy(x[j], s, real)
    elif formula == LINEAR_T:
        for j in range(len(x)):
            x[j] = _linear_t(x[j], s, real)
    elif formula == GENERALIZED_T:
        for j in range(len(x)):
            x[j] = _generalized_t(x[j], s, real)
    elif formula == MULTIQUADRIC:
        for j in range(len(x)):
            x[j] = _multiquadric(x[j], s, real)
    elif formula == SQUARED_CAUCHY:
        for j in range(len(x)):
            x[j] = _squared_cauchy(x[j], s, real)
    elif formula == RATIONAL:
        for j in range(len(x)):
            x[j] = _rational(x[j], s, real)
    elif formula == MATERN:
        for j in range(len(x)):
            x[j] = _matern(x[j], s, real)
    elif formula == LOW_POLYNOMIAL:
        for j in range(len(x)):
            x[j] = _low_polynomial(x[j], s, real)
    elif formula == POLYNOMIAL:
        for j in range(len(x)):
            x[j] = _polynomial(x[j], s, real)


# The set kernel.


@compiled(reorder=True)
def augment(points: Floats, center: Floats, scale: float, left: bool, out: Floats) -> None:
    """Rows (a, ‖a‖², 1) on the `left` and (-2b, 1, ‖b‖²) on the right, whose products are ‖a - b‖²."""
    d = points.shape[1]
    factor = scale if left else -2 * scale
    for i in range(len(points)):
        norm = 0.0
        for k in range(d):
            offset = points[i, k] - center[k]
            out[i, k] = offset * factor
            norm += offset * offset
        out[i, d], out[i, d + 1] = (norm * scale * scale, 1.0) if left else (1.0, norm * scale * scale)


@intrinsic
def _differences(_context: Any, left: Any, across: Any, tile: Any) -> Any:
    """Squared distances from `ROWS` rows of `left` to the columns of `across`, with no matrix product.

    Each row's sums stay in vector registers while the coordinates go by, which the compiler would not
    arrange from plain loops. `across` and `tile` are equally wide: a multiple of `LANES`.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        a, b, out = (
            context.make_array(t)(context, builder, v) for t, v in zip(signature.args, args, strict=True)
        )
        n_bits = 1024 if get_host_cpu_features().get("avx512f") else 512
        vector = ir.VectorType(context.get_value_type(tile.dtype), n_bits // tile.dtype.bitwidth)
        (d, width), stride = cgutils.unpack_tuple(builder, b.shape), builder.extract_value(a.shape, 1)

        def at(array: Any, row: Any, row_length: Any, column: Any, kind: Any = vector) -> Any:
            pointer = builder.gep(array.data, [builder.add(builder.mul(row, row_length), column)])
            return builder.bitcast(pointer, kind.as_pointer())

        def spread(value: Any) -> Any:
            first = builder.insert_element(vector(None), value, ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), vector.count)(None))

        with cgutils.for_range_slice(builder, d.type(0), width, d.type(vector.count)) as (j, _):
            sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in range(ROWS)]
            with cgutils.for_range(builder, d) as loop:
                others = builder.load(at(b, loop.index, width, j), align=4)
                for i, total in enumerate(sums):
                    own = builder.load(at(a, d.type(i), stride, loop.index, vector.element))
                    gap = builder.fsub(others, spread(own))
                    square = builder.fmul(gap, gap, flags=["contract"])
                    builder.store(builder.fadd(builder.load(total), square, flags=["contract"]), total)
            for i, total in enumerate(sums):
                builder.store(builder.load(total), at(out, d.type(i), width, j), align=4)

    return types.void(left, across, tile), emit


@compiled(reorder=True, inner=True)
def _mend_near_pairs(point: Floats, others: Floats, scale: float, norm: float, row: Floats) -> None:
    """Recompute the squared distances at which the matrix product has cancelled, or overflowed."""
    limit, found = row.dtype.type(_NEAR * norm), False
    for j in range(len(row)):
        found |= not row[j] > limit
    if found:
        for j in range(len(row)):
            if not row[j] > limit:
                total = 0.0
                for k in range(len(point)):
                    total += ((point[k] - others[j, k]) * scale) ** 2
                row[j] = total


@compiled(inner=True)
def _aligned_zeros(n: int, like: Floats) -> Floats:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    spare = np.zeros(n + 16, like.dtype)
    return spare[-np.int64(spare.ctypes.data) % 64 // spare.itemsize :][:n]


@compiled(inner=True)
def _drain(sums: Floats, weights: Floats, ends: Ints, out: Floats) -> None:
    """Move points' weighted sums into the totals of their bags, which stop at `ends`."""
    j = np.uint64(0)
    for bag in range(len(ends)):
        total = 0.0
        while j < ends[bag]:
            total += sums[j] * weights[j]
            j += np.uint64(1)
        out[bag] += total
    for k in range(len(sums)):
        sums[k] = 0


@compiled
def set_kernel_block(
    formula: int,
    shape: float,
    scale: float,
    a: tuple[Floats, Floats, Floats, Ints, Ints],
    b: tuple[Floats, Floats, Floats, Ints, Ints],
    by_differences: bool,
    trusted_norm: float,
    pairs: int,
    height: int,
    width: int,
    out: Floats,
) -> None:
    """Add the weighted kernel sums between two runs of bags to `out`, one tile of this size at a time.

    A run is (points, augmented points, weights, each point's bag, offsets). Products are taken as they are
    for points whose squared norm is below `trusted_norm`. `pairs` says which entries of `out` are needed.
    """
    a_points, left, a_weights, a_bag, a_offsets = a
    b_points, right, b_weights, b_bag, b_offsets = b
    d, real = a_points.shape[1], left.dtype.type
    flat = _aligned_zeros(min(height, len(left)) * min(width, len(right) + LANES), left)
    for start in range(0, len(b_points), width):
        stop = min(start + width, len(b_points))
        n, first, last = stop - start, b_bag[start], b_bag[stop - 1]
        padded = -(-n // LANES) * LANES if by_differences else n
        sums, weights, ends = (
            _aligned_zeros(padded, left),
            b_weights[start:stop],
            np.empty(last + 1 - first, np.uint64),
        )
        for k in range(len(ends)):
            ends[k] = min(b_offsets[first + k + 1], stop) - start
        depth = d if by_differences else 0
        across = _aligned_zeros(depth * padded, left).reshape(depth, padded)
        for j in range(n):
            for k in range(len(across)):
                across[k, j] = real(-0.5) * right[start + j, k]
        begin, end = (
            a_offsets[first] if pairs == OWN_PAIRS else 0,
            len(a_points) if pairs == ALL_PAIRS else stop,
        )
        for top in range(begin, end, height):
            bottom = min(top + height, end)
            tile = flat[: (bottom - top) * padded].reshape(bottom - top, padded)
            if by_differences:
                _differences(left[top:], across, tile)  # type: ignore[call-arg]
            else:
                np.dot(left[top:bottom], right[start:stop].T, tile)
                for i in range(top, bottom):
                    if left[i, d] >= trusted_norm:
                        _mend_near_pairs(a_points[i], b_points[start:stop], scale, left[i, d], tile[i - top])
            for i in range(top, bottom):
                if (i - top) % ROWS == 0:
                    apply_formula(formula, shape, tile[i - top : i - top + ROWS].reshape(-1))
                row, weight, bag = tile[i - top], real(a_weights[i]), a_bag[i]
                for j in range(padded):
                    sums[j] += weight * row[j]
                # A bag's pairs with its own earlier points stand for their mirror images too.
                earlier = pairs != ALL_PAIRS and i < start and bag == first
                if (
                    i + 1 == end
                    or a_bag[i + 1] != bag
                    or (i + 1 - a_offsets[bag]) % _RUN == 0
                    or (earlier and i + 1 == start)
                ):
                    for j in range(np.int64(ends[0]) if earlier else 0):
                        sums[j] *= 2
                    _drain(sums, weights, ends, out[bag, first:])


@compiled
def store_block(block: Floats, row: int, column: int, mirror: bool, gram: Floats) -> None:
    """Copy a block into `gram`; with `mirror`, its part above the diagonal goes below it as well."""
    for i in range(block.shape[0]):
        source, target = block[i], gram[row + i, column:]
        for j in range(len(source)):
            target[j] = source[j]
    for top in range(0, block.shape[0] if mirror else 0, 16):
        for j in range(block.shape[1]):
            target = gram[column + j, row + top :]
            for i in range(min(16, min(block.shape[0], column + j - row) - top)):
                target[i] = block[top + i, j]


@compiled(reorder=True)
def add_weighted(points: Floats, weights: Floats, bag_of: Ints, out: Floats) -> None:
    """Add each point, times its weight, to its bag's row of `out`."""
    for i in range(len(points)):
        point, total, weight = points[i], out[bag_of[i]], weights[i]
        for k in range(len(point)):
            total[k] += weight * point[k]


# Fourier features.


@compiled
def fourier_block(
    points: Floats, weights: Floats, bag_of: Ints, frequencies: Floats, buffer: Floats, out: Floats
) -> None:
    """Add each bag's weighted sums of cos and sin of 2π·points·frequencies to the two halves of `out`."""
    real, (height, n) = np.float32, buffer.shape
    squares, products = np.zeros(n, real), np.zeros(n, real)
    mass, n_terms = 0.0, 0
    for top in range(0, len(points), height):
        bottom = min(top + height, len(points))
        np.dot(points[top:bottom], frequencies, buffer[: bottom - top])
        for i in range(top, bottom):
            weight, turns = real(weights[i]), buffer[i - top]
            for j in range(n):
                # Half angles need shorter polynomials: cos 2a = 1 - 2 sin² a and sin 2a = 2 sin a cos a.
                t = turns[j] - np.rint(turns[j])
                sine = _sin_pi(t)
                squares[j] += weight * sine * sine
                products[j] += weight * sine * _cos_pi(t)
            mass, n_terms = mass + weights[i], n_terms + 1
            if i + 1 == len(points) or bag_of[i + 1] != bag_of[i] or n_terms == _RUN:
                cosines, sines = out[bag_of[i], :n], out[bag_of[i], n:]
                for j in range(n):
                    cosines[j] += mass - 2 * squares[j]
                    sines[j] += 2 * products[j]
                    squares[j] = products[j] = 0
                mass, n_terms = 0.0, 0
