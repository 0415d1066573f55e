"""Cross-fitted extremely randomised trees (Geurts, Ernst and Wehenkel), grown straight into node arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from bagwise.data.arrays import Bools, Floats, Ints
from bagwise.learners.crossfit import (
    CrossFit,
    FoldList,
    HoldOut,
    as_columns,
    folds_cover_rows,
    pool_held_out,
    standardize,
    unit_weights,
)
from bagwise.learners.task import Fit, Task, fit_on
from bagwise.learners.trees.growing import grow_tree
from bagwise.predictors.base import Predictor
from bagwise.predictors.trees import MedianVote, TreeEnsemble, average_trees
from bagwise.runtime.threads import thread_map

# Trees of one batch share an order of the columns, and the side that missing values lie on.
_TREES_PER_BATCH = 10
_MANY_ROWS = 20_000


@dataclass(frozen=True)
class ForestFit(CrossFit[TreeEnsemble]):
    """`batches` holds, for each fold, the trees that never saw its test rows."""

    batches: Sequence[Sequence[TreeEnsemble]]
    folds: FoldList

    def derived(
        self, predictor_of: Callable[[TreeEnsemble], Predictor], X: Floats, n_jobs: int | None
    ) -> Floats:
        """The held-out predictions of something made of the trees. X is what they were fitted on."""

        def predict(fold: int) -> Floats:
            return predictor_of(average_trees(self.batches[fold])).predict(X[self.folds[fold][1]])

        return pool_held_out(len(X), self.folds, thread_map(predict, range(len(self.folds)), n_jobs))


@dataclass(frozen=True)
class _Grower:
    """Columns mapped to [0, 1], which float32 can hold, and standardised labels."""

    X: Floats
    low: Floats
    span: Floats
    incomplete: Bools
    typical: Floats
    y: Floats
    mean: Floats
    scale: Floats
    weights: Floats
    width: int
    min_leaf: int

    def grow(self, rows: Ints, n_trees: int, rng: np.random.Generator) -> TreeEnsemble:
        n_columns = self.X.shape[1]
        order = np.resize(rng.permutation(n_columns), n_columns + self.width - 1).astype(np.int32)
        # Missing values lie beyond one end of the range, so that a cut can set them apart.
        fill = np.where(self.incomplete, rng.choice([-0.25, 1.25], n_columns), self.typical)
        X = self.X.take(rows, axis=0).take(order, axis=1)
        if self.incomplete.any():
            np.copyto(X, fill[order], where=np.isnan(X), casting="same_kind")
        size = n_trees * (len(rows) // self.min_leaf + 1)
        features, thresholds = np.empty(size, np.int32), np.empty(size)
        children, leaves = np.empty((size, 2), np.int32), np.empty((size, self.y.shape[1]))
        labelled = (
            X,
            np.ascontiguousarray(self.y[rows]),
            self.weights[rows],
            np.arange(len(rows), dtype=np.uint32),
            self.min_leaf,
        )
        work, roots, n_nodes, n_leaves = np.empty((5, self.width), np.float32), [], 0, 0
        bits, nodes = (X.view(np.int32), work.view(np.int32)), (features, thresholds, children, leaves)
        for _ in range(n_trees):
            uniforms, root = rng.random(4096 + self.width, dtype=np.float32), n_nodes
            n_nodes, n_leaves = grow_tree(*labelled, uniforms, work, bits, nodes, n_nodes, n_leaves)
            roots.append(root if n_nodes > root else -n_leaves)
        features, thresholds = order[features[:n_nodes]], thresholds[:n_nodes]
        return TreeEnsemble(
            n_features=n_columns,
            intercept=self.mean,
            roots=np.array(roots, np.int32),
            outputs=np.zeros(n_trees, np.int32),
            features=features,
            thresholds=self.low[features] + thresholds * self.span[features],
            rules=(fill[features] <= thresholds).astype(np.uint8),
            children=children[:n_nodes],
            leaves=leaves[:n_leaves] * (self.scale / n_trees),
            set_bounds=np.zeros(1, np.int64),
            set_bits=np.empty(0, np.uint32),
        )


def fit_forest(
    X: Floats,
    y: Floats,
    weights: Floats | None,
    folds: FoldList,
    *,
    n_trees: int = 300,
    max_features: float = 0.33,
    min_leaf: int = 1,
    refit: bool = False,
    random_state: int = 0,
    n_jobs: int | None = None,
) -> ForestFit:
    """About `n_trees` trees, shared out among the folds, for all columns of `y` at once.

    Weights are positive; X may have missing values. For class probabilities, pass one-hot labels. The
    predictor is all these trees, or as many new ones on all rows if `refit` is set or the folds leave rows
    unused.
    """
    weights = unit_weights(weights, len(X))
    low = np.nan_to_num(np.fmin.reduce(X, axis=0)).astype(np.float64)
    span = np.nan_to_num(np.fmax.reduce(X, axis=0)) - low
    unit = ((X - low) / np.where(span > 0, span, 1)).astype(np.float32, order="C")
    width = int(np.clip(round(max_features * X.shape[1]), 1, X.shape[1]))
    labels = standardize(as_columns(y), weights)
    typical = unit.mean(axis=0)
    grower = _Grower(unit, low, span, np.isnan(typical), typical, *labels, weights, width, min_leaf)

    n_batches = -(-n_trees // (len(folds) * _TREES_PER_BATCH))
    batch_size = -(-n_trees // (len(folds) * n_batches))
    jobs = [fold for fold in folds for _ in range(n_batches)]
    n_held_out = len(jobs)
    if refit or not folds_cover_rows(len(X), folds):
        jobs += [(np.arange(len(X)), np.arange(0))] * n_held_out

    def run(number: int) -> tuple[TreeEnsemble, Floats]:
        train, test = jobs[number]
        trees = grower.grow(train, batch_size, np.random.default_rng([random_state, number]))
        return trees, trees.predict(X[test])

    models, predictions = zip(*thread_map(run, range(len(jobs)), n_jobs), strict=True)
    batches = [models[start : start + n_batches] for start in range(0, n_held_out, n_batches)]
    return ForestFit(
        average_trees(models[-n_held_out:]), pool_held_out(len(X), jobs, predictions), batches, folds
    )


@dataclass(frozen=True)
class Forest:
    """Extremely randomised trees that try `breadth` · √d of the d columns at each node.

    Trees cost the same however many folds they are shared among, so they may have `n_folds` of their own.
    """

    min_leaf: int = 1
    breadth: float = 2.5
    n_folds: int | None = None
    refit: bool = False

    def __call__(self, task: Task) -> Fit:
        X, n = task.features["plain"], len(task)
        few = n <= _MANY_ROWS
        folds = task.validation.folds(self.n_folds) if self.n_folds and few else task.folds
        fit = fit_forest(
            X,
            task.y,
            task.weights,
            folds,
            n_trees=max(int(task.effort * np.clip(12_000 / np.sqrt(n), 60, 400)), 6 * len(folds)),
            max_features=min(0.75, self.breadth / np.sqrt(X.shape[1])),
            min_leaf=self.min_leaf * (1 + n // _MANY_ROWS),
            refit=self.refit and few,
            random_state=task.seed + self.min_leaf,
            n_jobs=task.n_jobs,
        )
        return fit_on(task.features.views["plain"], fit, hold_out=HoldOut(folds=folds))


def median_vote(task: Task) -> Fit | None:
    """The median of the trees of an earlier "forest", which skewed labels sway less than their mean."""
    if "forest" not in task.earlier or task.loss == "brier":
        return None
    forest = task.earlier["forest"].detail
    held_out = forest.derived(MedianVote, task.features["plain"], task.n_jobs)
    return fit_on(task.features.views["plain"], CrossFit(MedianVote(forest.predictor), held_out))
