"""How large a model's error is at each row, learned from held-out residuals and calibrated on them."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar

from bagwise.data.arrays import Floats, Ints
from bagwise.data.splits import restrict_folds
from bagwise.data.validation import Validation
from bagwise.learners.boosting import Stopping, fit_boosting
from bagwise.learners.conformal import Calibration, calibrate, design_effect
from bagwise.learners.crossfit import CrossFit, FoldList, tempered
from bagwise.learners.forest import fit_forest
from bagwise.learners.predictors import TreeEnsemble, is_array, require
from bagwise.learners.spline_terms import FACTOR, SKIPPED, Spline
from bagwise.learners.splines import fit_level_effects, fit_splines
from bagwise.learners.strata import Law, find_edges, laws_of

_MIN_ERRORS, _MIN_ROWS, _MANY_ROWS = 20, 6, 10_000
_FREE_COLUMNS = 48
# A spline can run away in a sparse corner, so it is held within this factor of the forest.
_LEASH = np.log(4.0)


@dataclass(frozen=True, eq=False)
class ScaleModel:
    """unit · (floor + the members' root mean square) ** power, from some `columns`; without them, `unit`.

    The spline and the boosted trees give the logarithm of the absolute error; the forest gives its square.
    The `levels` of large categories, which read all columns, give the logarithm of a further factor.
    """

    unit: float
    columns: Ints
    members: tuple[Spline, TreeEnsemble, TreeEnsemble] | None = None
    floor: float = 0.0
    power: float = 1.0
    levels: Spline | None = None

    def __post_init__(self) -> None:
        require(is_array(self.columns, np.integer, None), self, "columns")
        require(self.members is None or len(self.members) == 3, self, "members")

    def combine(self, spline: Floats, boosting: Floats, forest: Floats) -> Floats:
        forest = np.sqrt(2 / np.pi * forest.clip(min=self.floor**2))
        spline = np.exp(spline.clip(np.log(forest) - _LEASH, np.log(forest) + _LEASH))
        # A mean of squares leans to the larger scales, and too small a scale is the costlier mistake.
        mean = np.sqrt((spline**2 + np.exp(2 * boosting) + forest**2)[:, 0] / 3)
        return self.unit * (self.floor + mean) ** self.power

    def predict(self, features: Floats, n_jobs: int | None = 1) -> Floats:
        """A positive number for each row, about in proportion to its expected absolute error."""
        if self.members is None:
            return np.full(len(features), self.unit)
        chosen = features[:, self.columns]
        scales = self.combine(*(member.predict(chosen, n_jobs) for member in self.members))
        return scales if self.levels is None else scales * np.exp(self.levels.predict(features)[:, 0])


@dataclass(frozen=True, eq=False)
class ErrorModel:
    """A new error (label minus prediction) is the scale at its features times a calibrated score.

    Where there are `edges`, they cut the scales into ranges, each calibrated apart as one of the `strata`.
    """

    scale: ScaleModel
    calibration: Calibration
    edges: Floats = field(default_factory=lambda: np.zeros(0))
    strata: tuple[Calibration, ...] = ()

    def __post_init__(self) -> None:
        require(is_array(self.edges, np.floating, max(0, len(self.strata) - 1)), self, "edges")

    @property
    def laws(self) -> tuple[Law, ...]:
        """The distribution of the scores in each range of scales; and last, in all of them."""
        return laws_of(self.strata, self.calibration)

    def law_of(self, scales: Floats) -> Ints:
        return np.searchsorted(self.edges, scales)

    def widened(self, scales: Floats, law: Ints, variances: Floats) -> tuple[Floats, Ints]:
        """Scales and laws for errors to which these variances add.

        Where they outweigh it, an error is nothing like those of its stratum, which may be all but exact.
        """
        added = np.sqrt(variances) / (self.calibration.spread or 1)
        return np.hypot(scales, added), np.where(added > scales, len(self.strata), law)

    def std(self, features: Floats, n_jobs: int | None = 1) -> Floats:
        scales = self.scale.predict(features, n_jobs)
        return scales * np.array([law.spread for law in self.laws])[self.law_of(scales)]

    def offsets(self, features: Floats, coverage: float, unit: str = "labels") -> Floats:
        """What to add to each prediction for the two ends of its interval, shape (n_rows, 2)."""
        scales = self.scale.predict(features)
        return (
            np.array([law.interval(coverage, unit) for law in self.laws])[self.law_of(scales)]
            * scales[:, None]
        )


def _screen(features: Floats, sizes: Floats) -> Ints:
    """The leading columns, and later ones whose value or square clearly goes with the size of the error."""
    later, ranks = features[:, _FREE_COLUMNS:], sizes.argsort().argsort() - (len(sizes) - 1) / 2
    evidence = np.zeros(later.shape[1])
    for shape in (later, (later - later.mean(axis=0)) ** 2):
        centered = shape - shape.mean(axis=0)
        evidence += (ranks @ centered) ** 2 / (ranks**2 @ centered**2 + 1e-300)
    best = np.argsort(-evidence)[:_FREE_COLUMNS]
    clear = best[evidence[best] > 2 * np.log(20 * features.shape[1])]
    return np.r_[np.arange(min(_FREE_COLUMNS, features.shape[1])), _FREE_COLUMNS + clear]


def _best_power(scales: Floats, sizes: Floats, weights: Floats) -> float:
    """Near zero where the scales tell nothing about held-out errors; above one where they are too timid."""
    logs = np.log(scales) - np.average(np.log(scales), weights=weights)

    def loss(power: float) -> float:
        return len(sizes) * np.log(weights @ (sizes * np.exp(-power * logs))) + (power - 1) ** 2

    return float(minimize_scalar(loss, bounds=(0, 1.2), method="bounded").x)


def _fit_scale(
    features: Floats,
    sizes: Floats,
    squares: Floats,
    weights: Floats,
    n_errors: float,
    folds: FoldList,
    factors: Ints | None,
    seed: int,
    n_jobs: int | None,
) -> CrossFit[ScaleModel]:
    """From each row's mean absolute and mean squared error, in units of the overall mean absolute error."""
    n, columns = len(sizes), _screen(features, sizes)
    levels, multiples = None, np.ones(n)
    if factors is not None and len(factors):
        sources = np.full(features.shape[1], SKIPPED)
        sources[columns], sources[factors] = columns, FACTOR
        if (effects := fit_level_effects(features, sizes, weights, folds, sources, "log")) is not None:
            levels, multiples = effects.predictor, np.exp(effects.held_out[:, 0])
            sizes, squares = sizes / multiples, squares / multiples**2
    X, common = features[:, columns], dict[str, Any](random_state=seed, n_jobs=n_jobs)
    params = {"num_leaves": 8, "max_bin": 63, "feature_fraction_bynode": 0.5}
    params["learning_rate"] = 0.15 if n < _MANY_ROWS else 0.3
    params["min_data_in_leaf"] = int(np.ceil(np.clip(n_errors // 30, 10, 50) * n / n_errors))
    stopping = Stopping(150, 20, 1e-3) if n < _MANY_ROWS else Stopping(100, 10, 1.5e-3)
    min_leaf = int(np.ceil(np.clip(n_errors**0.5 // 4, 4, 40) * n / n_errors))
    fits = (
        fit_splines(X, sizes, weights, folds, link="log", surfaces=False),
        fit_boosting(X, sizes, weights, folds, loss="gamma", params=params, stopping=stopping, **common),
        fit_forest(
            X,
            squares,
            weights,
            folds,
            n_trees=120 if n < 4000 else 60 if n < _MANY_ROWS else 30,
            max_features=0.5,
            min_leaf=min_leaf,
            **common,
        ),
    )
    members = (fits[0].predictor, fits[1].predictor, fits[2].predictor)
    model, held_out = (
        ScaleModel(1.0, columns, members, max(2e-3, 0.7 / n_errors**0.5), levels=levels),
        [fit.held_out for fit in fits],
    )
    model = replace(model, power=_best_power(model.combine(*held_out), sizes, weights))
    return CrossFit(model, multiples * model.combine(*held_out))


def _folds_for_scale(folds: FoldList, known: Ints, n_rows: int, groups: Ints | None, seed: int) -> FoldList:
    """The given folds if they hold out every row that has a residual. A forward split's blocks take turns."""
    kept = restrict_folds(list(folds), known, n_rows)
    if kept and len(np.unique(np.concatenate([test for _, test in kept]))) == len(known):
        return kept
    blocks = np.zeros(n_rows, int)
    for number, (_, test) in enumerate(folds):
        blocks[test] = number
    units = next((u[known] for u in (blocks, groups) if u is not None and np.ptp(u[known])), None)
    return Validation(len(known), seed=seed).folds(blocks=units)


def _capped(sizes: Floats, resolution: float) -> Floats:
    """The few largest errors count in full in the calibration, but must not own the scale model."""
    rank = max(0, len(sizes) - 2 - len(sizes) // 200)
    cap = 2 * np.partition(sizes, rank)[rank]
    return sizes.clip(max=cap) if cap > resolution else sizes


def _by_row(sizes: Floats, weights: Floats, rows: Ints) -> tuple[Floats, Floats, Floats, float]:
    """Each row's mean size, mean square and weight, and how many independent errors all are worth."""
    mass, counts = np.bincount(rows, weights), np.bincount(rows)
    means, squares = (np.bincount(rows, weights * sizes**power) / mass for power in (1, 2))
    likeness = (design_effect(sizes, weights, rows) - 1) / max(counts[rows].mean() - 1, 1e-9)
    redundancy = 1 + (counts - 1) * min(likeness, 1)
    return means, squares, mass / redundancy, float((counts / redundancy).sum())


def cross_fit_errors(
    features: Floats,
    residuals: Floats,
    weights: Floats | None,
    folds: FoldList,
    *,
    groups: Ints | None = None,
    crossed: Ints | None = None,
    owners: Ints | None = None,
    factors: Ints | None = None,
    resolution: float = 1e-300,
    random_state: int = 0,
    n_jobs: int | None = None,
) -> CrossFit[ErrorModel]:
    """Learn the scale of held-out residuals (label minus prediction; NaN for none), then calibrate it.

    `features` has no gaps and its most promising columns first. Its columns `factors` hold the codes of
    large categories. `folds`, `groups` and a second grouping that is `crossed` with those refer to its rows.
    There is a residual and a positive weight for each row, or else for each entry of `owners`, which
    names its row. `resolution` is the scale to report when every residual is smaller.
    """
    present = np.flatnonzero(~np.isnan(residuals))
    residuals = residuals[present]
    weights = np.ones(len(present)) if weights is None else tempered(weights[present])
    known, rows = np.unique(present if owners is None else owners[present], return_inverse=True)
    sizes, held_out = _capped(np.abs(residuals), resolution), np.full((len(features), 1), np.nan)
    if (unit := float(np.average(sizes, weights=weights))) <= resolution:
        unit, residuals = resolution, resolution * np.linspace(-1, 1, len(sizes))
    scale, held_out[known] = ScaleModel(unit, np.arange(0)), unit
    means, squares, worth, n_errors = _by_row(sizes / unit, weights, rows)
    if unit > resolution and len(known) >= _MIN_ROWS and n_errors >= _MIN_ERRORS and features.shape[1]:
        folds = _folds_for_scale(folds, known, len(features), groups, random_state)
        fit = _fit_scale(
            features[known], means, squares, worth, n_errors, folds, factors, random_state, n_jobs
        )
        scale, held_out[known, 0] = replace(fit.predictor, unit=unit), unit * fit.held_out
    clusterings = [rows if codes is None else codes[known][rows] for codes in (groups, crossed)]
    return CrossFit(_calibrated(scale, held_out[known, 0][rows], residuals, weights, clusterings), held_out)


def _calibrated(
    model: ScaleModel, scales: Floats, residuals: Floats, weights: Floats, clusterings: list[Ints]
) -> ErrorModel:
    scores = residuals / scales
    edges = find_edges(scales, scores, weights, clusterings[0])
    members = np.searchsorted(edges, scales) == np.arange(len(edges) + 1 if len(edges) else 0)[:, None]
    strata = tuple(calibrate(scores[m], weights[m], *(codes[m] for codes in clusterings)) for m in members)
    return ErrorModel(model, calibrate(scores, weights, *clusterings), edges, strata)


def fit_error_model(
    features: Floats, residuals: Floats, weights: Floats | None, folds: FoldList, **options: Any
) -> ErrorModel:
    """`cross_fit_errors` without the held-out scales."""
    return cross_fit_errors(features, residuals, weights, folds, **options).predictor
