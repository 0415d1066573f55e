"""Which labels a model of rows learns from, which are draws at one x, and how rows are held out."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bagwise.data.arrays import Floats, Ints
from bagwise.data.copies import find_copies
from bagwise.data.equality import first_of, row_hashes
from bagwise.data.fingerprints import equal_bags
from bagwise.data.outliers import at_usual_exposure, find_outliers, warn_of_outliers
from bagwise.data.validation import Validation
from bagwise.multiobs.design.inputs import Rows
from bagwise.multiobs.properties.label_sets import LabelSets


@dataclass(frozen=True, eq=False)
class Design:
    """`labels` has a set for each row, which is empty for a copy and for a row without weight.

    Rows with equal X share one of the `points`, and replicates one of the `items`. Unless replicates are
    `declared`, the two are the same. A copy has another row as its original. The `validation` keeps groups
    and copies together; a model joins the items to it as it pools them.
    """

    rows: Rows
    labels: LabelSets
    points: Ints
    items: Ints
    declared: bool
    originals: Ints
    validation: Validation

    @property
    def n_copies(self) -> int:
        return int(np.count_nonzero(self.originals != np.arange(len(self.originals))))

    def in_rates(self) -> Design:
        """With labels per unit of exposure, which count as much as they were exposed."""
        if (exposure := self.rows.exposure) is None:
            return self
        labels = replace(self.labels, labels=self.labels.labels / exposure[self.labels.owners, None])
        return replace(self, rows=replace(self.rows, weights=self.rows.weights * exposure), labels=labels)


def _signatures(labels: LabelSets) -> Floats:
    """A row's label; of several, numbers that tell one set from another."""
    if labels.sizes.max() == 1:
        return labels.labels
    means = labels.mean(labels.labels[:, 0])
    return np.column_stack([means, labels.mean(np.abs(labels.deviations())), labels.sizes])


def _points(rows: Rows, active: Ints, ties: Ints) -> Ints:
    """The active rows' ties, and -1 for the others. Those of a table do not depend on its order."""
    points = np.full(len(rows.values), -1)
    if rows.source is None:
        ties = np.unique(row_hashes(rows.values[active[first_of(ties)]]), return_inverse=True)[1][ties]
    points[active] = ties
    return points


def _without_outliers(labels: LabelSets, items: Ints, rows: Rows, warn: bool) -> LabelSets:
    # A label that was counted twice is no slip.
    comparable = at_usual_exposure(
        labels.labels, None if rows.exposure is None else rows.exposure[labels.owners]
    )
    far = find_outliers(comparable, items[labels.owners], lambda: rows.values[labels.owners]) & (
        labels.counts == 1
    )
    if warn:
        warn_of_outliers(labels.labels[far], labels.owners[far], rows.ids)
    return labels.take(~far) if far.any() else labels


def plan_design(
    rows: Rows, labels: LabelSets, cv: Any, seed: int, *, classes: bool = False, warn: bool = True
) -> Design:
    """Set aside accidental copies and outlying labels. Declared replicates are never taken for copies."""
    n, labels = len(rows.values), labels.take(rows.weights[labels.owners] > 0)
    active = np.flatnonzero(labels.sizes)
    if len(active) < 1 or labels.sizes.sum() < 2:
        raise ValueError(
            f"Too few rows to learn from (n_samples={len(active)}): pass at least 2 with a label and a "
            "weight above zero."
        )
    if rows.groups is not None and not np.ptp(rows.groups[active]):
        raise ValueError("All rows are in one group, so none can be held out. Pass finer groups, or none.")
    X = (rows.values if rows.source is None else equal_bags(rows.source))[
        active if len(active) < n else slice(None)
    ]
    found = find_copies(X, _signatures(labels.select(labels.sizes > 0)), classes=classes)
    points, originals = _points(rows, active, found.ties), np.arange(n)
    originals[active] = active[found.originals]
    strata = labels.mean(labels.labels[:, 0])
    declared, twins = rows.replicates is not None or labels.sizes.max() > 1, None
    if declared:
        items = np.arange(n) if rows.replicates is None else rows.replicates
        twins, originals = originals, np.arange(n)
    else:
        items, labels = points, labels.take(~found.dropped)
        if warn:
            found.warn(rows.ids, active)
    if not classes:
        labels = _without_outliers(labels, items, rows, warn)
    validation = Validation.plan(n, cv, groups=rows.groups, replicates=twins, y=strata, seed=seed)
    return Design(rows, labels, points, items, declared, originals, validation)
