"""The members of an ensemble on bags: which learner reads which view, and up to how many bags."""

from collections.abc import Collection, Mapping

import numpy as np

from bagwise.distribution.representations.base import Representation, Zeros
from bagwise.learners.ensemble import correcting
from bagwise.learners.linear.kernel_ridge import KernelRidge
from bagwise.learners.linear.lasso import lasso
from bagwise.learners.linear.ridge import Ridge
from bagwise.learners.linear.scores import calibrated_scores
from bagwise.learners.process.fitting import GaussianProcess
from bagwise.learners.registry import stages
from bagwise.learners.task import Fit, Learner, Task, in_each_fold, only_if, with_effort
from bagwise.learners.trees.boosting import Boosting
from bagwise.learners.trees.forest import Forest, median_vote

# Beyond these numbers of bags a member costs more than it earns; boosting needs the fewest to be of use.
_MOST_FOR_KERNELS, _MOST_FOR_FOREST, _FEWEST_FOR_BOOSTING = 20_000, 100_000, 400
_MOST_PROCESS_COLUMNS = 96


def _up_to(n_bags: int, learner: Learner) -> Learner:
    return only_if(lambda task: len(task) <= n_bags, learner)


def _ridge(*views: str) -> Learner:
    return in_each_fold(views, Ridge(dict.fromkeys(views, 1.0)))


def _process(task: Task) -> Fit | None:
    """On the columns' means and spreads; or on their means alone, where those are too many."""
    for view in ("moments", "means"):
        if 0 < len(task.features.views[view]) <= min(_MOST_PROCESS_COLUMNS, len(task)):
            return with_effort(0.7, GaussianProcess(view, nested=True))(task)
    return None


def _boosting(task: Task) -> Fit | None:
    n, width = len(task), len(task.features.views["plain"])
    if n * task.effort < _FEWEST_FOR_BOOSTING:
        return None
    # Statistics of one column say much the same, so trees try fewer of them than they would of a table's.
    params = {"feature_fraction": min(0.5, 3 / np.sqrt(width)), "extra_trees": n < 1500, "max_bin": 63}
    return Boosting(params | {"bagging_fraction": min(1, 50_000 / n), "bagging_freq": 1})(task)


def _corrected(learned: Collection[str], learner: Learner) -> Learner:
    """A learner of what the `learned` members leave, if one of those is best and this clearly betters it."""

    def correct(task: Task) -> Fit | None:
        best = min(task.earlier, key=lambda name: task.error(task.earlier[name]))
        fit = correcting(learned, learner)(task) if best in learned and task.loss != "brier" else None
        return fit if fit is not None and task.error(fit) < 0.85 * task.error(task.earlier[best]) else None

    return correct


def bag_members(representations: Mapping[str, Representation]) -> list[Mapping[str, Learner]]:
    """The stages of learners for an encoder with these representations."""
    learned = [name for name, each in representations.items() if each.predicts]
    drawn = [name for name in representations if name not in learned]
    learned = [name for name in learned if not isinstance(representations[name].pooling, Zeros)]
    members = {
        "kernel": _up_to(_MOST_FOR_FOREST, _process),
        "forest": _up_to(_MOST_FOR_FOREST, Forest(breadth=5, n_folds=10, refit=True)),
        "boosting": _boosting,
        "lasso": _up_to(_MOST_FOR_FOREST, lasso),
        "ridge": _ridge("statistics", *drawn),
        "ridge on statistics": _ridge("statistics"),
        **{f"ridge on {name}": _ridge(name) for name in drawn},
        "outer kernel on statistics": _up_to(_MOST_FOR_KERNELS, KernelRidge("statistics")),
        "outer kernel on embedding": _up_to(_MOST_FOR_KERNELS, KernelRidge("embedding")),
        **{name: calibrated_scores(name) for name in learned},
    }
    later = {
        "forest's median": median_vote,
        "ridge on residuals": _corrected(learned, _ridge("statistics", "embedding", "codebook")),
        "boosting on residuals": _corrected(learned, _boosting),
    }
    return stages(members, later, without=["splines"])
