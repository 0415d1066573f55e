"""Penalised additive splines with a few interactions, each as smooth as the marginal likelihood likes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve, lapack
from scipy.sparse import csr_array
from scipy.special import chdtrc, logit

from bagwise.data.arrays import Bools, Floats, Ints
from bagwise.data.validation import Validation
from bagwise.learners.crossfit import CrossFit, FoldList, pool_held_out, standardize, unit_weights
from bagwise.learners.splines.basis import FACTOR, Basis
from bagwise.learners.splines.levels import LevelFit, fit_levels
from bagwise.learners.splines.links import LINKS, Link
from bagwise.predictors.splines import Spline
from bagwise.runtime.threads import thread_map

# Overstating the noise a little keeps idle columns out, at small cost to the real ones.
_CAUTION = 1.3
# The log Bayes factor from which a term is surely real.
_STRONG = 3.0
_MAX_STEPS = 20
_TOLERANCE = 0.5
_SAMPLED_ROWS = 12_000
_ROWS_PER_BLOCK = 8192


@dataclass(frozen=True)
class SplineFit(CrossFit[Spline]):
    """See `LevelFit` for `excess`."""

    excess: Floats


def _gram(design: csr_array, weights: Floats, to_knots: csr_array) -> Floats:
    """The weighted Gram matrix of the coefficients; BLAS is faster than a sparse product on full rows."""
    dense = design.nnz > 0.2 * design.shape[0] * to_knots.shape[1]
    total = np.zeros((to_knots.shape[dense],) * 2)
    for start in range(0, len(weights), _ROWS_PER_BLOCK):
        block = design[start : start + _ROWS_PER_BLOCK]
        block.data = block.data * np.repeat(
            np.sqrt(weights[start : start + _ROWS_PER_BLOCK]), np.diff(block.indptr)
        )
        block = to_knots.T @ block.T.toarray() if dense else block.T
        total += block @ block.T if dense else (block @ block.T).toarray()
    return total if dense else to_knots.T @ (to_knots.T @ total).T


def _sample_rows(design: csr_array, weights: Floats) -> tuple[Ints, Floats]:
    """Rows that stand for all in a Gram matrix, and for how many each. Those near rare knots all stay."""
    if len(weights) < 2 * _SAMPLED_ROWS:
        return np.arange(len(weights)), np.ones(len(weights))
    leverages = weights * (design @ (1 / (weights @ design + 1e-300)))
    chances = np.minimum(1, leverages * max(_SAMPLED_ROWS / leverages.sum(), 50))
    # Simulated columns often come from a small seed, and the same one here would pick rows by their values.
    rows = np.flatnonzero(np.random.default_rng(0x5EED_CAFE).random(len(weights)) < chances)
    return rows, 1 / chances[rows]


def dependence(errors: Floats, blocks: Ints | None, most: float = 3) -> float:
    """By what factor, up to `most`, the variance of the errors' sum grows as those of a block go together."""
    if blocks is None or not errors.any():
        return 1.0
    return float(np.clip((np.bincount(blocks, errors) ** 2).sum() / (errors @ errors), 1, most))


def _inverse_root(gram: Floats, active: Ints, penalties: Floats) -> Floats:
    """A triangular R such that RᵀR is the inverse of the penalised Gram matrix of the active coefficients."""
    matrix = gram.take(active, axis=0).take(active, axis=1)
    matrix.flat[:: len(active) + 1] += penalties
    root, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
    if failed:
        raise np.linalg.LinAlgError("The penalised Gram matrix is not positive definite.")
    return lapack.dtrtri(root, lower=True, overwrite_c=True)[0]


def _weak_units(mean: Floats, covariance: Floats, penalties: Floats, units: Ints, n_units: int) -> list[int]:
    """Backward elimination on a normal posterior. Units go one by one, as twins hide each other."""
    parts, weak = {int(unit): np.flatnonzero(units == unit) for unit in np.unique(units[1:])}, []

    def evidence(part: Ints) -> float:
        """The log Bayes factor for these coefficients not being zero (the Savage-Dickey ratio)."""
        block = covariance[np.ix_(part, part)]
        shrinkage = np.linalg.slogdet(block * penalties[part])[1]
        return float(mean[part] @ np.linalg.solve(block, mean[part]) + shrinkage) / 2

    while parts:
        gains = {unit: evidence(part) for unit, part in parts.items()}
        n_strong = sum(gain > _STRONG for gain in gains.values())
        odds = np.log((n_units - n_strong + 0.5) / (n_strong + 0.4))
        if not (suspects := sorted((unit for unit in gains if gains[unit] < odds), key=gains.__getitem__)):
            break
        for unit in suspects:
            if evidence(part := parts[unit]) < odds:
                shift = np.linalg.solve(covariance[np.ix_(part, part)], covariance[part]).T
                mean, covariance = mean - shift @ mean[part], covariance - shift @ covariance[part]
                weak.append(unit)
                del parts[unit]
    return weak


class Problem(NamedTuple):
    y: Floats
    weights: Floats
    link: Link
    blocks: Ints | None
    most_dependence: float = 3
    offset: Floats | float = 0.0


class PenalisedFit:
    """Minimises Σ weight · loss + Σ penalty · coefficient² / 2 by Fisher scoring, and tunes the penalties."""

    def __init__(self, basis: Basis, problem: Problem, start: Floats, n_jobs: int | None) -> None:
        self.design, self.to_knots, self.groups = basis.design(n_jobs), basis.to_knots, basis.groups
        self.y, self.weights, self.link, self.blocks, self._most_dependence, self.offset = problem
        self.coefficients = np.pad(start, (0, len(self.groups) - len(start)))
        self.scores = self._scores(self.coefficients)
        self._sampled, self._stands_for = _sample_rows(self.design, self.weights)
        self._sample = self.design if len(self._sampled) == len(self.y) else self.design[self._sampled]
        self.gram = self.curvature()
        self.penalties = np.where(np.arange(self.groups.max() + 1) > 0, 1.0, 0.0)
        self.freedom = 1.0

    def _scores(self, coefficients: Floats) -> Floats:
        scores = self.design @ (self.to_knots @ coefficients) + self.offset
        return scores if self.link is LINKS["identity"] else scores.clip(-25, 25)

    def curvatures(self) -> Floats:
        return self.weights * (self.link.curvature(self.scores) if self.link.curvature else 1)

    def curvature(self, among: Bools | None = None) -> Floats:
        """The Hessian of the loss, from the sampled rows. Its error slows the steps, not their limit."""
        weights = self.curvatures()[self._sampled] * self._stands_for
        if among is None:
            return _gram(self._sample, weights, self.to_knots)
        return _gram(self._sample[among[self._sampled]], weights[among[self._sampled]], self.to_knots)

    def pulls(self) -> Floats:
        return self.weights * self.link.pull(self.y, self.scores)

    def _slope(self, pulls: Floats) -> Floats:
        return self.to_knots.T @ (pulls @ self.design)

    def _noise(self, pulls: Floats) -> float:
        """Pearson's dispersion, raised where the rows of a block err together."""
        noise = (pulls**2 / self.curvatures()).sum() / max(len(pulls) - self.freedom, 0.2 * len(pulls))
        return float(_CAUTION * max(noise, 1e-10) * dependence(pulls, self.blocks, self._most_dependence))

    def _solve(self, right: Floats, noise: float, n_updates: int) -> Floats:
        """The minimum of the quadratic model, after MacKay's updates of the penalties."""
        least = 1e-9 * self.gram[0, 0]
        for remaining in range(n_updates, -1, -1):
            active = np.flatnonzero(np.isfinite(self.penalties[self.groups]))
            groups, penalties = self.groups[active], self.penalties[self.groups[active]]
            root = _inverse_root(self.gram, active, penalties)
            solution, freedom = root @ right[active] @ root, 1 - penalties * np.einsum("ij,ij->j", root, root)
            if remaining:
                freedoms = np.bincount(groups, freedom, len(self.penalties))
                sizes = np.bincount(groups, solution**2, len(self.penalties))
                updated = np.maximum(noise * freedoms / (sizes + 1e-100), least)
                self.penalties[1:] = np.where(freedoms > 0.01, updated, np.inf)[1:]
        self.freedom, coefficients = float(freedom.sum()), np.zeros(len(right))
        coefficients[active] = solution
        return coefficients

    def _objective(self, coefficients: Floats, scores: Floats) -> float:
        penalties = np.nan_to_num(self.penalties, posinf=0)[self.groups]
        return float(self.weights @ self.link.loss(self.y, scores) + penalties @ coefficients**2 / 2)

    def run(self, *, fresh: bool = True) -> None:
        """Step until the fit moves by less than the noise of one coefficient."""
        for step in range(_MAX_STEPS):
            if self.link.curvature and fresh and step in (1, 2, 4, 8):
                self.gram = self.curvature()
            pulls = self.pulls()
            noise, right = self._noise(pulls), self._slope(pulls) + self.gram @ self.coefficients
            proposal = self._solve(right, noise, min(step, 3) if fresh else 2)
            base = np.where(np.isfinite(self.penalties[self.groups]), self.coefficients, 0)
            before = self._objective(
                base, self.scores if (base == self.coefficients).all() else self._scores(base)
            )
            for remaining in range(12, -1, -1):
                if self._objective(proposal, scores := self._scores(proposal)) <= before + 1e-9 * abs(before):
                    break
                proposal = (proposal + base) / 2 if remaining > 1 else base
            change, self.coefficients, self.scores = proposal - self.coefficients, proposal, scores
            if step >= 2 * fresh and change @ self.gram @ change < _TOLERANCE * noise:
                break

    def prune(self, units: Ints, n_tried: int) -> bool:
        """Drop the `units` whose evidence does not outweigh the odds that a unit is idle; say if any went."""
        active = np.flatnonzero(np.isfinite(self.penalties[self.groups]))
        penalties, noise = self.penalties[self.groups[active]], self._noise(self.pulls())
        root = _inverse_root(self.gram, active, penalties)
        # Among many candidates for few rows, the best fit the noise itself and hide some of it.
        noise *= min(3, 1 + 2 * np.log(n_tried + 1) * (self.freedom - 1) / len(self.y))
        mean = self.coefficients[active] / noise**0.5
        weak = _weak_units(mean, root.T @ root, penalties, units[active], max(int(units.max()), n_tried))
        dropped = np.isin(units, weak)
        self.penalties[self.groups[dropped]] = np.inf
        return bool(dropped.any())

    def pool_lines(self, lines: Ints) -> bool:
        """Bring back the dropped among `lines` under one penalty, if together they clearly matter."""
        lines = lines[np.isinf(self.penalties[self.groups[lines]])]
        pulls, sizes = self.pulls(), np.diag(self.gram)[lines]
        squares = self._slope(pulls)[lines] ** 2 / (sizes * self._noise(pulls) / _CAUTION)
        if len(lines) < 3 or chdtrc(len(lines), squares.sum()) > 0.02:
            return False
        self.groups[lines], self.penalties = len(self.penalties), np.append(self.penalties, sizes.mean())
        return True

    def trained_on(self, train: Ints) -> Floats:
        """Coefficients after one Newton step that leaves out all but `train`: exact for the identity link."""
        left_out = np.ones(len(self.y), bool)
        left_out[train] = False
        active = np.isfinite(self.penalties[self.groups])
        hessian = (self.gram - self.curvature(left_out))[np.ix_(active, active)]
        hessian += np.diag(self.penalties[self.groups[active]] + 1e-9 * self.gram[0, 0])
        coefficients = self.coefficients.copy()
        slope = self._slope(self.pulls() * left_out)[active]
        coefficients[active] -= cho_solve(cho_factor(hessian, check_finite=False), slope)
        return coefficients

    def held_out(self, train: Ints, test: Ints) -> Floats:
        return self._scores(self.trained_on(train))[test, None]


def _fit(
    X: Floats, problem: Problem, constant: float, sources: Ints | None, surfaces: bool, n_jobs: int | None
) -> tuple[Basis, PenalisedFit]:
    def fitted(start: Floats) -> PenalisedFit:
        fit = PenalisedFit(basis, problem, start, n_jobs)
        fit.run()
        return fit

    basis = Basis(
        X, problem.weights * problem.link.pull(problem.y, np.full(len(X), constant) + problem.offset), sources
    )
    fit = fitted(np.array([constant]))
    if surfaces and problem.blocks is None and basis.refine_curves(fit.pulls()):
        fit = fitted(np.array([constant]))
    if surfaces and basis.add_surfaces(fit.pulls()):
        fit = fitted(fit.coefficients)
    # Spurious terms lower the estimate of the noise, and so shelter each other until some have gone.
    while fit.prune(basis.units, X.shape[1] if sources is None else len(np.unique(sources))):
        fit.run(fresh=False)
    if fit.pool_lines(basis.lines):
        fit.run(fresh=False)
    return basis, fit


def _levels(
    X: Floats, problem: Problem, constant: float, sources: Ints | None, folds: FoldList
) -> LevelFit | None:
    """The effects of the FACTOR columns, by two rounds of backfitting with curves in the others."""
    if sources is None or not len(factors := np.flatnonzero(sources == FACTOR)):
        return None
    folds, levels = folds or Validation(len(X)).folds(blocks=problem.blocks), None
    some = slice(None, None, 1 + len(X) // _SAMPLED_ROWS)
    for _ in range(2):
        offset = np.zeros(len(X)) if levels is None else levels.held_out[:, 0]
        # A user's loss holds its labels itself, and so cannot be shown a part of the rows.
        part = problem._replace(offset=offset)
        if problem.link in LINKS.values():
            part = Problem(problem.y[some], problem.weights[some], problem.link, None, offset=offset[some])
        basis, fit = _fit(X[some] if len(part.y) < len(X) else X, part, constant, sources, False, 1)
        scores = basis.spline(fit.coefficients).predict(X)[:, 0]
        if (
            levels := fit_levels(X, factors, problem.y, scores, problem.weights, problem.link, folds)
        ) is None:
            break
    return levels


def _fit_with_levels(
    X: Floats,
    problem: Problem,
    constant: float,
    sources: Ints | None,
    folds: FoldList,
    surfaces: bool,
    n_jobs: int | None,
) -> tuple[Spline, PenalisedFit, Floats]:
    """The curves are fitted beside held-out effects, as new rows will have them."""
    levels = _levels(X, problem, constant, sources, folds)
    problem = problem if levels is None else problem._replace(offset=levels.held_out[:, 0])
    basis, fit = _fit(X, problem, constant, sources, surfaces, n_jobs)
    spline = basis.spline(fit.coefficients)
    if levels is None:
        return spline, fit, np.zeros(len(X))
    return spline.plus(levels.predictor), fit, levels.excess


def _normalize(y: Floats, weights: Floats, link: str) -> tuple[Floats, float, float, float]:
    """Targets of order one, the constant score that fits them, and the offset and scale that undo this."""
    mean = float(np.average(y, weights=weights))
    if link == "logit":
        return y, float(logit(np.clip(mean, 0.5 / len(y), 1 - 0.5 / len(y)))), 0.0, 1.0
    if link == "log":
        return np.maximum(y / mean, 1e-8), 0.0, float(np.log(mean)), 1.0
    standard, offset, scale = standardize(y, weights)
    return standard, 0.0, float(offset), float(scale)


def fit_splines(
    X: Floats,
    y: Floats,
    weights: Floats | None,
    folds: FoldList,
    *,
    link: str = "identity",
    sources: Ints | None = None,
    blocks: Ints | None = None,
    surfaces: bool = True,
    n_jobs: int | None = 1,
) -> SplineFit:
    """A curve in each column of X (no missing values) and a surface in each pair that clearly interacts.

    Outputs are raw scores: E y for "identity", its logarithm for "log" (gamma loss; the mean must be
    positive) and its logit for "logit". Weights are positive. Indicators with the same value of `sources` are
    shrunk together, a FACTOR column gets random effects, and rows in one of the
    `blocks` may be dependent. Without folds, `held_out` is the fit.
    """
    weights = unit_weights(weights, len(X))
    targets, constant, offset, scale = _normalize(y, weights, link)
    problem = Problem(targets, weights, LINKS[link], blocks)
    spline, fit, excess = _fit_with_levels(X, problem, constant, sources, folds, surfaces, n_jobs)
    scores = fit.scores[:, None]
    if folds:
        fit.gram = fit.curvature() if fit.link.curvature else fit.gram
        scores = pool_held_out(len(X), folds, thread_map(lambda fold: fit.held_out(*fold), folds, n_jobs))
    return SplineFit(spline.scaled(scale, offset), scores * scale + offset, excess)


def fit_level_effects(
    X: Floats, y: Floats, weights: Floats, folds: FoldList, sources: Ints, link: str = "identity"
) -> LevelFit | None:
    """The part of `fit_splines` that the FACTOR columns give, for any model to start from; None if idle."""
    weights = unit_weights(weights, len(X))
    targets, constant, _, scale = _normalize(y, weights, link)
    if (fit := _levels(X, Problem(targets, weights, LINKS[link], None), constant, sources, folds)) is None:
        return None
    return LevelFit(fit.predictor.scaled(scale, 0), fit.held_out * scale, fit.excess, fit.variances)


def minimize_over_splines(
    X: Floats, sources: Ints | None, link: Link, weights: Floats, blocks: Ints | None
) -> Spline:
    """The same splines for any loss whose best constant score is zero and whose curvature is about one."""
    problem = Problem(np.zeros(len(X)), unit_weights(weights, len(X)), link, blocks, 20)
    return _fit_with_levels(X, problem, 0.0, sources, [], True, 1)[0]
