"""Minimising a user's loss on meta-samples, over linear or spline models."""

import numpy as np
from scipy.optimize import minimize

from bagwise.data.arrays import Floats
from bagwise.learners.features import Features
from bagwise.learners.splines.fitting import minimize_over_splines
from bagwise.learners.splines.learner import coded
from bagwise.learners.splines.links import Link
from bagwise.multiobs.properties.losses import Loss
from bagwise.multiobs.properties.statistics import checked_values
from bagwise.multiobs.targets.sources import Targets
from bagwise.predictors.algebra import Clip, Linear, Select, chain
from bagwise.predictors.base import Predictor


class _Objective:
    """The loss around its best constant, in units in which the mean loss has curvature one."""

    def __init__(self, loss: Loss, tuples: Targets) -> None:
        self._loss, self._labels, self.weights = loss, tuples.values, tuples.weights / tuples.weights.sum()
        start = np.full(len(self.weights), float(loss.start))
        checked_values(loss.losses(start, self._labels), len(start), "loss at `start`")
        checked_values(loss.slopes(start, self._labels), len(start), "gradient at `start`")
        self.constant = self._root(0.0)
        spread = np.sqrt(self.weights @ loss.slopes(np.full(len(start), self.constant), self._labels) ** 2)
        # Over this reach, the mean slope changes by a tenth of the slopes' spread.
        reach = (self._root(0.05 * float(spread)) - self._root(-0.05 * float(spread))) if spread else 0.0
        self.unit = 10 * reach or 1e-9 * abs(self.constant) or 1.0
        self._spread = spread or 1.0

    def _root(self, level: float) -> float:
        """Where the mean slope of a constant report reaches `level`: by doubling steps, then by halving."""

        def excess(report: float) -> float:
            reports = np.full(len(self.weights), report)
            defined = np.isfinite(self._loss.losses(reports, self._labels)).all()
            return (
                float(self.weights @ self._loss.slopes(reports, self._labels)) - level if defined else np.nan
            )

        inner = float(self._loss.start)
        direction = -1.0 if excess(inner) > 0 else 1.0
        outer = inner + direction
        for _ in range(200):
            if not direction * excess(outer) < 0:
                break
            inner, outer = outer, outer + 2 * (outer - inner)
        else:
            if not level:
                raise ValueError(
                    "The loss keeps falling as the report grows. Check the sign of its gradient."
                )
        for _ in range(200):
            middle = (inner + outer) / 2
            if abs(outer - inner) < 1e-12 * abs(middle):
                break
            inner, outer = (middle, outer) if direction * excess(middle) < 0 else (inner, middle)
        return inner

    def losses(self, scores: Floats) -> Floats:
        return self._loss.losses(self.constant + self.unit * scores, self._labels) / (
            self.unit * self._spread
        )

    def pulls(self, scores: Floats) -> Floats:
        return -self._loss.slopes(self.constant + self.unit * scores, self._labels) / self._spread


def _fit_linear(X: Floats, objective: _Objective) -> Linear:
    mean = objective.weights @ X
    left, spectrum, right = np.linalg.svd((X - mean) / (X.std(axis=0) + 1e-300), full_matrices=False)
    kept, root = spectrum > 1e-9 * spectrum[0], np.sqrt(len(X))
    design = np.column_stack([np.ones(len(X)), left[:, kept] * root])
    at_start = objective.losses(np.zeros(len(X)))

    def mean_loss(beta: Floats) -> tuple[float, Floats]:
        value = objective.weights @ (objective.losses(design @ beta) - at_start)
        if not np.isfinite(value):  # A high wall, which the line search can back away from.
            return float(1 + beta @ beta), 2 * beta
        return float(value), -(objective.weights * objective.pulls(design @ beta)) @ design

    options = {"ftol": 1e-14, "gtol": 1e-9, "maxiter": 500}
    beta = (
        objective.unit
        * minimize(mean_loss, np.zeros(design.shape[1]), jac=True, method="L-BFGS-B", options=options).x
    )
    slopes = (
        right[kept].T
        @ (beta[1:] * root / spectrum[kept])
        / np.where(X.std(axis=0) > 0, X.std(axis=0), np.inf)
    )
    return Linear(slopes[:, None], np.array([objective.constant + beta[0] - mean @ slopes]))


def fit_loss(loss: Loss, features: Features, tuples: Targets) -> tuple[Predictor, Floats]:
    """The model with the least weighted loss on the meta-samples; `features` has a row for each.

    And each one's pseudo-value: where a Newton step on its own loss would take the model's report.
    """
    objective, clip = _Objective(loss, tuples), Clip(loss.low, loss.high)
    if loss.model == "linear":
        model = chain(Select(features.views["dense"]), _fit_linear(features["dense"], objective), clip)
    else:
        link = Link(lambda _, s: objective.losses(s), lambda _, s: objective.pulls(s))
        spline = minimize_over_splines(*coded(features), link, tuples.weights, tuples.blocks)
        model = chain(
            Select(features.views["coded"]), spline.scaled(objective.unit, objective.constant), clip
        )
    reports = model.predict(features.values)[:, 0]
    pulls = objective.pulls((reports - objective.constant) / objective.unit)
    return model, reports + objective.unit * np.nan_to_num(pulls, posinf=0, neginf=0)
