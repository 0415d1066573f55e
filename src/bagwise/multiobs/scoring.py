"""A model's loss against targets that do not depend on its settings."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from bagwise.data.arrays import Floats
from bagwise.data.source import check_bag_order
from bagwise.data.table import Table
from bagwise.data.validation import Validation
from bagwise.multiobs.design.inputs import read_rows
from bagwise.multiobs.design.plan import plan_design
from bagwise.multiobs.design.points import DesignPoints, pool_replicates
from bagwise.multiobs.fitting import predict_components
from bagwise.multiobs.properties.label_sets import LabelSets
from bagwise.multiobs.properties.losses import Loss
from bagwise.multiobs.properties.observations import labels_for
from bagwise.multiobs.properties.statistics import Property
from bagwise.multiobs.sampling.samplers import Neighbors
from bagwise.multiobs.targets.sources import own_targets, own_tuples


def _with_neighbors(points: DesignPoints, m: int) -> DesignPoints:
    """A point for each label, holding it and the m - 1 nearest others in standardised columns."""
    entries = np.repeat(np.arange(len(points.sets.counts)), points.sets.counts.astype(int))
    if len(entries) < m:
        raise ValueError(f"Scoring this property needs {m} labels, and there are {len(entries)}. Add rows.")
    samples = Neighbors().sample(
        points.features["dense"][points.sets.owners[entries]], m, None, points.rng(), 1
    )
    tuples = LabelSets.from_tuples(points.sets.labels[entries], samples.rows)
    return DesignPoints(
        points.table,
        tuples,
        points.label_rows[entries[samples.anchor_rows]].repeat(m),
        Validation(tuples.n_sets),
    )


def _losses(wanted: Property, reports: Floats, points: DesignPoints) -> tuple[Floats, Floats]:
    """Each row's total weighted loss for each rival, and its total weight.

    `reports` has shape (n_components, n_rivals, n_rows). With several components, each squared error is
    divided by the variance of its targets.
    """
    totals, masses = np.zeros(reports.shape[1:]), np.zeros(reports.shape[2])
    if isinstance(wanted, Loss):
        tuples = own_tuples(points, wanted.n_observations)
        rows, weights = points.rows[tuples.at], tuples.weights
        losses = np.array([wanted.losses(report[rows], tuples.values) for report in reports[0]])
    else:
        full = points.sets.sizes >= wanted.n_labels
        targets = [own_targets(points, statistic) for statistic in wanted.components]
        targets = [each.take(np.flatnonzero(full[each.at])) for each in targets]
        rows, weights = points.rows[full], targets[0].weights
        scales = [(each.values.var() or 1.0) if len(targets) > 1 else 1.0 for each in targets]
        parts = zip(targets, reports, scales, strict=True)
        losses = np.add.reduce(
            [(each.values - report[:, rows]) ** 2 / scale for each, report, scale in parts]
        )
    np.add.at(totals.T, rows, (losses * weights).T)
    np.add.at(masses, rows, weights)
    return totals, masses


def row_losses(
    model: Any, X: Any, y: Any, replicates: Any = None, sample_weight: Any = None
) -> tuple[Floats, Floats, Floats]:
    """For each row: a fitted `PropertyRegressor`'s loss, that of its training average, and a weight.

    The weight is zero where a row has no target of its own. `score` is minus the weighted mean of the first.
    """
    check_is_fitted(model)
    wanted, owner = model.property_, type(model).__name__
    values = model.encoder_.align(X, owner, model.n_jobs)
    check_bag_order(X, y=y, sample_weight=sample_weight, replicates=replicates)
    table = Table(values, model.encoder_.encoder.columns)
    rows, labels = read_rows(
        table, y, sample_weight, None, replicates, partial(labels_for, wanted), owner=owner, seed=0, n_jobs=1
    )
    design = plan_design(rows, labels, None, 0, classes=wanted.on_classes, warn=False)
    points = pool_replicates(design, wanted.n_labels, wanted.on_classes)
    sizes = points.sets.sizes
    if sizes[sizes >= wanted.n_labels].sum() < 0.1 * sizes.sum():
        points = _with_neighbors(points, wanted.n_labels)
    predicted = predict_components(wanted, model.model_, model.encoder_, values, model.n_jobs)
    constants = np.broadcast_to(model.averages_[:, None], predicted.shape)
    totals, masses = _losses(wanted, np.stack([predicted, constants], axis=1), points)
    losses = totals / np.where(masses > 0, masses, 1)
    return losses[0], losses[1], masses
