"""How large a model's error is at each row, learned from held-out residuals and calibrated on them."""

from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import minimize_scalar

from bagwise.data.arrays import Floats, Ints
from bagwise.data.splits import restrict_folds
from bagwise.data.validation import Validation, design_effect
from bagwise.learners.crossfit import CrossFit, FoldList, tempered
from bagwise.learners.features import Features
from bagwise.learners.task import Task
from bagwise.predictors.algebra import affine, chain, constant
from bagwise.predictors.base import Predictor, is_array, require
from bagwise.uncertainty.calibration import Calibration, calibrate
from bagwise.uncertainty.scale import fit_scale
from bagwise.uncertainty.scaled import Errors
from bagwise.uncertainty.strata import Law, find_edges, laws_of

_MIN_ERRORS, _MIN_ROWS, _TYPICAL = 20, 6, 12


@dataclass(frozen=True, eq=False)
class ErrorModel:
    """A new error (label minus prediction) is the scale at its features times a calibrated score.

    Where there are `edges`, they cut the scales into ranges, each calibrated apart as one of the `strata`.
    """

    scale: Predictor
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

    def errors(
        self, scales: Floats, factors: Floats | float = 1.0, variances: Floats | float = 0.0
    ) -> Errors:
        """The errors of the model's `scales` times some `factors`, to which some `variances` add.

        Where those outweigh it, an error is nothing like those of its stratum, which may be all but exact.
        """
        added, own = np.sqrt(variances) / (self.calibration.spread or 1), factors * scales
        return Errors(
            np.hypot(own, added), np.where(added > own, len(self.strata), self.law_of(scales)), self.laws
        )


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


def _moulton_factor(features: Floats, sizes: Floats, weights: Floats, groups: Ints | None) -> float:
    """The design effect on a typical feature's slope: large if a group shares both features and errors."""
    if groups is None or not (varied := [x for x in features.T[:_TYPICAL] if np.ptp(x)]):
        return 1.0
    pulls = ((x - x.mean()) * (sizes - sizes.mean()) for x in varied)
    return float(np.median([design_effect(each, weights, groups) for each in pulls]))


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

    `features` has no missing values and its most promising columns first. Its columns `factors` hold the
    codes of large categories. `folds`, `groups` and a second grouping that is `crossed` with those refer to
    its rows. There is a residual and a positive weight for each row, or else for each entry of `owners`,
    which names its row. `resolution` is the scale to report when every residual is smaller.
    """
    present = np.flatnonzero(~np.isnan(residuals))
    residuals = residuals[present]
    weights = np.ones(len(present)) if weights is None else tempered(weights[present])
    known, rows = np.unique(present if owners is None else owners[present], return_inverse=True)
    sizes, held_out = _capped(np.abs(residuals), resolution), np.full((len(features), 1), np.nan)
    if (unit := float(np.average(sizes, weights=weights))) <= resolution:
        unit, residuals = resolution, resolution * np.linspace(-1, 1, len(sizes))
    scale: Predictor = constant(unit)
    held_out[known] = unit
    means, squares, worth, n_errors = _by_row(sizes / unit, weights, rows)
    units = None if groups is None else groups[known]
    n_errors /= _moulton_factor(features[known], means, worth, units)
    if unit > resolution and len(known) >= _MIN_ROWS and n_errors >= _MIN_ERRORS and features.shape[1]:
        folds = _folds_for_scale(folds, known, len(features), groups, random_state)
        plan = Validation(len(known), seed=random_state)
        task = Task(
            Features.of(features[known]),
            means[:, None],
            worth,
            plan,
            list(folds),
            "gamma",
            blocks=units,
            n_jobs=n_jobs,
        )
        fit = fit_scale(task, squares[:, None], n_errors, np.arange(0) if factors is None else factors)
        scale, held_out[known] = chain(fit.predictor, affine(unit)), unit * fit.held_out
    clusterings = [rows if codes is None else codes[known][rows] for codes in (groups, crossed)]
    return CrossFit(_calibrated(scale, held_out[known, 0][rows], residuals, weights, clusterings), held_out)


def _calibrated(
    model: Predictor, scales: Floats, residuals: Floats, weights: Floats, clusterings: list[Ints]
) -> ErrorModel:
    scores = residuals / scales
    edges = find_edges(scales, scores, weights, clusterings[0])
    members = np.searchsorted(edges, scales) == np.arange(len(edges) + 1 if len(edges) else 0)[:, None]
    strata = tuple(calibrate(scores[m], weights[m], *(codes[m] for codes in clusterings)) for m in members)
    return ErrorModel(model, calibrate(scores, weights, *clusterings), edges, strata)


def half_size(
    residuals: Floats, sizes: Floats, weights: Floats, power: float, order: int = 1
) -> tuple[float, float]:
    """The loss and the h of errors in proportion to (1 + h / size) ** power; 0 if the sizes are all equal.

    The likelihood is Laplace's, or for `order` 2 the normal one, with a slight pull towards the least size.
    """
    known = ~np.isnan(residuals)
    misses, sizes, mass = np.abs(residuals[known]), sizes[known], weights[known] / weights[known].sum()
    if np.ptp(sizes) == 0 or not misses.any():
        return 0.0, 0.0
    start, misses = np.log(sizes.min()), misses / misses.max()

    def loss(log_half: float) -> float:
        scales = (1 + np.exp(log_half) / sizes) ** power
        typical = np.log(mass @ (misses / scales) ** order) / order
        return len(mass) * (typical + mass @ np.log(scales)) + (log_half - start) ** 2 / 50

    best = minimize_scalar(loss, bounds=(start - 6, np.log(sizes.max()) + 4), method="bounded")
    return float(best.fun), float(np.exp(best.x))
