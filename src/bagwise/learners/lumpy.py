"""Trees for labels that are far from normal: the median of a forest's votes, and a hurdle model."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit

from bagwise.data.arrays import Floats
from bagwise.learners.crossfit import CrossFit, FoldList, pool_held_out
from bagwise.learners.forest import ForestFit
from bagwise.learners.predictors import TreeEnsemble, require

# Labels pile up at an end of their range when at least this share of them, and this many, are exactly there.
_PILE_SHARE, _PILE_COUNT = 0.1, 5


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


def median_vote(fit: ForestFit, X: Floats, folds: FoldList) -> CrossFit[MedianVote]:
    """From a forest that was fitted on `X` and these folds."""
    pairs = zip(fit.by_fold(), folds, strict=True)
    votes = [MedianVote(trees).predict(X[test]) for trees, (_, test) in pairs]
    return CrossFit(MedianVote(fit.predictor), pool_held_out(len(X), folds, votes))


@dataclass(frozen=True, eq=False)
class Hurdle:
    """The chance that a label leaves the pile at `pile`, from its `logit`, times how far it then goes."""

    pile: float
    logit: TreeEnsemble
    distance: TreeEnsemble

    def __post_init__(self) -> None:
        require(
            isinstance(self.logit, TreeEnsemble) and isinstance(self.distance, TreeEnsemble), self, "trees"
        )

    def predict(self, X: Floats, n_jobs: int | None = 1) -> Floats:
        return self.pile + expit(self.logit.predict(X, n_jobs)) * self.distance.predict(X, n_jobs)


def natural_bounds(y: Floats) -> Floats:
    """For each column, the ends of its range at which labels pile up, as amounts do at zero; else ±inf.

    Doses and labels shared by groups repeat everywhere, so an end other than zero must repeat far more.
    """
    bounds = np.tile([[-np.inf], [np.inf]], y.shape[1])
    for k, column in enumerate(y.T):
        values, counts = np.unique(column, return_counts=True)
        for end in (0, -1):
            stands_out = values[end] == 0 or counts[end] >= 3 * counts[1:-1].max(initial=0)
            if stands_out and counts[end] >= max(_PILE_COUNT, _PILE_SHARE * len(y)):
                bounds[end, k] = values[end]
    return bounds
