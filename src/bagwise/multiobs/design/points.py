"""The training data as design points: distinct rows of X, each with the set of labels drawn there."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bagwise.data.arrays import Floats, Ints
from bagwise.data.equality import first_of, in_order, tie_codes
from bagwise.data.splits import Folds
from bagwise.data.validation import Validation, representatives
from bagwise.learners.crossfit import as_columns
from bagwise.learners.features import Features
from bagwise.learners.task import Task
from bagwise.multiobs.design.inputs import Rows
from bagwise.multiobs.design.plan import Design
from bagwise.multiobs.design.replicates import first_round
from bagwise.multiobs.properties.label_sets import LabelSets

# From this many points on, fewer folds and faster trees lose nothing that matters.
MANY_POINTS = 50_000
_FEW_POINTS = 30
# However many labels a point has, it is one point: its weight levels off at this many.
_SATURATION = 50


@dataclass(frozen=True, eq=False)
class DesignPoints:
    """Each point's labels, and how points are held out. Each entry of `sets` has one of `label_rows`."""

    table: Rows
    sets: LabelSets
    label_rows: Ints
    validation: Validation
    n_jobs: int | None = 1
    first_round_only: bool = False

    def __len__(self) -> int:
        return self.sets.n_sets

    @cached_property
    def rows(self) -> Ints:
        """A row of the table that stands for each point."""
        return self.label_rows[self.sets.starts]

    @cached_property
    def label_weights(self) -> Floats:
        weights = self.table.weights[self.label_rows]
        return weights / weights.mean()

    @cached_property
    def weights(self) -> Floats:
        """Each point's sample weight."""
        return self.sets.mean(self.label_weights)

    @cached_property
    def masses(self) -> Floats:
        """The weight of each point's mean label."""
        return self.weights * knowledge(self.sets.sizes)

    @cached_property
    def features(self) -> Features:
        return self.table.row_encoder.features(self.table.values[self.rows])

    @cached_property
    def folds(self) -> Folds:
        return self.validation.folds(3 if len(self) > MANY_POINTS else 5)

    @property
    def groups(self) -> Ints | None:
        return self.validation.units

    def of_rows(self) -> Ints:
        """Each row's point, or -1 for a row that has no part."""
        points = np.full(len(self.table.values), -1)
        points[self.label_rows] = self.sets.owners
        return points

    def seen_as(self, features: Features) -> DesignPoints:
        """The same points with these features."""
        other = replace(self)
        vars(other)["features"] = features
        return other

    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.validation.seed)

    def mean(self, values: Floats) -> Floats:
        """Each point's weighted mean of a value per entry; exact where those are equal."""
        first = values[self.sets.starts]
        return first + self.sets.mean(self.label_weights * (values - first[self.sets.owners])) / self.weights

    def task(self, y: Floats) -> Task:
        """To predict a mean of each point's labels."""
        return Task(
            self.features, as_columns(y), self.masses, self.validation, self.folds, n_jobs=self.n_jobs
        )


def knowledge(n_independent: Floats) -> Floats:
    """The weight of an average of that many independent values at one point."""
    return n_independent / (1 + (n_independent - 1) / _SATURATION)


def pool_replicates(
    design: Design, m: int = 2, classes: bool = False, n_jobs: int | None = 1
) -> DesignPoints:
    """For statistics of m labels: keep the fair part of the labels, and cut points too large to hold out."""
    given, seed = design.labels, design.validation.seed
    # The row of each label rides along as a last target.
    tagged, rng = (
        replace(given, labels=np.column_stack([given.labels, given.owners])),
        np.random.default_rng(seed),
    )
    sets = tagged.regroup(design.items[given.owners], int(design.items.max()) + 1)
    sets = sets.select(sets.sizes > 0)
    fair = first_round(sets, classes, rng)
    parts = _cut(fair, m, rng) if given.sizes.max() == 1 or fair.n_sets < _FEW_POINTS else fair
    rows = parts.labels[:, -1].astype(np.int64)
    # Where points are crossed with groups, each goes with the group of one of its labels.
    validation = design.validation.take(rows).joined(parts.owners).take(representatives(parts.owners, seed))
    labels = replace(parts, labels=parts.labels[:, :-1].copy())
    return DesignPoints(design.rows, labels, rows, validation, n_jobs, fair is not sets)


def _cut(sets: LabelSets, m: int, rng: np.random.Generator) -> LabelSets:
    """Deal the labels of large sets into parts. These share no label, so they are independent given x."""
    n_parts = np.maximum(
        1, sets.sizes // np.clip(sets.sizes.sum() // 100, 3 * m, max(3 * m, _SATURATION))
    ).astype(int)
    n_parts = np.minimum(n_parts, _FEW_POINTS) if sets.counts.max() > 1 else n_parts
    parts = sets.deal(n_parts, rng)
    return parts.select(parts.sizes > 0)


def _periods(splits: Folds, n_rows: int) -> Ints:
    """Codes that rows share if every split treats them alike."""
    codes = np.zeros(n_rows, np.int64)
    for train, test in splits:
        codes *= 3
        codes[train] += 1
        codes[test] += 2
        codes = np.unique(codes, return_inverse=True)[1]
    return codes


def pool_runs(design: Design, n_jobs: int | None = 1) -> DesignPoints:
    """For the mean and its error: a point for each group and period in which a row of X was run.

    These keep every label and are never cut: a held-out point has to be as new to the model as one met after
    the fit.
    """
    labels, kept = design.labels, np.flatnonzero(design.labels.sizes)
    if len(kept) < 2:
        raise ValueError(
            f"Too few rows to measure an error on (n_samples={len(kept)}): pass at least 2 with a label."
        )
    items, plan = in_order(design.items[kept]), design.validation.take(kept)
    items = items if items.any() else np.arange(len(kept))
    # Equal rows at a later time are the future of a point, not a leak; declared replicates are one.
    plan = plan.joined(items if design.declared or not plan.forward else None)
    keys = [design.points[kept], items, _periods(plan.splits or [], len(kept))]
    of_row = np.full(labels.n_sets, -1)
    of_row[kept] = tie_codes(
        np.column_stack(keys if design.rows.groups is None else [*keys, design.rows.groups[kept]])
    )
    owners = of_row[labels.owners]
    sets, label_rows = (
        labels.regroup(owners, int(of_row.max()) + 1),
        labels.owners[np.argsort(owners, kind="stable")],
    )
    return DesignPoints(design.rows, sets, label_rows, plan.take(first_of(of_row[kept])), n_jobs)
