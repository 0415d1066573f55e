"""Ridge regression, min Σ wᵢ(yᵢ - f(xᵢ))² + alpha·‖f‖², with held-out predictions in closed form.

One eigendecomposition serves every alpha. The intercept, if there is one, is not penalised.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import chdtri

from bagwise.data.arrays import Floats, Ints
from bagwise.data.segments import in_blocks, offsets_of
from bagwise.learners.crossfit import (
    CrossFit,
    HoldOut,
    pool_held_out,
    sum_of_others,
)
from bagwise.learners.task import Fit, Task, fit_on
from bagwise.predictors.algebra import Linear

_BLOCK = 4096
# Held-out predictions are made for about this many rows at most, which is plenty to choose and calibrate on.
_MAX_SCORED = 20_000
# Up to this many rows, an exact fit must halve the held-out error to be chosen. In simulations of 20 to 100
# rows, with and without signal, new rows were predicted best from 16 to 32.
_CAUTION = 24
# An error with this many degrees of freedom is never near zero by chance, and more must not count for it.
_ENOUGH_FREEDOM = 12


@dataclass(frozen=True)
class RidgeFit(CrossFit[Linear]):
    """`error` is alpha's held-out squared error as a share of each target's variance; `losses` sum to it.

    That flatters an alpha that was chosen by it. Each row of `held_out` has the other groups' choice.
    """

    alpha: float
    losses: Floats

    @property
    def error(self) -> float:
        return float(np.nansum(self.losses))


@dataclass(frozen=True)
class _Path:
    """The solution for every alpha: coefficients are basis · (projected / (spectrum + alpha))."""

    center: Floats
    level: Floats
    basis: Floats
    spectrum: Floats
    projected: Floats
    intercept_share: float  # The intercept's part in each entry of the hat matrix, before weights.
    is_gram: bool

    def coefficients(self, alphas: Floats) -> Floats:
        """Shape (n_columns, n_alphas · n_targets)."""
        shrunk = self.projected[:, None] / (self.spectrum[:, None] + alphas)[:, :, None]
        return self.basis @ shrunk.reshape(len(self.spectrum), -1)

    def predict(self, design: Floats, rows: Ints, alphas: Floats) -> Floats:
        """Shape (n_rows, n_alphas, n_targets)."""
        coefficients = self.coefficients(alphas)
        flat = np.vstack([(design[part] - self.center) @ coefficients for part in in_blocks(rows, _BLOCK)])
        return self.level + flat.reshape(len(rows), len(alphas), -1)


def _path(design: Floats, y: Floats, weights: Floats, rows: Ints, is_gram: bool, intercept: bool) -> _Path:
    """Fit on `rows`. A Gram matrix must hold only those rows' columns."""
    w, total = weights[rows], weights[rows].sum()
    center, level = np.zeros(design.shape[1]), np.zeros(y.shape[1])
    if intercept:
        center = np.sum([weights[part] @ design[part] for part in in_blocks(rows, _BLOCK)], axis=0) / total
        level = y[rows[0]] + w @ (y[rows] - y[rows[0]]) / total
    if not is_gram:
        moments, cross = np.zeros((design.shape[1],) * 2), np.zeros((design.shape[1], y.shape[1]))
        for part in in_blocks(rows, _BLOCK):
            roots = np.sqrt(weights[part])[:, None]
            block = (design[part] - center) * roots
            moments += block.T @ block
            cross += block.T @ ((y[part] - level) * roots)
        spectrum, basis = np.linalg.eigh(moments)
        return _Path(
            center, level, basis, spectrum.clip(min=0), basis.T @ cross, float(intercept / total), False
        )
    roots, gram = np.sqrt(w)[:, None], design[rows] - center
    if intercept:
        gram -= (gram @ w / total)[:, None]
    gram *= roots
    gram *= roots.T
    spectrum, vectors = np.linalg.eigh(gram)
    # Rounding leaves tiny negative eigenvalues, which could cancel a small alpha.
    spectrum, basis = spectrum.clip(min=0), vectors * roots
    if intercept:  # Dual coefficients sum to zero, which centres the other side of the kernel.
        basis -= np.outer(w / total, basis.sum(axis=0))
    projected = basis.T @ (y[rows] - level)
    return _Path(center, level, basis, spectrum, projected, float(intercept / total), True)


def _equal_sized(groups: Ints) -> Iterator[Ints]:
    """Matrices of rows, with a group on each line."""
    sizes, order = np.bincount(groups), np.argsort(groups, kind="stable")
    starts = offsets_of(sizes)[:-1]
    scored = np.random.default_rng(0).random(len(sizes)) * len(groups) < _MAX_SCORED
    for size in np.unique(sizes[scored & (sizes > 0)]):
        rows = order[starts[scored & (sizes == size), None] + np.arange(size)]
        yield from np.array_split(rows, min(len(rows), -(-rows.size // _BLOCK)))


def _block_products(z: Floats, inverses: Floats) -> Iterator[Floats]:
    """z·diag(inverse)·zᵀ for each group of z, shape (n_groups, size, rank), and each column of inverses."""
    if z.shape[1] == 1:
        return iter((z[:, 0] ** 2 @ inverses).T[:, :, None, None])
    return ((z * inverse) @ z.transpose(0, 2, 1) for inverse in inverses.T)


def _leave_groups_out(
    path: _Path, design: Floats, y: Floats, weights: Floats, groups: Ints, alphas: Floats
) -> Floats:
    """A group's held-out residuals are (I - H)⁻¹ times its fitted ones, for its block H of the hat matrix.

    A Gram matrix can fit almost exactly, and both differences would cancel. There they are taken directly:
    up to one factor, I - H is the inverse of the penalised matrix and the residuals are the coefficients.
    """
    held_out = np.full((len(y), len(alphas), y.shape[1]), np.nan)
    inverses = 1 / (path.spectrum[:, None] + alphas)
    coefficients = path.coefficients(alphas).reshape(-1, len(alphas), y.shape[1])
    for rows in _equal_sized(groups):
        flat, size = rows.ravel(), rows.shape[1]
        if path.is_gram:
            fitted = coefficients[flat]
            blocks = _block_products(path.basis[rows], inverses)
        else:
            centered = design[flat] - path.center
            fitted = (y[flat] - path.level)[:, None] - np.tensordot(centered, coefficients, 1)
            products = _block_products((centered @ path.basis).reshape(*rows.shape, -1), inverses)
            identity = np.eye(size) * (1 + 1e-14)
            blocks = (identity - (p + path.intercept_share) * weights[rows][:, None] for p in products)
        for a, block in enumerate(blocks):
            own = fitted[:, a].reshape(*rows.shape, -1)
            residuals = own / block if size == 1 else np.linalg.solve(block, own)
            held_out[flat, a] = y[flat] - residuals.reshape(len(flat), -1)
    return held_out


def _alpha_grid(spectrum: Floats, rounding: float) -> Floats:
    """From nearly no fit to nearly exact, but above what rounding put in the spectrum. Largest first."""
    top = max(spectrum[-1], rounding, 1e-100)
    return np.geomspace(100 * top, max(1e-8 * top, rounding), 31)


def _caution(spectrum: Floats, alphas: Floats, n_units: int) -> Floats:
    """What each alpha's held-out error is multiplied by, as in robust generalised cross-validation.

    The error of a flexible fit is so variable that it is often the least by chance. The factor grows with the
    fit's variance, tr(H²) / n, and fades as rows are added.
    """
    freedom = ((spectrum[:, None] / (spectrum[:, None] + alphas)) ** 2).sum(axis=0)
    return 1 + np.minimum(freedom / n_units, 1) * min(_CAUTION / n_units, 1)


def _upper_bound(spectrum: Floats, alphas: Floats, n_residuals: int) -> Floats:
    """What each alpha's held-out error is multiplied by, to bound the true one with 95% confidence.

    With about as many columns as rows, all residuals are multiples of one or two numbers, which may be near
    zero by chance. Satterthwaite's degrees of freedom count how many there are.
    """
    spectrum = np.pad(spectrum[::-1], (0, max(0, n_residuals - len(spectrum))))[: max(1, n_residuals)]
    left = (alphas / (spectrum[:, None] + alphas)) ** 2
    freedom = np.minimum(left.sum(axis=0) ** 2 / (left**2).sum(axis=0), _ENOUGH_FREEDOM)
    return freedom / chdtri(freedom, 0.95)


def fit_ridge(
    design: Floats,
    y: Floats,
    weights: Floats,
    hold_out: HoldOut,
    *,
    alpha: float | None = None,
    is_gram: bool = False,
    intercept: bool = True,
) -> RidgeFit:
    """Fit on features, or on a Gram matrix, with the given alpha or the one that does best held out.

    `y` has a column per target and weights are positive. The predictor takes rows like those of `design`.
    """
    n, precision = len(y), np.finfo(design.dtype).eps
    if intercept and y[0].any():  # Labels far from zero would lose their residuals to rounding.
        fit = fit_ridge(design, y - y[0], weights, hold_out, alpha=alpha, is_gram=is_gram)
        moved = Linear(fit.predictor.coefficients, fit.predictor.intercept + y[0])
        return replace(fit, predictor=moved, held_out=fit.held_out + y[0])
    if not is_gram and design.shape[1] > n:
        center = np.average(design, axis=0, weights=weights) * intercept
        features = design - center
        dual = fit_ridge(
            features @ features.T, y, weights, hold_out, alpha=alpha, is_gram=True, intercept=intercept
        )
        coefficients = features.T @ dual.predictor.coefficients
        predictor = Linear(coefficients, dual.predictor.intercept - center @ coefficients)
        return replace(dual, predictor=predictor)
    path = _path(design, y, weights, np.arange(n), is_gram, intercept)
    rounding = 30 * precision * np.sqrt(n) * float((weights * design.diagonal()).mean()) if is_gram else 0.0
    alphas = _alpha_grid(path.spectrum, rounding) if alpha is None else np.array([alpha])
    if hold_out.folds:
        predictions = []
        for train, test in hold_out.folds:
            seen = design[:, train] if is_gram else design
            refitted = _path(seen, y, weights, train, is_gram, intercept)
            predictions.append(refitted.predict(seen, test, alphas).reshape(len(test), -1))
        held_out = pool_held_out(n, hold_out.folds, predictions).reshape(n, len(alphas), -1)
    else:
        groups = np.arange(n) if hold_out.groups is None else hold_out.groups
        held_out = _leave_groups_out(path, design, y, weights, groups, alphas)
    scored, spread = ~np.isnan(held_out[:, 0, 0]), y.std(axis=0)
    squares = ((held_out - y[:, None]) / np.where(spread > 0, spread, 1)) ** 2
    losses = squares.mean(axis=2) * (weights / weights[scored].sum())[:, None]
    n_units = n if hold_out.groups is None else len(np.unique(hold_out.groups))
    scores = losses * _caution(path.spectrum, alphas, n_units)
    if alpha is None:
        scores *= _upper_bound(path.spectrum, alphas, n - intercept)
    best, by_row = int(scores[scored].sum(axis=0).argmin()), sum_of_others(scores, hold_out.groups).argmin(1)
    chosen = path.coefficients(alphas[[best]])
    predictor = Linear(chosen, path.level - path.center @ chosen)
    return RidgeFit(predictor, held_out[np.arange(n), by_row], float(alphas[best]), losses[:, best].copy())


@dataclass(frozen=True)
class Ridge:
    """Ridge regression on some views, each scaled so that its total variance is the square of its weight."""

    views: Mapping[str, float] = field(default_factory=lambda: {"dense": 1.0})

    def __call__(self, task: Task) -> Fit | None:
        features, hold_out = task.features, HoldOut.of(task.validation)
        parts = [
            (features.views[view], weight) for view, weight in self.views.items() if view in features.views
        ]
        if not len(columns := np.concatenate([np.arange(0), *(part for part, _ in parts)])):
            return None
        variances = features.values[:5000].var(axis=0)
        scales = np.concatenate(
            [np.full(len(c), weight / np.sqrt(variances[c].sum() + 1e-10)) for c, weight in parts]
        )
        design = features.values.take(columns, axis=1)
        design *= scales
        fit = fit_ridge(design, task.y, task.weights, hold_out)
        linear = Linear(fit.predictor.coefficients * scales[:, None], fit.predictor.intercept)
        return fit_on(columns, CrossFit(linear, fit.held_out), hold_out=hold_out)
