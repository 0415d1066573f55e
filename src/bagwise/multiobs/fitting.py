"""Fitting the components of a property, and evaluating them at new rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from bagwise.data.arrays import Floats
from bagwise.learners.crossfit import CrossFit
from bagwise.learners.features import Features
from bagwise.learners.task import Task
from bagwise.learners.trend import for_later_items
from bagwise.multiobs.components import fit_component
from bagwise.multiobs.design.inputs import RowEncoder
from bagwise.multiobs.design.points import DesignPoints
from bagwise.multiobs.inference.evidence import Evidence, by_point, gather_evidence
from bagwise.multiobs.loss_fitting import fit_loss
from bagwise.multiobs.properties.losses import Loss
from bagwise.multiobs.properties.statistics import ANY, POSITIVE, Mean, Property
from bagwise.multiobs.sampling.samplers import as_sampler
from bagwise.multiobs.targets.automatic import AutomaticTargets
from bagwise.multiobs.targets.centers import WIDE, Centers
from bagwise.multiobs.targets.sources import ReplicateTargets, SamplerTargets, Targets, with_pure_error
from bagwise.predictors.algebra import Clip, Join, Select, chain, extended
from bagwise.predictors.base import Predictor

Source = AutomaticTargets | ReplicateTargets | SamplerTargets


@dataclass(frozen=True, eq=False)
class Borrowed:
    """A user's fitted scikit-learn regressor, as a predictor."""

    estimator: Any

    def predict(self, X: Floats, n_jobs: int | None = 1) -> Floats:
        return np.asarray(self.estimator.predict(X), float).reshape(len(X), 1)


def _may_center(wanted: Property, center: bool | None) -> bool:
    paired = [statistic for statistic in wanted.components if not isinstance(statistic, Mean)]
    valid = all(statistic.ignores_shift and not statistic.takes_classes for statistic in paired)
    if center and not valid:
        raise ValueError(
            f"center=True would change {type(wanted).__name__}: subtracting a mean is valid only for "
            "properties that ignore a shift of the labels or move with it. Use center='auto'."
        )
    return valid


def target_source(wanted: Property, centers: Centers, sampler: Any, center: bool | None) -> Source:
    """Where the targets come from; `center` is None to decide from the data."""
    points, m, valid = centers.points, wanted.n_labels, _may_center(wanted, center)
    if sampler == "auto":
        return AutomaticTargets(centers, center)
    if sampler == "replicates":
        return ReplicateTargets(points, m)
    chosen = as_sampler(sampler, ("auto", "replicates"))
    return SamplerTargets(centers, center if valid else False, chosen, m)


def _fit_estimator(estimator: Any, task: Task, bounds: tuple[float, float]) -> CrossFit[Predictor]:
    weighted = np.ptp(task.weights) > 0 and has_fit_parameter(estimator, "sample_weight")
    options = {"sample_weight": task.weights / task.weights.mean()} if weighted else {}
    fitted = clone(estimator).fit(task.features["dense"], task.y[:, 0], **options)
    # A ratio needs a variance above zero, whatever the estimator says.
    low = 1e-9 * max(float(task.y.mean()), 0) if bounds == POSITIVE else bounds[0]
    predictor = chain(Select(task.features.views["dense"]), Borrowed(fitted), Clip(low, bounds[1]))
    return CrossFit(predictor, np.full(task.y.shape, np.nan))


def _regress(
    targets: Targets, points: DesignPoints, features: Features, bounds: tuple[float, float], estimator: Any
) -> CrossFit[Predictor]:
    """A model of the targets, with held-out values for the points that have one."""
    task, muting = for_later_items(
        targets.task(points, features), n_fitted=features.width - points.features.width
    )
    fit = fit_component(task, bounds) if estimator is None else _fit_estimator(estimator, task, bounds)
    held_out = np.full((len(points), 1), np.nan)
    held_out[targets.at] = fit.held_out
    return CrossFit(chain(muting, fit.predictor), held_out)


def _fit_mean(statistic: Mean, centers: Centers, features: Features, estimator: Any) -> CrossFit[Predictor]:
    points = centers.points
    targets, task = (
        Targets(np.arange(len(points)), centers.means[:, 0], points.masses),
        points.task(centers.means),
    )
    if estimator is None:
        later, muting = for_later_items(task, steady=False)
        if not np.array_equal(later.features.values, task.features.values, equal_nan=True):
            centers = Centers(points.seen_as(later.features), False)
        fit = CrossFit[Predictor](chain(muting, centers.full().model), centers.full().values)
    else:
        fit = _regress(targets, points, features, ANY, estimator)
    if not statistic.divisor:
        return fit
    values, labels, sign = (
        replace(task, features=features).filled(fit),
        points.sets.labels,
        np.sign(centers.means.mean()),
    )
    least = float(np.quantile(sign * values, 0.005))
    if least > 0.1 * labels.std():
        return CrossFit(
            chain(fit.predictor, Clip(low=least / 2) if sign > 0 else Clip(high=-least / 2)), values
        )
    if labels.min() >= 0 < sign:
        return _regress(targets, points, features, POSITIVE, estimator)
    raise ValueError(
        "The property divides by the mean, which comes near zero or crosses it "
        f"(from {values.min():.3g} to {values.max():.3g}, with labels from {labels.min():.3g}). "
        "Ask for the std, or measure from a true zero."
    )


def fit_property(
    wanted: Property, source: Source, centers: Centers, estimator: Any, features: Features, summarize: bool
) -> tuple[Predictor, int, Evidence]:
    """A predictor with an output for each component, the number of meta-samples, and what they show.

    A component is in the unit that the property derives from those before it. With `summarize`, those that
    pair labels also read the summary of the centre.
    """
    points = centers.points
    if isinstance(wanted, Loss):
        tuples = source.tuples(wanted)
        model, pseudo_values = fit_loss(wanted, features.take(tuples.at), tuples)
        fitted = model.predict(features.values)[:, 0]
        evidence = Evidence(
            points, by_point(replace(tuples, values=pseudo_values)), "identity", fitted, fitted
        )
        return model, len(tuples.at) // wanted.n_observations, evidence
    paired = {
        k: source.targets(each) for k, each in enumerate(wanted.components) if not isinstance(each, Mean)
    }
    summary = centers.summary(max(2, wanted.n_labels) * centers.classes) if summarize and paired else None
    more = features
    if summary is not None:  # Among many columns, the class probabilities' summary does best alone.
        more = features.joined(
            summary.held_out, alone=centers.classes and len(features.views["dense"]) > WIDE
        )
    models, values = list[Predictor](), list[Floats]()
    for k, statistic in enumerate(wanted.components):
        if (unit := wanted.unit(*values)) is not None:
            wanted.check(*values)
        if isinstance(statistic, Mean):
            fit = _fit_mean(statistic, centers, features, estimator)
        else:
            targets = paired[k]
            if estimator is None and not isinstance(source, SamplerTargets):
                targets = with_pure_error(targets, points, statistic)
            targets = targets if unit is None else replace(targets, values=targets.values / unit[targets.at])
            fit = _regress(targets, points, more, statistic.bounds, estimator)
        models.append(fit.predictor)
        values.append(
            replace(points.task(centers.means), features=more).filled(fit)[:, 0]
            * (1 if unit is None else unit)
        )
    wanted.check(*values)
    model = chain(chain() if summary is None else extended(summary.predictor), Join(tuple(models)))
    fitted = _in_own_units(wanted, model.predict(features.values, points.n_jobs))
    evidence = gather_evidence(
        wanted, points, paired, np.array(values) if estimator is None else None, fitted
    )
    return model, len(list(paired.values())[-1].at) if paired else 0, evidence


def _in_own_units(wanted: Property, outputs: Floats) -> Floats:
    components: list[Floats] = []
    for column in outputs.T:
        unit = wanted.unit(*components)
        components.append(column if unit is None else column * unit)
    return np.array(components)


def predict_components(
    wanted: Property, model: Predictor, encoder: RowEncoder, values: Floats, n_jobs: int | None
) -> Floats:
    """For aligned `values`, shape (n_components, n_rows)."""
    return _in_own_units(
        wanted, np.vstack([model.predict(block, n_jobs) for block in encoder.in_blocks(values)])
    )
