"""The learners that every ensemble tries, unless its estimator sets one aside or has its own settings."""

from collections.abc import Collection, Mapping

from bagwise.learners.linear.lasso import lasso
from bagwise.learners.linear.ridge import Ridge
from bagwise.learners.process.fitting import GaussianProcess
from bagwise.learners.splines.learner import Splines
from bagwise.learners.task import Learner
from bagwise.learners.trees.boosting import Boosting
from bagwise.learners.trees.forest import Forest

LEARNERS: dict[str, Learner] = {
    "kernel": GaussianProcess(),
    "forest": Forest(),
    "boosting": Boosting(),
    "splines": Splines(),
    "lasso": lasso,
    "ridge": Ridge(),
}


def stages(*named: Mapping[str, Learner], without: Collection[str] = ()) -> list[Mapping[str, Learner]]:
    """These stages, with every other of the `LEARNERS` in the last, unless it is one to do `without`."""
    known = {*without, *(name for stage in named for name in stage)}
    return [
        *named[:-1],
        {**named[-1], **{name: each for name, each in LEARNERS.items() if name not in known}},
    ]
