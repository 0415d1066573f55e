"""Replicates pooled for a model of the mean, and folds that never part them.

Unlike the sites of a property, places keep every label and are never cut: a held-out place has to be as new
to the model as a place that it meets after the fit.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bagwise.data.arrays import Array, Bools, Floats, Ints
from bagwise.data.equality import first_of, in_order, tie_codes
from bagwise.data.splits import Folds, restrict_folds
from bagwise.data.validation import Validation
from bagwise.multiobs.design import Design
from bagwise.multiobs.label_sets import LabelSets

# From here on, a fold fewer saves a third of the time and loses next to nothing.
_MANY_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class Places:
    """Each place's labels, and a row of X that stands for it; `of_row` is -1 for a row that has no part.

    `weights` has an entry for each entry of `sets`. A design point is a place in each group that ran it, and
    `points` has a code for it. If points are `recurring`, a later row with the same X is one more draw there.
    """

    sets: LabelSets
    weights: Floats
    rows: Ints
    of_row: Ints
    folds: Folds
    validation: Validation
    points: Ints
    recurring: bool

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def masses(self) -> Floats:
        return self.sets.total(self.weights)

    @cached_property
    def tested(self) -> Bools:
        return np.bincount(np.concatenate([test for _, test in self.folds]), minlength=len(self)) > 0

    def mean(self, values: Floats) -> Floats:
        """Each place's weighted mean of a value per entry; exact where those are equal."""
        first = values[self.sets.starts]
        shifted = values - first[self.sets.owners]
        return first + self.sets.total(self.weights * shifted) / self.masses


def _pool(labels: LabelSets, of_row: Ints, weights: Floats) -> tuple[LabelSets, Floats]:
    """The rows' labels as a set for each place, and the weight of each entry."""
    owners = of_row[labels.owners]
    weights = weights[labels.owners[np.argsort(owners, kind="stable")]]
    return labels.regroup(owners, int(of_row.max()) + 1), weights / weights.mean()


def _codes(*keys: Array | None) -> Ints:
    return tie_codes(np.column_stack([key for key in keys if key is not None]))


def _periods(splits: Folds, n_rows: int) -> Ints:
    """Codes that rows share if every split treats them alike."""
    codes = np.zeros(n_rows, np.int64)
    for train, test in splits:
        codes *= 3
        codes[train] += 1
        codes[test] += 2
        codes = np.unique(codes, return_inverse=True)[1]
    return codes


def gather_places(design: Design) -> Places:
    """Pool the rows that have a label."""
    rows, kept = design.rows, np.flatnonzero(design.labels.sizes)
    if len(kept) < 2:
        raise ValueError(
            f"Too few rows to measure an error on (n_samples={len(kept)}): pass at least 2 with a label."
        )
    points, items, plan = (
        in_order(design.points[kept]),
        in_order(design.items[kept]),
        design.validation.take(kept),
    )
    recurring = not plan.forward and points.any() and (points == items).all()
    items = items if items.any() else np.arange(len(kept))
    # Equal rows at a later time are the future of a place, not a leak; declared replicates are one.
    plan = plan.joined(items if design.declared or not plan.forward else None)
    groups = None if rows.groups is None else rows.groups[kept]
    of_row = np.full(len(rows.values), -1)
    of_row[kept] = _codes(points, items, groups, _periods(plan.splits or [], len(kept)))
    first = first_of(of_row[kept])
    return Places(
        *_pool(design.labels, of_row, rows.weights),
        rows=kept[first],
        of_row=of_row,
        folds=restrict_folds(plan.folds(5 if len(kept) < _MANY_ROWS else 4), first, len(kept)),
        validation=plan.take(first),
        points=points[first],
        recurring=bool(recurring),
    )
