"""How far a Gaussian process and a forest disagree about a row, which foretells the size of its error."""

from dataclasses import dataclass, replace

import numpy as np

from bagwise.data.arrays import Floats
from bagwise.learners.crossfit import CrossFit
from bagwise.learners.task import Fit, Task
from bagwise.predictors.algebra import Select, chain
from bagwise.predictors.base import Predictor, is_array, require
from bagwise.predictors.trees import TreeEnsemble

# The logarithms level off below these shares of the average.
_FLOORS = np.array([0.3, 0.1])


def _with_moments(forest: TreeEnsemble, n_parts: int) -> TreeEnsemble:
    """Two outputs for each of some equal runs of the trees: their mean, and their mean square."""
    n_trees = len(forest.roots)
    values, size = forest.intercept + n_trees * forest.leaves, n_trees // n_parts
    return replace(
        forest,
        intercept=np.zeros(2 * n_parts),
        outputs=2 * (np.arange(n_trees, dtype=np.int32) // size),
        leaves=np.hstack([values, values**2]) / size,
    )


def _differences(smooth: Floats, moments: Floats) -> Floats:
    """How far each run of trees is from the process, and its trees from each other: (n_rows, n_parts, 2)."""
    means, squares = moments[:, ::2], moments[:, 1::2]
    # Rounding must not pass for a difference between the trees.
    return np.stack(
        [np.abs(means - smooth), np.sqrt((squares * (1 - 1e-12) - means**2).clip(min=0))], axis=-1
    )


def _logs(smooth: Floats, moments: Floats, typical: Floats) -> Floats:
    return np.log(_differences(smooth, moments) / typical + _FLOORS).mean(axis=1)


@dataclass(frozen=True, eq=False)
class Disagreement:
    """Two logarithms: of the forest's distance from a `smooth` predictor, and of its trees' spread.

    `moments` has the mean and mean square of each fold's trees, so that a new row's values are averages of
    just such values as the held-out rows had. Their held-out averages are `typical`.
    """

    smooth: Predictor
    moments: Predictor
    typical: Floats

    def __post_init__(self) -> None:
        require(is_array(self.typical, np.floating, 2) and self.typical.min() > 0, self, "typical")

    def predict(self, X: Floats, n_jobs: int | None = 1) -> Floats:
        return _logs(self.smooth.predict(X, n_jobs), self.moments.predict(X, n_jobs), self.typical)


def fit_disagreement(task: Task, smooth: Fit, forest: Fit) -> CrossFit[Disagreement]:
    trees, plain = forest.detail, task.features.views["plain"]
    moments = trees.derived(lambda some: _with_moments(some, 1), task.features["plain"], task.n_jobs)
    typical = np.nanmean(_differences(smooth.held_out, moments), axis=(0, 1)) + 1e-9
    by_fold = chain(Select(plain), _with_moments(trees.predictor, len(trees.folds)))
    return CrossFit(
        Disagreement(smooth.predictor, by_fold, typical), _logs(smooth.held_out, moments, typical)
    )
