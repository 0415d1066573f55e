"""The compiled loops that grow extremely randomised trees."""

import numpy as np

from bagwise.data.arrays import Array, Floats, Ints
from bagwise.runtime.compiled import compiled

_TILE = 256
# Indices are cast to unsigned types throughout, which spares the test for negative ones.


@compiled(inner=True)
def _set_ranges(bits: Ints, rows: Ints, first: int, ranges: Ints) -> None:
    """Write the lowest and highest value of each column of the window that starts at `first`."""
    for j in range(ranges.shape[1]):
        ranges[0, j], ranges[1, j] = 2**31 - 1, -(2**31)
    for row in rows:
        for j in range(ranges.shape[1]):
            x = bits[row, np.uint64(first + j)]
            ranges[0, j], ranges[1, j] = min(x, ranges[0, j]), max(x, ranges[1, j])


@compiled(inner=True)
def _sum_along_window(
    X: Floats, y: Floats, weights: Floats, rows: Ints, first: int, mean: Floats, work: Floats
) -> None:
    """For the right side of each cut: its count, its weight, and the squares of its sums of residuals."""
    cuts, counts, masses, sums, squares = work[0], work[1], work[2], work[3], work[4]
    zero, one = np.float32(0), np.float32(1)
    for target in range(y.shape[1]):
        for j in range(len(cuts)):
            counts[j], masses[j], sums[j] = 0, 0, 0
        for row in rows:
            weight = np.float32(weights[row])
            pull = np.float32(weights[row] * (y[row, target] - mean[target]))
            for j in range(len(cuts)):
                right = one if X[row, np.uint64(first + j)] > cuts[j] else zero
                counts[j] += right
                masses[j] += right * weight
                sums[j] += right * pull
        for j in range(len(cuts)):
            squares[j] = sums[j] * sums[j] + (squares[j] if target else zero)


@compiled(inner=True, reorder=True)
def _sum_along_rows(
    X: Floats, y: Floats, weights: Floats, rows: Ints, first: int, mean: Floats, work: Floats
) -> None:
    """The same from a tile of rows at a time, which is quicker for many targets."""
    width, n_lines = work.shape[1], y.shape[1] + 2
    sides, lines = np.empty((width, _TILE), np.float32), np.empty((n_lines, _TILE), np.float32)
    sums = np.empty((width, n_lines), np.float32)
    for start in range(0, len(rows), _TILE):
        n = min(_TILE, len(rows) - start)
        for i in range(n):
            row = rows[np.uint64(start + i)]
            lines[0, i], lines[1, i] = 1, weights[row]
            for target in range(y.shape[1]):
                lines[np.uint64(2 + target), i] = weights[row] * (y[row, target] - mean[target])
            for j in range(width):
                sides[j, i] = X[row, np.uint64(first + j)] > work[0, j]
        for j in range(width):
            for line in range(n_lines):
                total = sums[j, line] if start else np.float32(0)
                for i in range(n):
                    total += sides[j, i] * lines[line, i]
                sums[j, line] = total
    for j in range(width):
        work[1, j], work[2, j], work[4, j] = sums[j, 0], sums[j, 1], 0
        for line in range(2, n_lines):
            work[4, j] += sums[j, line] * sums[j, line]


@compiled(inner=True)
def _best_cut(n_rows: int, mass: float, min_leaf: int, work: Floats) -> int:
    """The column of the window whose cut lowers the squared error most, or -1."""
    counts, masses, squares, total = work[1], work[2], work[4], np.float32(mass)
    best, best_gain, slack = -1, np.float32(-1), np.float32(1e-6) * total
    for j in range(len(counts)):
        gain = squares[j] / ((masses[j] + slack) * (abs(total - masses[j]) + slack))
        valid = (counts[j] >= min_leaf) & (counts[j] <= n_rows - min_leaf) & (gain > best_gain)
        best, best_gain = (j if valid else best), (gain if valid else best_gain)
    return best


@compiled(inner=True)
def _set_mean(y: Floats, weights: Floats, rows: Ints, mean: Floats) -> float:
    """Write the rows' weighted mean label, and return their weight; or zero, if their labels are equal."""
    differ, mass = False, 0.0
    for target in range(len(mean)):
        mean[target] = 0
    for row in rows:
        mass += weights[row]
        for target in range(len(mean)):
            mean[target] += weights[row] * y[row, target]
    for target in range(len(mean)):
        mean[target] /= mass
    for row in rows:
        for target in range(len(mean)):
            differ |= y[row, target] != y[rows[0], target]
        if differ:
            return mass
    return 0.0


@compiled
def grow_tree(
    X: Floats, y: Floats, weights: Floats, rows: Ints, min_leaf: int, uniforms: Floats, work: Floats,
    bits: tuple[Ints, Ints], nodes: tuple[Array, ...], n_nodes: int, n_leaves: int,
) -> tuple[int, int]:  # fmt: skip
    """Append one extremely randomised tree to the node arrays, and return their new lengths.

    A node's candidates are a window of `work.shape[1]` neighbouring columns, which vectorises; the
    caller shuffles the columns and repeats the first `width - 1` at the end. `rows` is reordered.
    `bits` views X and `work` as integers, whose extremes vectorise; X must have one negative value at most.
    """
    (features, thresholds, children, leaves), width = nodes, work.shape[1]
    n_columns = X.shape[1] - width + 1
    stack = np.empty((len(rows) + 1, 4), np.int64)
    stack[0, 0], stack[0, 1], stack[0, 2], stack[0, 3] = 0, len(rows), -1, 0
    depth, state = 1, int(uniforms[0] * 2**24)
    while depth:
        depth -= 1
        start, stop, parent, side = stack[depth, 0], stack[depth, 1], stack[depth, 2], stack[depth, 3]
        here, mean, best, first = rows[start:stop], leaves[n_leaves], -1, 0
        mass = _set_mean(y, weights, here, mean)
        if mass > 0 and len(here) >= 2 * min_leaf:
            state = (state * 48271 + 11) % 2147483647
            for skip in range(0, n_columns, width):
                first = (state + skip) % n_columns
                _set_ranges(bits[0], here, first, bits[1])
                draw = (state // n_columns + skip) % (len(uniforms) - width)
                for j in range(width):
                    work[0, j] += uniforms[draw + j] * (work[1, j] - work[0, j])
                if y.shape[1] > 3 and len(here) > 16 and width <= 32:
                    _sum_along_rows(X, y, weights, here, first, mean, work)
                else:
                    _sum_along_window(X, y, weights, here, first, mean, work)
                best = _best_cut(len(here), mass, min_leaf, work)
                if best >= 0:
                    break
        if parent >= 0:
            children[parent, side] = n_nodes if best >= 0 else ~n_leaves
        if best < 0:
            n_leaves += 1
            continue
        features[n_nodes], thresholds[n_nodes], n_low = first + best, work[0, best], 0
        for i in range(len(here)):
            row = here[i]
            here[i], here[n_low] = here[n_low], row
            n_low += X[row, first + best] <= work[0, best]
        for side in range(2):
            stack[depth, 0], stack[depth, 1] = (start + n_low, stop) if side else (start, start + n_low)
            stack[depth, 2], stack[depth, 3] = n_nodes, side
            depth += 1
        n_nodes += 1
    return n_nodes, n_leaves
