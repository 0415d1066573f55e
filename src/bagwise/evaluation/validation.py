"""Cross-validation of the model that `fit` would give, beside its baselines."""

import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from bagwise.data.arrays import Array, Ints
from bagwise.data.progress import log
from bagwise.data.splits import forward_folds
from bagwise.distribution.size_curve import BagSizeCurve, bag_size_curve
from bagwise.evaluation.confounds import Confound, find_confound
from bagwise.evaluation.leaks import Leak, find_leak
from bagwise.evaluation.scores import HIGHER_IS_BETTER, Score
from bagwise.evaluation.splits import Split
from bagwise.evaluation.tasks import HeldOut, Scores, Task, make_task
from bagwise.evaluation.training import fitted, fitted_on_all
from bagwise.io.tables.names import words
from bagwise.io.tables.studies.study import Study
from bagwise.multiobs.importance import column_shares, shuffled_shares

_FEWEST_FOR_CURVE = 20


@dataclass(frozen=True)
class CrossValidated:
    """The results under one split."""

    split: Split
    held_out: HeldOut
    scores: Scores

    def error_of(self, score: Score) -> float:
        return score.standard_error(self.split.clusters)

    def is_better(self, first: str, second: str, metric: str) -> bool:
        """Whether the first method is better than the second beyond doubt."""
        low, high = (self.scores[name][metric] for name in (first, second))
        low, high = (high, low) if metric in HIGHER_IS_BETTER else (low, high)
        return high.exceeds(low, self.split.clusters)

    def is_level(self, first: str, second: str, metric: str) -> bool:
        """Whether any difference between two methods is known to be negligible."""
        return self.scores[first][metric].is_level_with(self.scores[second][metric], self.split.clusters)


@dataclass(frozen=True)
class Findings:
    """All that `evaluate` found. The first validation is under the split that the options ask for.

    `model` is the one that `fit` would write. The `cautions` are its warnings, and the `shares` its columns':
    in its predictions, and in their standard deviations if it has any.
    `wording` puts sentences that name options of the command line in the caller's terms.
    """

    data: Study
    model: Any
    cautions: list[str]
    task: Task
    coverage: float
    validations: list[CrossValidated]
    shares: dict[str, float]
    spread_shares: dict[str, float]
    leak: Leak | None
    confound: Confound | None = None
    size_curve: BagSizeCurve | None = None
    wording: Callable[[str], str] = str

    @property
    def property_name(self) -> str:
        """What a `PropertyRegressor` predicts, in words."""
        wanted = self.model.property
        return words(
            wanted if isinstance(wanted, str) else getattr(wanted, "__name__", type(wanted).__name__)
        )

    @property
    def main(self) -> CrossValidated:
        return self.validations[0]


def cross_validate(
    estimator: Any, data: Study, splits: list[Split], coverage: float, *, for_figures: bool = True
) -> Findings:
    weights = np.ones(len(data)) if data.weights is None else data.weights.copy()
    weights[splits[0].outliers] = 0
    task = make_task(estimator, replace(data, weights=weights), coverage, for_figures)
    log.info("Fitting on all the data")
    model, cautions = fitted_on_all(estimator, data)
    # Folds meet rare categories and extreme values for the first time as a matter of course.
    with warnings.catch_warnings(action="ignore"):
        validations = [_validate(estimator, data, splits[0], task)]
        for split in splits[1:]:
            try:
                validations.append(_validate(estimator, data, split, task))
            except ValueError as error:  # As when one patient has all the bags of a class.
                log.warning(f"no scores on {split.description}: {error}")
        log.info("Weighing the columns")
        # In the order in which `explain` reads them, so that both shuffle alike.
        X = data.X if data.has_bags else data.take(np.argsort(data.places)).X
        shares = column_shares(model, X)
        spread_shares = shuffled_shares(model.predict_std, X) if hasattr(model, "predict_noise_std") else {}
    return Findings(
        data,
        model,
        cautions,
        task,
        coverage,
        validations,
        shares,
        spread_shares,
        find_leak(data),
        find_confound(data),
    )


def _validate(estimator: Any, data: Study, split: Split, task: Task) -> CrossValidated:
    jobs = [(number, k, *fold) for number, folds in enumerate(split.rounds) for k, fold in enumerate(folds)]
    folds = np.full((len(split.rounds), len(data)), -1)
    found: tuple[dict[Any, list[Any]], ...] = (defaultdict(list), defaultdict(list))
    for done, (number, k, train, test) in enumerate(jobs):
        log.info(f"Fitting {split.name} fold {done + 1} of {len(jobs)}")
        try:
            model = fitted(estimator, data.take(train))
            results = task.test(model, np.setdiff1d(train, split.copies), test)
        except ValueError as error:
            sizes = f"{len(train):,} {data.noun}s to fit and {len(test):,} to test"
            raise ValueError(f"{split.name} fold {k + 1}, with {sizes}: {error}") from error
        folds[number, test] = k
        for parts, arrays in zip(found, results, strict=True):
            for key, values in arrays.items():
                parts[key].append((number, test, values))
    columns, extras = (
        {key: _spread(pieces, folds.shape) for key, pieces in parts.items()} for parts in found
    )
    held_out = HeldOut(folds, columns, extras)
    return CrossValidated(split, held_out, task.score(held_out))


def _spread(pieces: list[tuple[int, Ints, Array]], shape: tuple[int, ...]) -> Array:
    """The folds' values in one array."""
    first = pieces[0][2]
    whole = np.full((*shape, *first.shape[1:]), np.nan if first.dtype.kind == "f" else None)
    for number, test, values in pieces:
        whole[number, test] = values
    return whole


def with_size_curve(findings: Findings) -> Findings:
    """For the models of a label per bag. It takes some thirty fits, so they are quick ones."""
    data, model = findings.data, findings.model
    suits = "effort" in model.get_params() and data.exposures is None and not data.origin.label.censored
    if findings.size_curve or not suits or len(data) < _FEWEST_FOR_CURVE:
        return findings
    log.info("Refitting with fewer bags and with fewer points")
    quick = clone(model).set_params(effort="low")
    cv, groups = (
        (None, findings.main.split.clusters) if data.times is None else (forward_folds(data.times, 3), None)
    )
    try:
        with warnings.catch_warnings(action="ignore"):
            curve = bag_size_curve(
                quick, data.X, data.y, groups=groups, cv=cv, random_state=quick.random_state
            )
    except ValueError as error:  # Too few groups, or too few bags of a class, to leave most of them out.
        log.warning(f"the report cannot say whether more bags or more points would help: {error}")
        return findings
    return replace(findings, size_curve=curve)
