"""What a blend is asked to learn, and how it is validated."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bagwise.data.arrays import Floats, Ints
from bagwise.data.splits import Folds, restrict_folds
from bagwise.distribution.training import Training
from bagwise.learners.ridge import HoldOut

_MANY_BAGS = 20_000


@dataclass(frozen=True)
class Task:
    """Labels with a column per output. `effort` multiplies the work of each member.

    Trees cost the same however many folds they are shared among, so they get the `fine_folds`.
    """

    y: Floats
    weights: Floats
    groups: Ints | None
    folds: Folds
    fine_folds: Folds
    hold_out: HoldOut
    seed: int
    classify: bool
    loss: str
    effort: float
    n_jobs: int | None
    verbose: bool

    @classmethod
    def plan(cls, data: Training, y: Floats, **settings: Any) -> "Task":
        validation, many = data.validation, len(y) > _MANY_BAGS
        folds = validation.folds(3 if many else 5), validation.folds(3 if many else 10)
        held_out = (validation.units, *folds, HoldOut.of(validation))
        weights = data.weights / data.weights.mean()
        return cls(y, weights, *held_out, data.seed, data.classes is not None, **settings)

    def lighter(self, origins: Ints) -> "Task":
        """At half the effort, for bags drawn from those at `origins`. Draws from one bag stay together."""
        folds = restrict_folds(self.folds, origins, len(self.y))
        copies = origins if len(np.unique(origins)) < len(origins) else None
        groups = copies if self.groups is None else self.groups[origins]
        return replace(
            self,
            y=self.y[origins],
            weights=self.weights[origins],
            groups=groups,
            folds=folds,
            fine_folds=folds,
            hold_out=HoldOut(groups, folds if self.hold_out.folds else None),
            effort=self.effort / 2,
            verbose=False,
        )
