"""What is predicted in a fold and how it is scored: for numbers, classes, survival and properties."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from bagwise.data.arrays import Array, Floats, Ints
from bagwise.evaluation.baselines import make_baselines
from bagwise.evaluation.predictions import predict_all, why_no_interval
from bagwise.evaluation.scores import Score, auc, empirical_crps, mean_score, r2, root
from bagwise.io.tables.studies.study import Study
from bagwise.learners.survival import brier_scores, brier_times, concordant_pairs, kaplan_meier, normal_scores
from bagwise.multiobs.properties.observations import as_observations
from bagwise.multiobs.scoring import row_losses

Scores = dict[str, dict[str, Score]]
EVEN_SPREAD = "one spread for all"
_LEVELS = (0.2, 0.4, 0.6, 0.8)


@dataclass(frozen=True)
class HeldOut:
    """Arrays with an axis for the rounds and one for the items, which are NaN where `folds` is -1.

    `columns` is what `predict` would give. `extras` is whatever else the task needs for its scores.
    """

    folds: Ints
    columns: dict[str, Array]
    extras: dict[Any, Floats]


class Task(Protocol):
    metric: str

    def test(self, model: Any, train: Ints, test: Ints) -> tuple[dict[str, Array], dict[Any, Floats]]:
        """The columns and the extras of `HeldOut` for one fold. Baselines learn from `train`."""

    def score(self, held_out: HeldOut) -> Scores:
        """Each method's scores, the model's first."""


def _weights(data: Study) -> Floats:
    return np.ones(len(data)) if data.weights is None else data.weights


class Numbers:
    """Labels that are numbers. Several targets are scored together, each in its standard deviations."""

    metric = "rmse"

    def __init__(self, data: Study, coverage: float, for_figures: bool) -> None:
        self.data, self.coverage, self.baselines = data, coverage, make_baselines(data)
        self.levels = _LEVELS if for_figures else ()
        self.sets = as_observations(data.y, len(data))
        labels = self.sets.labels
        self.units = labels.std(axis=0) if labels.shape[1] > 1 else np.ones(1)
        self.means = np.column_stack([self.sets.mean(column) for column in labels.T])
        self.weights = _weights(data) * self.sets.sizes
        self.exposure = (np.ones(len(data)) if data.exposures is None else data.exposures)[:, None]

    def test(self, model: Any, train: Ints, test: Ints) -> tuple[dict[str, Array], dict[Any, Floats]]:
        part, e = self.data.take(test), self.exposure
        extras: dict[Any, Floats] = {
            name: e[test] * baseline.predict(self.means / e, self.weights * e[:, 0], train, test)
            for name, baseline in self.baselines.items()
        }
        if not hasattr(model, "predict_distribution"):
            return predict_all(model, part.X, None), extras
        distributions = model.predict_distribution(part.X, part.exposures)
        distributions = distributions if isinstance(distributions, list) else [distributions]
        extras |= self._of_distributions(distributions, train, test)
        if why_no_interval(model, max([self.coverage, *self.levels])):
            return predict_all(model, part.X, None, exposure=part.exposures), extras
        extras |= {level: distributions[0].interval(level) for level in self.levels}
        return predict_all(model, part.X, self.coverage, exposure=part.exposures), extras

    def _of_distributions(self, distributions: list[Any], train: Ints, test: Ints) -> dict[Any, Floats]:
        """Each test item's CRPS, that of the training labels' own distribution, and a label's level."""
        sets, n = self.sets, len(self.data)
        tested, seen = (np.flatnonzero(np.isin(sets.owners, items)) for items in (test, train))
        places = np.zeros(n, int)
        places[test] = np.arange(len(test))
        owners, labels, losses = (
            places[sets.owners[tested]],
            sets.labels[tested],
            np.zeros((2, len(sets.owners))),
        )
        weights = _weights(self.data)[sets.owners[seen]] * sets.counts[seen]
        for k, (d, unit) in enumerate(zip(distributions, self.units * len(self.units), strict=True)):
            losses[0, tested] += d[owners].crps(labels[:, k]) / unit
            losses[1, tested] += empirical_crps(sets.labels[seen, k], weights, labels[:, k]) / unit
        one = sets.labels[sets.draw(test, 1, np.random.default_rng(0))[:, 0], 0]
        return {
            "crps": np.column_stack([sets.mean(each)[test] for each in losses]),
            "pit": distributions[0].pit(one),
        }

    def _at_labels(self, values: Floats) -> Floats:
        """From (1, n_items, ...) to a row for each label."""
        return values[0].reshape(len(self.data), -1)[self.sets.owners]

    def _mean(self, losses: Floats) -> Score:
        return mean_score(self.sets.mean(losses.mean(axis=1))[None], self.weights)

    def _log_loss(self, errors: Floats, std: Floats | float) -> Score:
        spread = np.maximum(std, 1e-150)
        return self._mean(
            0.5 * np.minimum((errors / spread) ** 2, 1e100) + np.log(np.sqrt(2 * np.pi) * spread)
        )

    def score(self, held_out: HeldOut) -> Scores:
        columns, labels = held_out.columns, self.sets.labels
        predictions = {
            "model": columns["prediction"],
            **{name: held_out.extras[name] for name in self.baselines},
        }
        errors = {
            name: (labels - self._at_labels(values)) / self.units for name, values in predictions.items()
        }
        squared = {name: self._mean(values**2) for name, values in errors.items()}
        scores = {
            name: {
                "rmse": root(squared[name]),
                "mae": self._mean(np.abs(values)),
                "r2": r2(squared[name], squared["constant"]),
            }
            for name, values in errors.items()
        }
        if "crps" in held_out.extras:
            # Totals of other exposures are no forecast for this one.
            for k, name in enumerate(("model", "constant")[: 1 + (self.data.exposures is None)]):
                scores[name]["crps"] = mean_score(held_out.extras["crps"][..., k], self.weights)
        if "noise_std" in columns:
            scores["model"]["nll"] = self._log_loss(errors["model"], self._at_labels(columns["std"]))
            scores[EVEN_SPREAD] = {"nll": self._log_loss(errors["model"], scores["model"]["rmse"].value)}
        if "lower" in columns:
            lower, upper = self._at_labels(columns["lower"]), self._at_labels(columns["upper"])
            inside = np.where(np.isnan(lower), np.nan, (lower <= labels) & (labels <= upper))
            scores["model"] |= {
                "coverage": self._mean(inside),
                "width": self._mean((upper - lower) / self.units),
            }
        return scores


class Classes:
    metric = "auc"

    def __init__(self, data: Study) -> None:
        self.data, self.baselines = data, make_baselines(data)
        self.classes, self.codes = np.unique(data.y, return_inverse=True)

    def test(self, model: Any, train: Ints, test: Ints) -> tuple[dict[str, Array], dict[Any, Floats]]:
        indicators, weights = np.eye(len(self.classes))[self.codes], _weights(self.data)
        extras = {}
        for name, baseline in self.baselines.items():
            shares = baseline.predict(indicators, weights, train, test).clip(0.01, 0.99)
            extras[name] = shares / shares.sum(axis=1, keepdims=True)
        found = predict_all(model, self.data.take(test).X, None)
        # A rare class may be missing from the training part.
        return {
            "prediction": found["prediction"],
            **{key: found.get(key, np.zeros(len(test))) for key in self._keys},
        }, extras

    @property
    def _keys(self) -> list[str]:
        return [f"probability_{name}" for name in self.classes]

    def probabilities(self, held_out: HeldOut) -> dict[str, Floats]:
        return {"model": np.stack([held_out.columns[key] for key in self._keys], axis=-1), **held_out.extras}

    def score(self, held_out: HeldOut) -> Scores:
        scores, weights = {}, _weights(self.data)
        for name, shares in self.probabilities(held_out).items():
            right = np.where(held_out.folds < 0, np.nan, shares.argmax(axis=2) == self.codes)
            given = shares[:, np.arange(len(self.codes)), self.codes]
            scores[name] = {
                # Less the class's share in the training part, probabilities compare across folds.
                "auc": auc(shares - held_out.extras["constant"], self.codes, held_out.folds),
                "accuracy": mean_score(right, weights),
                "log_loss": mean_score(-np.log(given.clip(min=1e-3)), weights),
            }
        return scores


class Properties:
    """The loss is that of `PropertyRegressor.score`, against targets made from the held-out labels alone."""

    metric = "loss"

    def __init__(self, data: Study) -> None:
        self.data = data

    def test(self, model: Any, train: Ints, test: Ints) -> tuple[dict[str, Array], dict[Any, Floats]]:
        part = self.data.take(test)
        losses = row_losses(model, part.X, part.y, part.replicates)
        return predict_all(model, part.X, None), dict(
            zip(("model", "constant", "weights"), losses, strict=True)
        )

    def score(self, held_out: HeldOut) -> Scores:
        weights = np.nan_to_num(held_out.extras["weights"][0]) * _weights(self.data)
        losses = {name: mean_score(held_out.extras[name], weights) for name in ("model", "constant")}
        return {name: {"loss": loss} for name, loss in losses.items()}


class Survival:
    """Baselines rank the bags by a regression on normal scores. The constant's curve is Kaplan-Meier's."""

    metric = "c_index"

    def __init__(self, data: Study) -> None:
        self.data, self.baselines, self.times = data, make_baselines(data), brier_times(data.y)

    def test(self, model: Any, train: Ints, test: Ints) -> tuple[dict[str, Array], dict[Any, Floats]]:
        X, y, weights, scores = (
            self.data.take(test).X,
            self.data.y,
            _weights(self.data),
            np.zeros((len(self.data), 1)),
        )
        scores[train, 0] = normal_scores(y[train], weights[train] + 1e-12)
        risks = {
            name: each.predict(scores, weights, train, test)[:, 0] for name, each in self.baselines.items()
        }
        risks = {"model": model.predict(X), **risks}
        extras: dict[Any, Floats] = {
            name: concordant_pairs(each, y[test], weights[test]).T for name, each in risks.items()
        }
        curves = model.predict_survival(X, self.times), kaplan_meier(y[train], weights[train], self.times)
        extras["brier"] = np.column_stack([brier_scores(each, self.times, y[test], y) for each in curves])
        return {"prediction": risks["model"]}, extras

    def score(self, held_out: HeldOut) -> Scores:
        scores = {}
        for name in ("model", *self.baselines):
            right, comparable = np.nansum(held_out.extras[name], axis=0).T
            value = right.sum() / (total := comparable.sum() or np.nan)
            # A pair counts for both of its items.
            influence = 2 * (right - value * comparable) / total
            scores[name] = {"c_index": Score(float(value), influence, influence + value * comparable / total)}
        for k, name in enumerate(("model", "constant")):
            scores[name]["brier"] = mean_score(held_out.extras["brier"][..., k], _weights(self.data))
        return scores


def make_task(estimator: Any, data: Study, coverage: float, for_figures: bool) -> Task:
    if hasattr(estimator, "predict_survival"):
        return Survival(data)
    if hasattr(estimator, "predict_proba"):
        return Classes(data)
    return Properties(data) if hasattr(estimator, "property") else Numbers(data, coverage, for_figures)
