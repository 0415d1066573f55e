"""The default regression of targets on features: splines and boosted trees, blended by validation."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit

from bagwise.data.arrays import Floats
from bagwise.data.splits import Folds
from bagwise.learners.blending import blend_weights
from bagwise.learners.boosting import fit_boosting
from bagwise.learners.crossfit import CrossFit, standardize
from bagwise.learners.gaussian_process import Budget, fit_gaussian_process
from bagwise.learners.predictors import Linear, sum_trees
from bagwise.learners.spline_terms import Spline, Term
from bagwise.learners.splines import dependence, fit_splines
from bagwise.multiobs.class_center import fit_bumpy_softmax
from bagwise.multiobs.features import Features
from bagwise.multiobs.models import Member, Mixture, mixed, stacked
from bagwise.multiobs.sites import MANY_SITES, Training
from bagwise.multiobs.statistics import POSITIVE, SHARE
from bagwise.multiobs.summary import Summary
from bagwise.multiobs.targets import Targets
from bagwise.multiobs.trees import WIDE, step_settings, tree_settings

# The dispersion of squared normal noise is 2. It is higher for heavy tails, and lower for replicates.
_PRECISE, _HEAVY = 1.2, 4.0
_PROCESS = Budget(n_tuning=700, n_steps=30, n_exact=1200, n_centers=500)
_TOP_TARGETS = 20


def _choose_link(values: Floats, bounds: tuple[float, float]) -> str:
    """A link that keeps predictions within the bounds, if there is one and the targets allow it."""
    if bounds == POSITIVE and -values[values < 0].sum() < 0.01 * values.sum():
        return "log"
    return "logit" if bounds == SHARE else "identity"


class _Candidates:
    """Splines, steps and, where they may help, gradual trees for one set of targets."""

    def __init__(
        self, training: Training, features: Features, targets: Targets, folds: Folds, link: str
    ) -> None:
        self.training, self.features, self.targets, self.folds = training, features, targets, folds
        y, (X, sources) = targets.values, features.for_splines
        options: dict[str, Any] = {
            "link": link,
            "sources": sources,
            "blocks": targets.blocks,
            "n_jobs": training.n_jobs,
        }
        self.fits = [stacked(link, fit_splines(X, y, targets.weights, folds, **options))]
        self.link = "identity" if link == "logit" and (y.min() < 0 or y.max() > 1) else link
        self.noise = self._dispersion(self.fits[0].held_out[:, 0])
        self._add_trees(step_settings(training, features.plain, self.noise))
        if len(y) <= MANY_SITES or self.shares()[0] < 0.7:
            # A leaf moves only by what its sum of gradients exceeds a quarter of the noise in the sum of all.
            floor = 0.25 * np.sqrt(
                len(y) * self.noise * (y.mean() * (1 - y.mean()) if self.link == "logit" else 1)
            )
            self._add_trees(tree_settings(training, len(y), lambda_l1=floor, learning_rate=0.25))
            if len(y) <= MANY_SITES and self.shares()[0] < 0.6:
                self._add_trees(tree_settings(training, len(y)))

    def _dispersion(self, fitted: Floats) -> float:
        """Pearson's, in the units of LightGBM's gains, raised where the targets of a block err together."""
        y, weights = self.targets.values, self.targets.weights / self.targets.weights.mean()
        if self.link == "logit":
            errors = np.nan_to_num((y - fitted) / np.sqrt(fitted * (1 - fitted) + 1e-3))
        else:
            errors = np.nan_to_num(
                (y - fitted) / (fitted if self.link == "log" else standardize(y, weights)[2])
            )
        return float(weights**2 @ errors**2 / (weights @ ~np.isnan(fitted))) * dependence(
            weights * errors, self.targets.blocks
        )

    def _add_trees(self, settings: dict[str, Any]) -> None:
        features, y = self.features, self.targets.values
        settings["params"] |= {"num_leaves": 8, "min_data_in_leaf": int(np.clip(len(y) // 25, 5, 40))}
        settings["loss"] = {"identity": "squared", "log": "gamma", "logit": "binary"}[self.link]
        fit = fit_boosting(
            features.plain, y, self.targets.weights, self.folds, categorical=features.categorical, **settings
        )
        self.fits.append(stacked(self.link, fit))

    def shares(self, usual: Floats | None = None) -> Floats:
        """The fits' best shares, drawn back to the `usual` ones as far as their gain could be chance."""
        y, weights = self.targets.values, self.targets.weights
        held_out = (
            np.column_stack([fit.held_out for fit in self.fits]).clip(y.min(), y.max()) / np.abs(y).max()
        )
        y, usual = y / np.abs(y).max(), np.eye(len(self.fits))[0] if usual is None else usual
        if (
            self.link == "log"
        ):  # Errors count between their own size and their size relative to the prediction.
            weights = weights / (np.nan_to_num(held_out.min(axis=1)) / np.average(y, weights=weights) + 0.1)
        step = blend_weights(held_out, y, weights) - usual
        pulls = np.nan_to_num(weights * (y - held_out @ usual) * (held_out @ step))
        return (
            usual + step * max(0, 1 - 2 * (pulls @ pulls) / pulls.sum() ** 2) if pulls.sum() ** 2 else usual
        )

    def many_small_effects(self) -> CrossFit[Member]:
        """A share as a free line in the summary, the last column, plus a shrunken function of all."""
        X, y, weights = self.features.dense, self.targets.values, self.targets.weights
        counts, emphasis = (
            np.column_stack([y, 1 - y]) * (weights / weights.mean())[:, None],
            np.full(X.shape[1], 0.5),
        )
        emphasis[-1], difference = 20, np.array([[1.0], [-1.0]])
        fit = fit_bumpy_softmax(self.training, X, counts, self.folds, emphasis)
        both = fit.predictor.linear
        linear = Linear(both.coefficients @ difference, both.intercept @ difference)
        return stacked("logit", CrossFit(replace(fit.predictor, linear=linear), fit.held_out @ difference))

    def summary_raised(self, summary: Floats) -> CrossFit[Member]:
        """Σp² of the centre, given as its logit, raised by one share of the way to 1.

        Items that differ beyond what their columns show make their labellers agree that much more.
        """
        y, weights, column = self.targets.values, self.targets.weights, self.features.dense[:, -1]
        room = expit(-summary)
        share = np.clip((weights * room) @ (y - 1 + room) / (weights @ room**2), 0, 1)
        knots, first = np.unique(
            np.quantile(column, np.linspace(0, 1, 40), method="nearest"), return_index=True
        )
        rooms = np.quantile(room, np.linspace(1, 0, 40), method="nearest")[first]
        spline = Spline((Term((len(self.features.sources) - 1,), (knots,)),), (1 - (1 - share) * rooms,), 0.0)
        return CrossFit(Member((spline,)), spline.predict(self.features.dense))

    def suits_process(self) -> bool:
        """Whether the targets depend on many columns, and a few hundred are enough to tune a process."""
        (n, width), splines = self.features.dense.shape, self.fits[0].predictor.predictors[0]
        return self.noise < _PRECISE and 100 <= n <= MANY_SITES and width <= WIDE and len(splines.terms) > 3

    def process(self) -> CrossFit[Member]:
        """A Gaussian process for the logarithm, by one scoring step from the blend so far."""
        y, weights, training = self.targets.values, self.targets.weights, self.training
        start = np.nan_to_num(
            np.column_stack([fit.held_out for fit in self.fits]) @ self.shares(), nan=y.mean()
        )
        start = start.clip(min=1e-6 * y.mean())
        working = np.log(start) + np.minimum(y / start - 1, 8)
        options: dict[str, Any] = {
            "budget": _PROCESS,
            "random_state": training.seed,
            "n_jobs": training.n_jobs,
        }
        return stacked(
            "log", fit_gaussian_process(self.features.dense, working, weights, self.folds, **options)
        )

    def through_roots(self) -> CrossFit[Member]:
        """A power of a model of the targets' roots, which heavy tails disturb far less."""
        y, weights = self.targets.values, self.targets.weights
        roots = _Candidates(
            self.training, self.features, replace(self.targets, values=np.sqrt(y)), self.folds, "log"
        )
        shares = roots.shares()
        scores = np.log(np.column_stack([fit.held_out for fit in roots.fits])) @ shares
        known = ~np.isnan(scores)
        middle = np.average(scores[known], weights=weights[known])

        def level(power: float) -> float:
            return np.log(
                np.average(y[known] * np.exp(-power * (scores[known] - middle)), weights=weights[known])
                + 1e-300
            )

        # The power is 2 where the noise keeps its shape, and 1 where only the share of zeros varies.
        power = minimize_scalar(
            lambda p: known.sum() / self.noise * level(p) + 2 * (p - 2) ** 2, bounds=(0, 3)
        ).x
        offset, (splines, *trees) = (
            level(power) - power * middle,
            (fit.predictor.predictors[0] for fit in roots.fits),
        )
        predictors = (splines.scaled(power * shares[0], offset), sum_trees(trees, power * shares[1:]))
        return CrossFit(Member(predictors, "log"), np.exp(power * scores + offset)[:, None])


def _ceiling(fit: CrossFit[Mixture], targets: Targets) -> float:
    """A few times the usual target where predictions are highest: a log link can run away in a corner."""
    known = np.flatnonzero(~np.isnan(fit.held_out[:, 0]))
    top = np.sort(targets.values[known[np.argsort(fit.held_out[known, 0])[-_TOP_TARGETS:]]])
    return max(
        2.5 * float(top[: 1 + len(top) * 17 // 20].mean()), 2 * float(np.quantile(fit.held_out[known], 0.99))
    )


def fit_component(
    training: Training,
    features: Features,
    targets: Targets,
    bounds: tuple[float, float],
    summary: Summary | None,
) -> CrossFit[Mixture]:
    """A model of the targets' expectation. `features` has a row for each, with the summary, if any, last."""
    y = targets.values
    low, high = max(bounds[0], float(y.min())), min(bounds[1], float(y.max()))
    if low >= high:
        constant = float(np.clip(y[0], *bounds))
        return CrossFit(Mixture((Member((Spline((), (), constant),)),)), np.full((len(y), 1), constant))
    link, folds = _choose_link(y, bounds), training.folds(targets.sites, targets.blocks)
    targets = replace(targets, values=y.clip(min=0)) if link == "log" else targets
    found = _Candidates(training, features, targets, folds, link)
    usual = np.eye(len(found.fits))[0]
    if found.link == "logit" and summary is not None:
        found.fits.append(found.many_small_effects())
        usual = np.append(usual / 2, 0.5)
        column = features.dense[:, -1]
        if summary.power and (column - column[0]) @ (y - y.mean()) > 0:
            found.fits.append(found.summary_raised(column * summary.scales + summary.offsets))
            usual = np.append(usual / 2, 0.5)
    elif link == "log" and found.noise > _HEAVY and len(y) <= MANY_SITES:
        found.fits.append(found.through_roots())
        usual = np.append(0 * usual, 1)
    elif link == "log" and found.suits_process():
        found.fits.append(found.process())
        usual = np.append(usual / 2, 0.5)
    shares = found.shares(usual)
    if link != "log":
        return mixed(found.fits, shares, low, high)
    return mixed(found.fits, shares, 0.0, min(high, _ceiling(mixed(found.fits, shares), targets)))
