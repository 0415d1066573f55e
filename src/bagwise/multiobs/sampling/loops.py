"""Compiled loops of the neighbour search, the matching and the local polynomials.

The k-d tree is implicit: node i has children 2i + 1 and 2i + 2, which halve its span of the sorted points.
Points carry marks, and a search passes over those with the query's mark: its own group, or the rows that a
matching has used. A node whose points all have one mark carries it too, and is skipped whole.
"""

import numpy as np

from bagwise.data.arrays import Floats, Ints
from bagwise.runtime.compiled import compiled

# Sorted points (d, n), each node's span and split column (n_nodes, 3) and each node's box (n_nodes, 2, d).
type Tree = tuple[Floats, Ints, Floats]
# The marks of the sorted points and of the nodes.
type Marks = tuple[Ints, Ints]
# The best points' squared distances and positions, the stack's bounds and nodes, and a leaf's distances.
type Scratch = tuple[Floats, Ints, Floats, Ints, Floats]

MIXED = -1
OPEN, USED = 0, 1


@compiled(inner=True)
def _partition(keys: Floats, order: Ints, low: int, high: int, middle: int) -> None:
    """Quickselect on [low, high), without branches on the keys. Ties cost one more pass at most."""
    while high - low > 1:
        a, b, c = keys[low], keys[middle], keys[high - 1]
        pivot = max(min(a, b), min(max(a, b), c))
        for ties_too in range(2):
            cut = np.uint64(low)
            for i in range(low, high):
                at = np.uint64(i)
                key, point = keys[at], order[at]
                keys[at], order[at] = keys[cut], order[cut]
                keys[cut], order[cut] = key, point
                cut += np.uint64((key < pivot) | ((key == pivot) & (ties_too == 1)))
            if np.int64(cut) > low:
                break
        if middle >= np.int64(cut):
            low = np.int64(cut)  # type: ignore[assignment]
        elif ties_too:
            return
        else:
            high = np.int64(cut)  # type: ignore[assignment]


@compiled
def split_nodes(points: Floats, order: Ints, spans: Ints, keys: Floats) -> None:
    """Fill `spans` and permute `order`, halving each node along the column that varies most in a sample."""
    for node in range(len(spans) // 2):
        start, stop = spans[node, 0], spans[node, 1]
        step, widest, column = (
            1 + (stop - start) // min(48, 6 + (stop - start) // 16),
            0.0,
            node % points.shape[1],
        )
        for c in range(points.shape[1]):
            count, total, squares = 0, 0.0, 0.0
            for i in range(start, stop, step):
                offset = points[order[i], c] - points[order[start], c]
                count, total, squares = count + 1, total + offset, squares + offset * offset
            if squares - total * total / count > widest:
                widest, column = squares - total * total / count, c
        for i in range(start, stop):
            keys[i] = points[order[i], column]
        middle, spans[node, 2] = (start + stop) // 2, column
        _partition(keys, order, start, stop, middle)
        spans[2 * node + 1, 0], spans[2 * node + 1, 1] = start, middle
        spans[2 * node + 2, 0], spans[2 * node + 2, 1] = middle, stop


@compiled(inner=True)
def _search(
    tree: Tree, marks: Marks, query: Floats, mark: int, home: int, limit: float, budget: int, scratch: Scratch
) -> int:
    """Leave the nearest points below the squared distance `limit` in `scratch`; return their number.

    Ties are broken from position `home` on, so that tied queries do not all choose the same points.
    The search ends after `budget` leaves, unless it has no limit and is still short of points.
    """
    (points, spans, boxes), (point_marks, node_marks) = tree, marks
    distances, found, bounds, nodes, squares = scratch
    k, n_found, top, worst = len(found), 0, 1, limit
    bounds[0], nodes[0] = 0.0, 0
    while top > 0 and (budget > 0 or worst == np.inf):
        top -= 1
        node = nodes[top]
        if bounds[top] >= worst:
            continue
        # While one child is out of reach in the column of the split alone, no box need be measured.
        while node < len(spans) // 2 and worst < np.inf:
            c = spans[node, 2]
            above, below = query[c] - boxes[2 * node + 1, 1, c], boxes[2 * node + 2, 0, c] - query[c]
            if max(above, below, 0.0) ** 2 < worst:
                break
            node = 2 * node + 1 + int(above > below)
        if node_marks[node] == mark:
            continue
        if node < len(spans) // 2:
            left, right, to_left, to_right = 2 * node + 1, 2 * node + 2, 0.0, 0.0
            for c in range(len(query)):
                to_left += max(boxes[left, 0, c] - query[c], query[c] - boxes[left, 1, c], 0.0) ** 2
                to_right += max(boxes[right, 0, c] - query[c], query[c] - boxes[right, 1, c], 0.0) ** 2
            left_first = int(to_left < to_right or (to_left == to_right and home < spans[right, 0]))
            nodes[top + left_first], bounds[top + left_first] = left, to_left
            nodes[top + 1 - left_first], bounds[top + 1 - left_first] = right, to_right
            top += 2
            continue
        budget -= 1
        start, size = np.uint64(spans[node, 0]), np.uint64(spans[node, 1] - spans[node, 0])
        for c in range(len(query)):
            x = query[c]
            for j in range(size):
                squares[j] = (squares[j] if c else 0.0) + (points[c, start + j] - x) ** 2
        at = np.uint64(np.uint32(home) % np.uint32(size))
        for _ in range(size):
            at = at + np.uint64(1) if at + np.uint64(1) < size else np.uint64(0)
            distance, i = squares[at], start + at
            if distance < worst and point_marks[i] != mark:
                n_found = min(n_found + 1, k)
                slot = n_found - 1
                while slot > 0 and distances[slot - 1] > distance:
                    distances[slot], found[slot] = distances[slot - 1], found[slot - 1]
                    slot -= 1
                distances[slot], found[slot] = distance, i
                if n_found == k:
                    worst = distances[k - 1]
    return n_found


@compiled
def find_nearest(
    tree: Tree,
    marks: Marks,
    queries: tuple[Floats, Ints, Ints],
    limit: float,
    budget: int,
    scratch: Scratch,
    distances: Floats,
    found: Ints,
) -> None:
    """Search for each of the queries, given as (points, marks, homes)."""
    points, own_marks, homes = queries
    for q in range(len(points)):
        for slot in range(_search(tree, marks, points[q], own_marks[q], homes[q], limit, budget, scratch)):
            distances[q, slot], found[q, slot] = scratch[0][slot], scratch[1][slot]


@compiled(inner=True)
def _set_mark(spans: Ints, marks: Marks, position: int, mark: int) -> None:
    """Mark a point as open or used; a node is used when all of its points are."""
    point_marks, node_marks = marks
    point_marks[position] = mark
    # Leaves differ in size by one point at most, so proportion finds the leaf or one beside it.
    node = len(spans) // 2 + position * (len(spans) // 2 + 1) // len(point_marks)
    while not spans[node, 0] <= position < spans[node, 1]:
        node += 1 if position >= spans[node, 1] else -1
    for i in range(spans[node, 0], spans[node, 1]):
        mark = min(mark, point_marks[i])
    while node_marks[node] != mark:
        node_marks[node] = mark
        if node > 0:
            node = (node - 1) // 2
            mark = min(node_marks[2 * node + 1], node_marks[2 * node + 2])


@compiled
def match_greedily(
    tree: Tree,
    taken: Marks,
    queries: tuple[Floats, Ints, Ints],
    limit: float,
    budget: int,
    scratch: Scratch,
    matches: Ints,
) -> None:
    """Give each anchor without a match the nearest point within the limit that is not taken."""
    anchors, used, homes = queries
    for a in range(len(anchors)):
        if matches[a] < 0 and _search(tree, taken, anchors[a], used[a], homes[a], limit, budget, scratch):
            matches[a] = scratch[1][0]
            _set_mark(tree[1], taken, matches[a], used[a])


@compiled
def augment_matching(
    tree: Tree,
    taken: Marks,
    seen: Marks,
    queries: tuple[Floats, Ints, Ints],
    limit: float,
    budget: int,
    scratch: Scratch,
    matches: Ints,
    work: Ints,
) -> None:
    """Grow a matching to a maximum one by breadth-first augmenting paths, never listing the edges.

    No later path can pass through the points that a failed search saw, so they stay marked as seen.
    The rows of `work` are each point's anchor, the anchor from which each point was seen, and a queue.
    """
    (anchors, used, homes), owners, sources, queue = queries, work[0], work[1], work[2]
    for first in range(len(anchors)):
        a, head, tail = first, 0, 0
        while matches[first] < 0:
            if not _search(tree, seen, anchors[a], used[a], homes[a], limit, budget, scratch):
                if head == tail:
                    break
                a, head = owners[queue[head]], head + 1
                continue
            point = scratch[1][0]
            sources[point], queue[tail], tail = a, point, tail + 1
            _set_mark(tree[1], seen, point, used[a])
            if owners[point] < 0:
                _set_mark(tree[1], taken, point, used[a])
                while point >= 0:
                    a = sources[point]
                    owners[point], matches[a], point = a, point, matches[a]
                for i in range(tail):
                    _set_mark(tree[1], seen, queue[i], used[a] - 1)


@compiled(reorder=True)
def cancel_slopes(
    points: Floats, rows: Ints, neighbors: Ints, terms: Ints, weights: Floats, basis: Floats
) -> None:
    """The least weights, summing to one, with which neighbours reproduce each polynomial term at a row.

    A term (a, b) is the product of the offsets in columns a and b, or with b < 0 the offset in a. Terms are
    orthogonalised one by one, and those that the neighbours barely span are passed over.
    """
    k = neighbors.shape[1]
    for q in range(len(rows)):
        for j in range(k):
            weights[q, j], basis[0, j] = 1 / k, k**-0.5
        rank = 1
        for t in range(len(terms)):
            a, b, size, miss = terms[t, 0], terms[t, 1], 0.0, 0.0
            for j in range(k):
                value = points[neighbors[q, j], a] - points[rows[q], a]
                if b >= 0:
                    value *= points[neighbors[q, j], b] - points[rows[q], b]
                basis[rank, j], size, miss = value, size + value * value, miss + weights[q, j] * value
            for r in range(rank):
                overlap = 0.0
                for j in range(k):
                    overlap += basis[r, j] * basis[rank, j]
                for j in range(k):
                    basis[rank, j] -= overlap * basis[r, j]
            left = 0.0
            for j in range(k):
                left += basis[rank, j] ** 2
            if left > 1e-6 * size and miss * miss < 4 * left:
                for j in range(k):
                    weights[q, j] -= miss / left * basis[rank, j]
                    basis[rank, j] *= left**-0.5
                rank += 1
