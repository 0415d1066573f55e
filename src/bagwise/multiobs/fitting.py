"""Fitting the components of a property, and evaluating them at new rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from bagwise.data.arrays import Floats
from bagwise.learners.predictors import require
from bagwise.multiobs.automatic import AutomaticTargets
from bagwise.multiobs.centers import Centers
from bagwise.multiobs.components import fit_component
from bagwise.multiobs.features import Features
from bagwise.multiobs.inputs import RowEncoder
from bagwise.multiobs.losses import Loss, fit_loss
from bagwise.multiobs.models import Member, Mixture
from bagwise.multiobs.samplers import as_sampler
from bagwise.multiobs.sites import Training
from bagwise.multiobs.statistics import ANY, POSITIVE, Mean, Property, Statistic
from bagwise.multiobs.summary import Summary, summarize
from bagwise.multiobs.targets import ReplicateTargets, SamplerTargets, Targets, with_pure_error

Source = AutomaticTargets | ReplicateTargets | SamplerTargets
_CELLS_PER_BLOCK = 2**21


@dataclass(frozen=True, eq=False)
class Borrowed:
    """A user's fitted scikit-learn regressor, as a predictor."""

    estimator: Any

    def predict(self, X: Floats, n_jobs: int | None = 1) -> Floats:
        return np.asarray(self.estimator.predict(X), float).reshape(len(X), 1)


@dataclass(frozen=True, eq=False)
class PropertyModel:
    """A model for each component, in the unit that the property derives from the components before it.

    Those that are `summarized` also read the `summary`'s columns.
    """

    components: tuple[Mixture, ...]
    summarized: tuple[bool, ...]
    summary: Summary | None

    def __post_init__(self) -> None:
        require(len(self.components) == len(self.summarized), self, "components")
        require(self.summary is not None or not any(self.summarized), self, "summary")

    def predict(self, wanted: Property, features: Features, n_jobs: int | None) -> list[Floats]:
        extended = features if self.summary is None else self.summary.extend(features, n_jobs)
        values: list[Floats] = []
        for model, summarized in zip(self.components, self.summarized, strict=True):
            unit = wanted.unit(*values)
            predicted = model.predict(extended if summarized else features, n_jobs)[:, 0]
            values.append(predicted if unit is None else predicted * unit)
        return values

    def predict_rows(
        self, wanted: Property, encoder: RowEncoder, values: Floats, n_jobs: int | None
    ) -> Floats:
        """The components of aligned `values`, shape (n_components, n_rows), a block of rows at a time."""
        blocks = np.array_split(values, 1 + values.size // _CELLS_PER_BLOCK)
        return np.hstack(
            [np.array(self.predict(wanted, encoder.features(block), n_jobs)) for block in blocks]
        )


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
    training, m, valid = centers.training, wanted.n_labels, _may_center(wanted, center)
    if sampler == "auto":
        return AutomaticTargets(training, centers, center)
    if sampler == "replicates":
        return ReplicateTargets(training, m)
    chosen = as_sampler(sampler, ("auto", "replicates"))
    return SamplerTargets(training, centers, center if valid else False, chosen, m)


def _fit_estimator(
    estimator: Any, features: Features, targets: Targets, bounds: tuple[float, float]
) -> Mixture:
    weighted = np.ptp(targets.weights) > 0 and has_fit_parameter(estimator, "sample_weight")
    options = {"sample_weight": targets.weights / targets.weights.mean()} if weighted else {}
    fitted = clone(estimator).fit(features.dense, targets.values, **options)
    # A ratio needs a variance above zero, whatever the estimator says.
    low = 1e-9 * max(float(targets.values.mean()), 0) if bounds == POSITIVE else bounds[0]
    return Mixture((Member((Borrowed(fitted),)),), low, bounds[1])


class _Fitter:
    """Fits one component after another; `raw` holds the sites in their own units, for a user's model."""

    def __init__(self, source: Source, centers: Centers, estimator: Any, raw: Features | None) -> None:
        self.source, self.centers, self.estimator, self.raw = source, centers, estimator, raw
        self.training: Training = centers.training
        self.summary: Summary | None = None
        self.n_meta_samples = 0

    def _features(self, statistic: Statistic, summarize_center: bool) -> Features:
        features = self.training.features
        if summarize_center and self.summary is None:
            self.summary = summarize(self.centers, max(2, statistic.n_observations) * self.centers.classes)
        return (
            features
            if self.summary is None
            else self.summary.extend(features, 1, self.centers.enough().values)
        )

    def _regress(
        self, features: Features, targets: Targets, bounds: tuple[float, float], again: bool
    ) -> tuple[Mixture, Floats]:
        """The model and, if they are needed `again`, its values at the sites, held out where possible."""
        if not len(targets.sites):
            raise ValueError("There are no meta-samples. Add rows.")
        values, features = np.full(len(self.training.sites), np.nan), self.raw or features
        seen, idle = self.training.for_later_rows(
            features.take(targets.sites), targets.sites, targets.values, targets.weights
        )
        if self.estimator is None:
            summary = None if seen.plain.shape[1] - 1 in idle else self.summary
            fit = fit_component(self.training, seen, targets, bounds, summary)
            model, values[targets.sites] = fit.predictor, fit.held_out[:, 0]
        else:
            model = _fit_estimator(self.estimator, seen, targets, bounds)
        model = replace(model, muted=idle)
        if again and len(missing := np.flatnonzero(np.isnan(values))):
            values[missing] = model.predict(features.take(missing), self.training.n_jobs)[:, 0]
        return model, values

    def mean(self, statistic: Mean) -> tuple[Mixture, Floats]:
        means, features = self.centers.means[:, 0], self.training.features
        targets = Targets(np.arange(len(means)), means, self.training.sites.masses)
        if self.estimator is None:
            training, centers = self.training, self.centers
            if training.sites.validation.forward:
                seen, idle = features.for_later_rows(
                    means, targets.weights, training.site_folds, steady=False
                )
                centers = Centers(replace(training, features=seen), False) if idle else centers
            model, values = centers.full().models[0], centers.full().values[:, 0]
        else:
            model, values = self._regress(features, targets, ANY, True)
        if not statistic.divisor:
            return model, values
        labels, sign = self.training.sites.sets.labels, np.sign(means.mean())
        least = float(np.quantile(sign * values, 0.005))
        if least > 0.1 * labels.std():
            return replace(model, low=least / 2) if sign > 0 else replace(model, high=-least / 2), values
        if labels.min() >= 0 < sign:
            return self._regress(features, targets, POSITIVE, True)
        raise ValueError(
            "The property divides by the mean, which comes near zero or crosses it "
            f"(from {values.min():.3g} to {values.max():.3g}, with labels from {labels.min():.3g}). "
            "Ask for the std, or measure from a true zero."
        )

    def statistic(
        self, statistic: Statistic, unit: Floats | None, summarize_center: bool, again: bool
    ) -> tuple[Mixture, Floats]:
        targets = self.source.targets(statistic)
        self.n_meta_samples = len(targets.sites)
        if self.estimator is None and not isinstance(self.source, SamplerTargets):
            targets = with_pure_error(targets, self.training.sites, statistic, self.training.rng())
        if unit is not None:
            targets = replace(targets, values=targets.values / unit[targets.sites])
        model, values = self._regress(
            self._features(statistic, summarize_center), targets, statistic.bounds, again
        )
        return model, values * (1 if unit is None else unit)


def fit_property(
    wanted: Property,
    source: Source,
    centers: Centers,
    estimator: Any,
    raw: Features | None,
    summarize_center: bool,
) -> tuple[PropertyModel, int]:
    """The fitted model, and the number of its meta-samples."""
    if isinstance(wanted, Loss):
        tuples = source.tuples(wanted)
        model = fit_loss(wanted, (raw or centers.training.features).take(tuples.sites), tuples)
        return PropertyModel((model,), (False,), None), len(tuples.sites) // wanted.n_observations
    fitter, models, summarized = _Fitter(source, centers, estimator, raw), [], []
    values: list[Floats] = []
    for statistic in wanted.components:
        if isinstance(statistic, Mean):
            model, at_sites = fitter.mean(statistic)
        else:
            unit = wanted.unit(*values)
            if unit is not None:
                wanted.check(*values)
            model, at_sites = fitter.statistic(statistic, unit, summarize_center, len(wanted.components) > 1)
        models.append(model)
        values.append(at_sites)
        summarized.append(fitter.summary is not None and not isinstance(statistic, Mean))
    wanted.check(*values)
    return PropertyModel(tuple(models), tuple(summarized), fitter.summary), fitter.n_meta_samples
