"""Choosing among, blending and believing held-out predictions, without flattering the result.

Whatever is fitted to held-out predictions has seen their labels. So each step here is itself cross-fitted,
and hands on predictions that are held out from it too.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls
from scipy.special import expit

from bagwise.data.arrays import Bools, Floats, Ints
from bagwise.data.validation import design_effect
from bagwise.learners.crossfit import CrossFit, FoldList, best_constant, pool_held_out, unit_weights

_REWEIGHTINGS = 30
# So many rows settle a few weights.
_ENOUGH_ROWS = 50_000
# A member with less weight than this is not worth running.
_NEGLIGIBLE = 0.01
# Averaging shrinks predictions towards the middle. This is the prior spread of the slope that undoes it.
_SLOPE_SPREAD = 0.1
# The prior log odds on the constant. The best of a dozen members often beats it by chance, and a chance
# fit costs a probability far more than it costs an amount: the log loss has no bound.
_PRIOR_ODDS = {"squared": 1.5, "absolute": 1.5, "log": 3.0}
# The share of a model of classes that is kept if it does better with some of the base rates mixed in.
_HEDGED = 0.9


def _least_squares_on_simplex(errors: Floats, weights: Floats, shrinkage: float) -> Floats:
    """Minimise vᵀCv over v >= 0 with Σv = 1, where C holds the mean products of the members' errors."""
    products = errors.T @ (errors * weights[:, None])
    diagonal = np.diag(products) + 1e-14 * np.trace(products) + 1e-300
    spectrum, basis = np.linalg.eigh((products + shrinkage * np.diag(diagonal)) / diagonal.min())
    root = (basis * np.sqrt(spectrum.clip(min=0))).T
    # The objective is homogeneous, so a soft constraint on the sum only rescales the solution.
    shares = nnls(np.vstack([root, np.ones(len(root))]), np.r_[np.zeros(len(root)), 1.0], maxiter=1000)[0]
    return shares / shares.sum()


def blend_weights(
    held_out: Floats,
    y: Floats,
    weights: Floats | None = None,
    *,
    loss: str = "squared",
    shrinkage: float = 1.0,
) -> Floats:
    """Non-negative weights, summing to one, that minimise the "squared" or "absolute" held-out loss.

    `held_out` has the shape of `y` plus a last axis of members; several targets share the weights and
    count in their own units. Rows with a NaN are skipped. `shrinkage` adds that many imagined rows on
    which the members err independently, which spreads the weight among near ties.
    """
    errors = held_out.reshape(len(y), -1, held_out.shape[-1]) - y.reshape(len(y), -1, 1)
    known = ~np.isnan(errors).any(axis=(1, 2))
    row_weights = np.repeat(unit_weights(weights, len(y))[known], errors.shape[1])
    errors = errors[known].reshape(-1, errors.shape[-1])
    if not errors.any():
        return np.full(errors.shape[1], 1 / errors.shape[1])
    errors = errors / np.abs(errors).max()
    shares = _least_squares_on_simplex(errors, row_weights, shrinkage / known.sum() + 1e-12)
    if loss == "absolute":
        for _ in range(_REWEIGHTINGS):
            sizes = np.abs(errors @ shares)
            reweighted = row_weights / np.maximum(sizes, 0.01 * sizes.mean() + 1e-12)
            shares = _least_squares_on_simplex(errors, reweighted, 0.1 * shrinkage / known.sum() + 1e-12)
    return shares


def turns(folds: FoldList, scored: Bools) -> FoldList:
    """Each fold's `scored` test rows, with all other scored rows to fit on. A lone fold goes by fifths."""
    rows, tests = np.flatnonzero(scored), [test[scored[test]] for _, test in folds]
    if max(map(len, tests)) == len(rows):
        tests = np.array_split(rows, 5)
    pairs = ((rows[~np.isin(rows, test, kind="table")], test) for test in tests if len(test))
    return [(train if len(train) else test, test) for train, test in pairs]


def _credibility(
    held_out: Floats, constant: Floats, y: Floats, weights: Floats, units: Ints | None, loss: str
) -> float:
    """The posterior probability of the model against the constant, from their held-out likelihoods."""
    most = 1.0
    if loss == "log":
        ratios = (y * held_out).sum(axis=1) / (y * constant).sum(axis=1)
        # One fold's confident errors have no bound on their loss, and must not outweigh all the other folds.
        gain, most = max((np.average(np.log(s * ratios + 1 - s), weights=weights), s) for s in (1.0, _HEDGED))
    else:  # Under normal or Laplace errors, of the scale that suits each best.
        power = 1 if loss == "absolute" else 2
        before, after = (
            weights @ np.abs(y - guess)[:, 0] ** power + 1e-300 for guess in (constant, held_out)
        )
        gain = (np.log(before) - np.log(after)) / power
    pulls = ((held_out - constant) * (y - held_out)).sum(axis=1)
    n_effective = weights.sum() ** 2 / (weights @ weights) / design_effect(pulls, weights, units)
    # Two rows that agree by chance each help to predict the other, so the evidence is there twice.
    return float(most * expit(n_effective * gain / 2 - _PRIOR_ODDS[loss]))


def fit_credibility(
    held_out: Floats,
    constant: Floats,
    y: Floats,
    weights: Floats,
    folds: FoldList,
    units: Ints | None = None,
    loss: str = "squared",
) -> CrossFit[float]:
    """The weight of a model when it is averaged with the constant: near 0 on noise, and 1 on a clear signal.

    The arrays have one column, or under the "log" loss one for each class. `held_out` is NaN for none.
    """

    def on(rows: Ints) -> float:
        clusters = None if units is None else units[rows]
        return _credibility(held_out[rows], constant[rows], y[rows], weights[rows], clusters, loss)

    scored = ~np.isnan(held_out[:, 0])
    folds = turns(folds, scored)
    shrunk = [constant[test] + on(train) * (held_out[test] - constant[test]) for train, test in folds]
    return CrossFit(on(np.flatnonzero(scored)), pool_held_out(len(y), folds, shrunk))


@dataclass(frozen=True)
class Blend:
    """offset + slope · (the candidates' mean under `shares`), with a slope and an offset for each output."""

    shares: Floats
    slope: Floats
    offset: Floats

    def apply(self, candidates: Floats) -> Floats:
        return self.offset + self.slope * (candidates @ self.shares)


def _calibrated_line(blend: Floats, y: Floats, weights: Floats, loss: str) -> tuple[Floats, Floats]:
    """The slopes and offsets that take the blend closest to the labels, where those clearly ask for it."""
    residuals, level = y - blend, np.average(blend, axis=0, weights=weights)
    if loss in ("gamma", "log", "brier"):  # A line could leave the labels' range.
        return np.ones(y.shape[1]), np.zeros(y.shape[1])
    if loss == "absolute":
        return np.ones(y.shape[1]), best_constant(residuals, weights, loss)
    centered, mass = blend - level, weights / weights.mean()
    prior = np.average(residuals**2, axis=0, weights=weights) / _SLOPE_SPREAD**2
    change = mass @ (centered * residuals) / (mass @ centered**2 + prior + 1e-300)
    return 1 + change, -change * level


def fit_blend(
    candidates: Floats,
    y: Floats,
    weights: Floats,
    folds: FoldList,
    *,
    loss: str = "squared",
    shrinkage: float = 1.0,
) -> CrossFit[Blend]:
    """Weigh the candidates, and calibrate the slope. The columns of `y` share their weights.

    `candidates` are held-out predictions, shape (n_rows, n_outputs, n_candidates), with NaN for none. The
    last is the constant's.
    """

    def on(rows: Ints) -> Blend:
        rows = rows[:: 1 + len(rows) // _ENOUGH_ROWS]
        shares = blend_weights(candidates[rows], y[rows], weights[rows], loss=loss, shrinkage=shrinkage)
        members = shares[:-1]
        members[members < min(_NEGLIGIBLE * members.sum(), members.max())] = 0
        shares /= shares.sum()
        return Blend(shares, *_calibrated_line(candidates[rows] @ shares, y[rows], weights[rows], loss))

    scored = ~np.isnan(candidates.sum(axis=(1, 2)))
    folds = turns(folds, scored)
    held_out = [on(train).apply(candidates[test]) for train, test in folds]
    return CrossFit(on(np.flatnonzero(scored)), pool_held_out(len(y), folds, held_out))
