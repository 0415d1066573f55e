"""A model's loss against targets that do not depend on its settings."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from bagwise.data.arrays import Floats
from bagwise.data.encoder import fit_encoder
from bagwise.data.source import check_bag_order
from bagwise.data.table import Table
from bagwise.data.validation import Validation
from bagwise.multiobs.design import plan_design
from bagwise.multiobs.inputs import read_rows
from bagwise.multiobs.label_sets import LabelSets
from bagwise.multiobs.losses import Loss
from bagwise.multiobs.observations import labels_for
from bagwise.multiobs.samplers import Neighbors
from bagwise.multiobs.sites import Sites, gather_sites
from bagwise.multiobs.statistics import Property
from bagwise.multiobs.targets import own_targets, own_tuples


def _with_neighbors(sites: Sites, dense: Floats, m: int) -> Sites:
    """A site for each label, holding it and the m - 1 nearest others in standardised columns."""
    entries = np.repeat(np.arange(len(sites.sets.counts)), sites.sets.counts.astype(int))
    if len(entries) < m:
        raise ValueError(f"Scoring this property needs {m} labels, and there are {len(entries)}. Add rows.")
    rows, sets = sites.label_rows[entries], sites.sets.take(entries)
    samples = Neighbors().sample(dense[rows], m, None, np.random.default_rng(0), 1)
    tuples, weights = LabelSets.from_tuples(sets.labels, samples.rows), sites.weights[sets.owners]
    return Sites(
        tuples,
        rows[samples.anchor_rows],
        weights[samples.anchor_rows],
        Validation(tuples.n_sets),
        rows[samples.rows].ravel(),
    )


def _losses(wanted: Property, reports: Floats, sites: Sites) -> tuple[Floats, Floats]:
    """Each row's total weighted loss for each rival, and its total weight.

    `reports` has shape (n_components, n_rivals, n_rows). With several components, each squared error is
    divided by the variance of its targets.
    """
    totals, masses = np.zeros(reports.shape[1:]), np.zeros(reports.shape[2])
    if isinstance(wanted, Loss):
        tuples = own_tuples(sites, wanted.n_observations, np.random.default_rng(0))
        rows, weights = sites.rows[tuples.sites], tuples.weights
        losses = np.array([wanted.losses(report[rows], tuples.values) for report in reports[0]])
    else:
        full = sites.take(sites.sets.sizes >= wanted.n_labels)
        targets = [own_targets(full, statistic) for statistic in wanted.components]
        rows, weights = full.rows, targets[0].weights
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
    rows, labels = read_rows(
        values, y, sample_weight, None, replicates, partial(labels_for, wanted), owner=owner, seed=0, n_jobs=1
    )
    design = plan_design(rows, labels, None, 0, classes=wanted.on_classes, warn=False)
    sites = gather_sites(design, wanted.n_labels, wanted.on_classes)
    sizes = sites.sets.sizes
    if sizes[sizes >= wanted.n_labels].sum() < 0.1 * sizes.sum():
        table = Table(values, model.encoder_.encoder.columns)
        encoder = fit_encoder(table)
        sites = _with_neighbors(sites, encoder.dense(encoder.align(table, warn=False)), wanted.n_labels)
    predicted = model.model_.predict_rows(wanted, model.encoder_, values, model.n_jobs)
    constants = np.broadcast_to(model.averages_[:, None], predicted.shape)
    totals, masses = _losses(wanted, np.stack([predicted, constants], axis=1), sites)
    losses = totals / np.where(masses > 0, masses, 1)
    return losses[0], losses[1], masses
