"""Sums of decision trees as node arrays, whoever grew them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bagwise.data.arrays import Array, Floats, Ints
from bagwise.predictors.base import is_array, require
from bagwise.runtime.compiled import compiled
from bagwise.runtime.threads import thread_map

_ROWS_PER_DESCENT = 2048
# How a node sends a row left.
AT_MOST, AT_MOST_OR_MISSING, IN_SET = 0, 1, 2


# Indices are cast to unsigned types in the loops, which spares the test for negative ones.
@compiled(inner=True)
def _is_in_set(code: float, number: int, bounds: Ints, bits: Ints) -> bool:
    if not 0 <= code < 32 * (bounds[number + 1] - bounds[number]):
        return False
    return (bits[bounds[number] + int(code) // 32] >> (int(code) % 32)) & 1 == 1


@compiled
def add_trees(X: Floats, roots: Ints, outputs: Ints, nodes: tuple[Array, ...], totals: Floats) -> None:
    """Add each tree's leaf to `totals`. Rows descend together, so that no branch waits on a comparison.

    X is one block of rows: enough to reuse a tree while it is in cache, and few enough to stay there.
    """
    features, thresholds, rules, children, leaves, bounds, bits = nodes
    n_rows, width, cells = len(X), np.uint64(X.shape[1]), X.ravel()
    active, at_node, reached = (
        np.empty(n_rows, np.uint32),
        np.empty(n_rows, np.int32),
        np.empty(n_rows, np.int32),
    )
    has_rules = len(bounds) > 1
    for value in cells:
        has_rules |= value != value
    for tree in range(len(roots)):
        for row in range(n_rows):
            active[row], at_node[row], reached[row] = row, roots[tree], roots[tree]
        n_active = n_rows if roots[tree] >= 0 else 0
        while n_active:
            n_left = np.uint64(0)
            for slot in range(n_active):
                at, node = active[np.uint64(slot)], np.uint32(at_node[np.uint64(slot)])
                value = cells[np.uint64(at) * width + np.uint64(np.uint32(features[node]))]
                right = value > thresholds[node]
                if has_rules:
                    if rules[node] == IN_SET:
                        right = not _is_in_set(value, int(thresholds[node]), bounds, bits)
                    elif value != value:
                        right = rules[node] == AT_MOST
                child = children[node, np.uint32(right)]
                active[n_left], at_node[n_left], reached[at] = at, child, child
                n_left += np.uint64(child >= 0)
            n_active = np.int64(n_left)  # type: ignore[assignment]
        for column in range(leaves.shape[1]):
            for row in range(n_rows):
                totals[row, outputs[tree] + column] += leaves[np.uint32(~reached[row]), column]


def _within(values: Array, low: int, high: int) -> bool:
    return bool(((values >= low) & (values < high)).all())


@dataclass(frozen=True, eq=False)
class TreeEnsemble:
    """The intercept plus one leaf of each tree.

    A root or child i >= 0 is a node, and i < 0 is row ~i of `leaves`, which tree t adds to the outputs
    from `outputs[t]` on. A node sends a row left by its rule. For a rule on categories the
    threshold is a set's number s, whose bit mask is `set_bits[set_bounds[s] : set_bounds[s + 1]]`.
    """

    n_features: int
    intercept: Floats
    roots: Ints
    outputs: Ints
    features: Ints
    thresholds: Floats
    rules: Ints
    children: Ints
    leaves: Floats
    set_bounds: Ints
    set_bits: Ints

    def __post_init__(self) -> None:
        self._check_shapes()
        n_nodes, (n_leaves, width) = len(self.features), self.leaves.shape
        require(_within(self.features, 0, self.n_features), self, "a split's column does not exist")
        require(_within(self.outputs, 0, len(self.intercept) - width + 1), self, "a tree has no output")
        require(_within(self.roots, -n_leaves, n_nodes), self, "a root does not exist")
        require(_within(self.children, -n_leaves, n_nodes), self, "a child does not exist")
        descends = (self.children < 0) | (self.children > np.arange(n_nodes)[:, None])
        require(descends.all(), self, "a child precedes its parent")
        sets = self.thresholds[self.rules == IN_SET]
        require(_within(sets, 0, len(self.set_bounds) - 1), self, "a set of categories does not exist")
        require(_within(self.set_bounds, 0, len(self.set_bits) + 1), self, "a set of categories is cut off")

    def _check_shapes(self) -> None:
        require(isinstance(self.n_features, int), self, "n_features")
        require(is_array(self.roots, np.int32, None), self, "roots")
        require(is_array(self.features, np.int32, None), self, "features")
        shapes = {
            "intercept": (np.float64, None),
            "outputs": (np.int32, len(self.roots)),
            "thresholds": (np.float64, len(self.features)),
            "rules": (np.uint8, len(self.features)),
            "children": (np.int32, len(self.features), 2),
            "leaves": (np.float64, None, None),
            "set_bounds": (np.int64, None),
            "set_bits": (np.uint32, None),
        }
        for name, (dtype, *shape) in shapes.items():
            require(is_array(getattr(self, name), dtype, *shape), self, name)  # type: ignore[arg-type]

    def predict(self, X: Floats, n_jobs: int | None = 1) -> Floats:
        X = np.require(X, np.float64, ["C", "W"])
        if X.ndim != 2 or X.shape[1] != self.n_features:
            raise ValueError(f"The trees were fitted on {self.n_features} columns; X has shape {X.shape}.")
        totals = np.full((len(X), len(self.intercept)), self.intercept)
        nodes = (self.features, self.thresholds, self.rules, self.children, self.leaves)
        arrays = (self.roots, self.outputs, (*nodes, self.set_bounds, self.set_bits))
        if len(X) <= _ROWS_PER_DESCENT:
            add_trees(X, *arrays, totals)
        else:
            parts = [slice(start, start + _ROWS_PER_DESCENT) for start in range(0, len(X), _ROWS_PER_DESCENT)]
            thread_map(lambda part: add_trees(X[part], *arrays, totals[part]), parts, n_jobs)
        return totals


def sum_trees(parts: Sequence[TreeEnsemble], weights: Sequence[float] | Floats) -> TreeEnsemble:
    """One ensemble that is the weighted sum of several, whose leaves must be equally wide."""
    n_nodes = n_leaves = n_sets = n_words = 0
    roots, children, thresholds, bounds = [], [], [], []
    for part in parts:
        roots.append(np.where(part.roots < 0, part.roots - n_leaves, part.roots + n_nodes))
        children.append(np.where(part.children < 0, part.children - n_leaves, part.children + n_nodes))
        thresholds.append(part.thresholds + n_sets * (part.rules == IN_SET))
        bounds.append(part.set_bounds[1:] + n_words)
        n_nodes, n_leaves = n_nodes + len(part.features), n_leaves + len(part.leaves)
        n_sets, n_words = n_sets + len(part.set_bounds) - 1, n_words + len(part.set_bits)
    return TreeEnsemble(
        n_features=parts[0].n_features,
        intercept=np.asarray(weights) @ np.stack([part.intercept for part in parts]),
        roots=np.concatenate(roots),
        outputs=np.concatenate([part.outputs for part in parts]),
        features=np.concatenate([part.features for part in parts]),
        thresholds=np.concatenate(thresholds),
        rules=np.concatenate([part.rules for part in parts]),
        children=np.concatenate(children),
        leaves=np.concatenate([part.leaves * weight for part, weight in zip(parts, weights, strict=True)]),
        set_bounds=np.concatenate([np.zeros(1, np.int64), *bounds]),
        set_bits=np.concatenate([part.set_bits for part in parts]),
    )


def average_trees(parts: Sequence[TreeEnsemble]) -> TreeEnsemble:
    """One ensemble that is the mean of several."""
    return sum_trees(parts, np.full(len(parts), 1 / len(parts)))


@dataclass(frozen=True, eq=False)
class MedianVote:
    """The median, where `forest` gives the mean, of its trees' predictions."""

    forest: TreeEnsemble

    def __post_init__(self) -> None:
        require(isinstance(self.forest, TreeEnsemble), self, "forest")

    @cached_property
    def _side_by_side(self) -> TreeEnsemble:
        n_trees, width = len(self.forest.roots), len(self.forest.intercept)
        outputs = width * np.arange(n_trees, dtype=np.int32)
        return replace(self.forest, intercept=np.zeros(n_trees * width), outputs=outputs)

    def predict(self, X: Floats, n_jobs: int | None = 1) -> Floats:
        n_trees = len(self.forest.roots)
        blocks = np.array_split(X, len(X) * len(self._side_by_side.intercept) // 2**22 + 1)
        votes = (self._side_by_side.predict(b, n_jobs).reshape(len(b), n_trees, -1) for b in blocks)
        return self.forest.intercept + n_trees * np.vstack([np.median(v, axis=1) for v in votes])
