"""Cross-fitted models of the mean label, or of the class probabilities, to take out before pairing."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bagwise.data.arrays import Bools, Floats, Ints
from bagwise.learners.blending import blend_weights
from bagwise.learners.boosting import Stopping, fit_boosting
from bagwise.learners.crossfit import CrossFit, standardize
from bagwise.learners.gaussian_process import Budget, fit_gaussian_process
from bagwise.learners.splines import SplineFit, fit_splines
from bagwise.multiobs.class_center import class_center, class_shares
from bagwise.multiobs.models import Member, Mixture, Projected, mixed, stacked
from bagwise.multiobs.sites import MANY_SITES, Training
from bagwise.multiobs.trees import WIDE, step_settings, tree_settings

_PROBE_SITES = 30_000
_FEW_SITES = 2000
_MAX_DIRECTIONS = 8
_PROCESS = Budget(n_tuning=400, n_steps=30, n_exact=1000, n_centers=500)


def share_left_by_trees(training: Training, sites: Ints, residuals: Floats) -> float:
    """The share of the variance of these sites' residuals that a quick run of trees leaves, on one split."""
    some = np.sort(training.rng().permutation(len(sites))[:_PROBE_SITES])
    features, y = training.features.take(sites[some]), residuals[some]
    tested = np.isin(sites[some], training.site_folds[-1][1])
    if tested.all() or not tested.any():
        return 0.0
    settings = tree_settings(
        training, len(y), learning_rate=0.3, max_bin=255 if features.plain.shape[1] <= 20 else 63
    )
    settings["stopping"], fold = Stopping(30, 10, 2e-3), (np.flatnonzero(~tested), np.flatnonzero(tested))
    fit = fit_boosting(features.plain, y, None, [fold], categorical=features.categorical, **settings)
    return float(np.mean((y - fit.held_out[:, 0])[tested] ** 2) / (np.mean(y[tested] ** 2) + 1e-300))


def _steep_directions(predictor: Any, points: Floats) -> Floats | None:
    """The directions that hold nearly all of a function's slopes; None if its columns do about as well."""
    steps = 0.1 * np.eye(points.shape[1])
    slopes = np.hstack(
        [predictor.predict(points + step) - predictor.predict(points - step) for step in steps]
    )
    spectrum, directions = np.linalg.eigh(slopes.T @ slopes)
    if not np.sqrt(spectrum.clip(min=0)).sum() < 0.8 * np.linalg.norm(slopes, axis=0).sum():
        return None
    kept = directions[:, spectrum > 0.002 * spectrum[-1]][:, -_MAX_DIRECTIONS:]
    return kept / (points @ kept).std(axis=0).clip(min=1e-3)


class _MeanModels:
    """Models of one target's mean, each fitted only if those before it leave something to find."""

    def __init__(self, training: Training, means: Floats, splines: CrossFit[Any]) -> None:
        self.training, self.means, self.splines = training, means, splines

    def _residuals(self, fit: CrossFit[Any]) -> Floats:
        residuals = self.means - fit.held_out[:, 0]
        if (unseen := np.flatnonzero(np.isnan(residuals))).size:
            residuals[unseen] = (
                self.means[unseen]
                - Member((fit.predictor,)).predict(self.training.features.take(unseen), 1)[:, 0]
            )
        return residuals

    def _error(self, fit: CrossFit[Any]) -> float:
        return float(np.nanmean(self.training.sites.masses * (self.means - fit.held_out[:, 0]) ** 2))

    def _boost(self, y: Floats, settings: dict[str, Any]) -> CrossFit[Any]:
        features, masses, folds = self.training.features, self.training.sites.masses, self.training.site_folds
        return fit_boosting(features.plain, y, masses, folds, categorical=features.categorical, **settings)

    def _process(self, X: Floats) -> CrossFit[Any]:
        training = self.training
        options: dict[str, Any] = {
            "budget": _PROCESS,
            "random_state": training.seed,
            "n_jobs": training.n_jobs,
        }
        return fit_gaussian_process(X, self.means, training.sites.masses, training.site_folds, **options)

    def _processes(self) -> list[CrossFit[Any]]:
        """A Gaussian process, and another along the best fit's steep directions, if those are oblique."""
        X = self.training.features.dense
        fits = [self._process(X)]
        if len(X) >= 50 * X.shape[1]:
            plain_splines = [self.splines] * (self.training.features.for_splines[0] is X)
            guide = min([*plain_splines, *fits], key=self._error).predictor
            if (directions := _steep_directions(guide, self.training.rng().choice(X, 200))) is not None:
                fit = self._process(X @ directions)
                fits.append(CrossFit(Projected(directions, fit.predictor), fit.held_out))
        return fits

    def _steps(self, least_error: float) -> CrossFit[Any]:
        masses, plain = self.training.sites.masses, self.training.features.plain
        noise = least_error / (np.mean(masses * (self.means - self.means.mean()) ** 2) + 1e-300)
        settings = step_settings(self.training, plain, noise, max_delta_step=0.0, learning_rate=0.9)
        return self._boost(self.means, settings)

    def _left_by_trees(self, values: Floats) -> float:
        n = len(values)
        return 0.0 if n < _FEW_SITES else share_left_by_trees(self.training, np.arange(n), values)

    def _bends(self) -> bool:
        """Whether the splines' errors follow their values, as for a curve in a sum of many columns."""
        if len({column for term in self.splines.predictor.terms for column in term.columns}) < 5:
            return False  # In few columns, surfaces and trees find such a curve.
        residuals, n_bins = self._residuals(self.splines), 12
        bins = (self.means - residuals).argsort().argsort() * n_bins // len(residuals)
        explained = (np.bincount(bins, residuals) ** 2 / np.bincount(bins).clip(min=1)).sum()
        return bool(explained > (0.01 + 3 * n_bins / len(residuals)) * (residuals @ residuals))

    def _trees_alone(self, least_error: float) -> list[CrossFit[Member]]:
        fits = [self._steps(least_error)]
        if len(self.means) <= MANY_SITES:
            fits.append(self._boost(self.means, tree_settings(self.training, len(self.means))))
        return [stacked("identity", fit) for fit in fits]

    def members(self) -> list[CrossFit[Member]]:
        (n, width), smooth = self.training.features.dense.shape, [self.splines]
        left = self._left_by_trees(self._residuals(self.splines))
        # Many interactions are a sign of a function of many columns at once.
        n_surfaces = sum(len(term.columns) > 1 for term in self.splines.predictor.terms)
        hints = n <= MANY_SITES and (n_surfaces > 2 or left < 0.99 or self._bends())
        if 1 < width <= WIDE and n >= 20 and (n_surfaces > 8 or hints):
            smooth += self._processes()
        fits, best = [stacked("identity", fit) for fit in smooth], min(smooth, key=self._error)
        residuals, error = self._residuals(best), self._error(best)
        if (left if best is self.splines else self._left_by_trees(residuals)) < 0.995:
            fits.append(stacked("identity", best, self._boost(residuals, tree_settings(self.training, n))))
            if self._error(fits[-1]) < 0.98 * error:
                return fits + self._trees_alone(self._error(fits[-1]))
        # What splines leave of a step is a thin strip, which trees find less easily than the step itself.
        centered = self.means - self.means.mean()
        share = residuals.var() / (centered.var() + 1e-300)
        if n >= _FEW_SITES and share < 0.8 and self._left_by_trees(centered) < 1.03 * share:
            return fits + self._trees_alone(error)
        return fits

    def _products(self) -> list[CrossFit[Member]]:
        """Splines of the logarithm above the lowest label, if the mean is skewed as prices and counts are."""
        training, (X, sources), lowest = (
            self.training,
            self.training.features.for_splines,
            float(self.means.min()),
        )
        fitted = standardize(self.means - self._residuals(self.splines), training.sites.masses)[0]
        if len(self.splines.predictor.terms) < 2 or np.mean(fitted**3) < 0.7:
            return []
        options: dict[str, Any] = {"link": "log", "sources": sources, "n_jobs": training.n_jobs}
        fit = stacked(
            "log", fit_splines(X, self.means - lowest, training.sites.masses, training.site_folds, **options)
        )
        return [CrossFit(replace(fit.predictor, offset=lowest), fit.held_out + lowest)]

    def blended(self) -> CrossFit[Mixture]:
        fits = self.members() + self._products()
        held_out = np.column_stack([fit.held_out for fit in fits])
        return mixed(fits, blend_weights(held_out, self.means, self.training.sites.masses))


@dataclass(frozen=True, eq=False)
class Center:
    """Models of the sites' mean labels, and their `values`: held-out where `known`, and fitted elsewhere.

    The effects of large categories are uncertain, which adds the share `excess` to a residual's variance.
    """

    models: tuple[Mixture, ...]
    values: Floats
    known: Bools
    excess: Floats


class Centers:
    """The sites' mean labels (for classes, their shares), and models of them, fitted when first asked for."""

    def __init__(self, training: Training, classes: bool, given: Center | None = None) -> None:
        self.training, self.classes, sets = training, classes, training.sites.sets
        self.means = class_shares(sets) if classes else np.column_stack([sets.mean(y) for y in sets.labels.T])
        self.fitted = given
        # Whether the full model proved needless for taking the mean out.
        self.spared = False

    def _center(self, fits: list[CrossFit[Mixture]]) -> Center:
        models, values = tuple(fit.predictor for fit in fits), np.hstack([fit.held_out for fit in fits])
        if (unknown := np.isnan(values[:, 0])).any():
            features = self.training.features.take(np.flatnonzero(unknown))
            values[unknown] = np.hstack([model.predict(features, self.training.n_jobs) for model in models])
        excess = (
            np.zeros(values.shape) if self.classes else np.column_stack([fit.excess for fit in self._splines])
        )
        return Center(models, values, ~unknown, excess)

    def _fit_splines(self, surfaces: bool) -> list[SplineFit]:
        training, (X, sources) = self.training, self.training.features.for_splines
        options: dict[str, Any] = {"sources": sources, "surfaces": surfaces, "n_jobs": training.n_jobs}
        return [
            fit_splines(X, y, training.sites.masses, training.site_folds, **options) for y in self.means.T
        ]

    def _alone(self, splines: list[SplineFit]) -> Center:
        return self._center([mixed([stacked("identity", fit)], np.ones(1)) for fit in splines])

    @cached_property
    def _splines(self) -> list[SplineFit]:
        return self._fit_splines(surfaces=True)

    @cached_property
    def smooth(self) -> Center:
        """The quick part of the model."""
        return self.full() if self.classes else self._alone(self._splines)

    def additive(self) -> Center | None:
        """The quick part without its surfaces, if any: neighbours cannot cancel how their folds differ."""
        if self.classes or all(
            len(term.columns) == 1 for fit in self._splines for term in fit.predictor.terms
        ):
            return None
        return self._alone(self._fit_splines(surfaces=False))

    def enough(self) -> Center:
        """The full model, unless it was spared."""
        return self.smooth if self.spared else self.full()

    def full(self) -> Center:
        """The best model."""
        if self.fitted is None and self.classes:
            self.fitted = self._center([class_center(self.training, self.means)])
        elif self.fitted is None:
            parts = zip(self.means.T, self._splines, strict=True)
            self.fitted = self._center([_MeanModels(self.training, *part).blended() for part in parts])
        return self.fitted
