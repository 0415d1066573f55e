"""Fitting the paper's estimator: exactly or on features, and choosing its bandwidths."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from bagwise.data.arrays import Floats, Ints
from bagwise.data.segments import spread_positions
from bagwise.kernels.features import FeatureMap, feature_map
from bagwise.kernels.formulas import DotProduct, Kernel
from bagwise.kernels.gram import SetKernel
from bagwise.kernels.runs import PointSets
from bagwise.learners.crossfit import HoldOut, sum_of_others
from bagwise.learners.linear.kernel_ridge import fit_kernel_ridge
from bagwise.learners.linear.ridge import RidgeFit, fit_ridge
from bagwise.predictors.kernels import RadialBasis
from bagwise.runtime.devices import HOST, Device

# "auto" stays exact up to this many bags, and this much work: pairs of points times (20 + columns).
_AUTO_BAGS, _AUTO_WORK = 2000, 1e10
_MAX_BAGS, _MAX_WORK = 15_000, 1e14
_N_LANDMARKS = 1000
TUNING_BAGS, TUNING_POINTS, TUNING_WORK = 500, 200_000, 1.5e9

# A setting, and what to add to its held-out predictions for each bag to have had no say in choosing it.
type Tuned = tuple[float, Floats | float]


@dataclass(frozen=True)
class ExactProducts:
    """The set kernel with each reference bag."""

    set_kernel: SetKernel
    references: PointSets

    def embed(self, sets: PointSets, n_jobs: int | None = None) -> Floats:
        return self.set_kernel.between(sets, self.references, n_jobs=n_jobs)


type Inner = ExactProducts | FeatureMap


def exact_work(sizes: Ints, n_columns: int, kernel: Kernel) -> float:
    return 0.0 if isinstance(kernel, DotProduct) else float(sizes.sum()) ** 2 / 2 * (20 + n_columns)


def exact_is_quick(sizes: Ints, n_columns: int, kernel: Kernel) -> bool:
    """The linear kernel's features are the columns themselves, so nothing is gained by keeping its points."""
    small = len(sizes) <= _AUTO_BAGS and exact_work(sizes, n_columns, kernel) <= _AUTO_WORK
    return small and not isinstance(kernel, DotProduct)


def refuse_huge_exact(sizes: Ints, kernel: Kernel) -> None:
    if len(sizes) > _MAX_BAGS or exact_work(sizes, 0, kernel) > _MAX_WORK:
        raise ValueError(
            f"solver='exact' takes up to {_MAX_BAGS:,} bags and {int((_MAX_WORK / 10) ** 0.5):,} points, not "
            f"{len(sizes):,} and {sizes.sum():,}. Use solver='features', whose cost is linear in both."
        )


@dataclass(frozen=True)
class Solution:
    outer: RadialBasis | None
    fit: RidgeFit


@dataclass(frozen=True)
class Problem:
    """Labels and settings. A bandwidth or alpha of None is chosen on held-out predictions."""

    y: Floats
    weights: Floats
    hold_out: HoldOut
    kernel: Kernel
    outer_kernel: Kernel | None
    outer_bandwidth: float | None
    alpha: float | None
    intercept: bool
    n_components: int
    seed: int
    n_jobs: int | None
    device: Device = HOST

    def subset(self, kept: Ints) -> Problem:
        hold_out = self.hold_out.subset(kept, len(self.y))
        alpha = None if self.alpha is None else self.alpha * len(kept) / len(self.y)
        return replace(self, y=self.y[kept], weights=self.weights[kept], hold_out=hold_out, alpha=alpha)

    def features(self, bandwidth: float, points: Floats) -> Inner:
        if isinstance(self.kernel, DotProduct):
            axes = PointSets.singles(np.eye(points.shape[1]) * bandwidth)
            return ExactProducts(SetKernel(self.kernel, bandwidth), axes)
        return feature_map(self.kernel, bandwidth, points, self.n_components, self.seed, self.kernel.radial)

    def gram(self, bandwidth: float, sets: PointSets) -> Floats:
        return SetKernel(self.kernel, bandwidth).between(sets, n_jobs=self.n_jobs, device=self.device)

    def solve(self, inner: Floats, is_gram: bool) -> Solution:
        """Fit on the bags' Gram matrix, or on their features."""
        if self.outer_kernel is None:
            return Solution(None, self._ridge(inner, is_gram))
        bandwidth, correction = self._outer_bandwidth(inner, is_gram)
        if is_gram:
            outer = RadialBasis.on_gram(self.outer_kernel, inner).with_bandwidth(bandwidth)
            fit = self._ridge(outer.rows(inner, inner.diagonal().astype(float)), is_gram=True)
        else:
            limits = (_AUTO_BAGS, _N_LANDMARKS, self.seed)
            outer, fit = fit_kernel_ridge(inner, self.outer_kernel, bandwidth, self._ridge, *limits)
        return Solution(outer, replace(fit, held_out=fit.held_out + correction))

    def _ridge(self, design: Floats, is_gram: bool) -> RidgeFit:
        options = {"alpha": self.alpha, "is_gram": is_gram, "intercept": self.intercept}
        return fit_ridge(design, self.y, self.weights, self.hold_out, **options)  # type: ignore[arg-type]

    def _outer_bandwidth(self, inner: Floats, is_gram: bool) -> Tuned:
        if self.outer_bandwidth is not None:
            return self.outer_bandwidth, 0.0
        assert self.outer_kernel is not None
        kept = self.tuning_bags()
        if is_gram:
            inner = inner[np.ix_(kept, kept)]
            squares = RadialBasis.on_gram(self.outer_kernel, inner).squared_distances(inner, inner.diagonal())
        else:
            squares = RadialBasis.on_features(self.outer_kernel, inner[kept]).squared_distances(inner[kept])
        median = float(np.sqrt(np.median(squares[squares > 0]))) if squares.any() else 1.0
        problem, kernel = self.subset(kept), self.outer_kernel
        return self.best_multiple(
            median, lambda width: problem._ridge(kernel.overwrite(squares / np.float64(width) ** 2), True), 3
        )

    def tuning_bags(self) -> Ints:
        return spread_positions(len(self.y), TUNING_BAGS, self.seed)

    def best_multiple(self, start: float, fit: Callable[[float], RidgeFit], step: float) -> Tuned:
        """`start` times a power of `step`, by `fit` on the tuning bags. The search is redone without each."""
        kept, correction = self.tuning_bags(), np.zeros(self.y.shape)
        units = None if self.hold_out.groups is None else self.hold_out.groups[kept]
        fit_at = cache(lambda power: fit(start * step**power))
        best = _best_power(lambda power: fit_at(power).error)
        scored = ~np.isnan(fit_at(best).losses)
        mass = sum_of_others(scored * self.weights[kept], units) / (scored @ self.weights[kept])
        errors_at = cache(lambda power: sum_of_others(fit_at(power).losses, units) / (mass + 1e-300))

        def error_without(row: int, power: int) -> float:
            return errors_at(power)[row]

        for row in np.flatnonzero(scored).tolist():
            power = _best_power(partial(error_without, row))
            correction[kept[row]] = fit_at(power).held_out[row] - fit_at(best).held_out[row]
        return start * step**best, correction


def _best_power(error_at: Callable[[int], float]) -> int:
    """Walk from 0 in the better direction, while the error clearly falls."""
    direction = -1 if error_at(-1) < error_at(1) else 1
    power = 0
    while abs(power) < 5 and error_at(power + direction) < 0.998 * error_at(power):
        power += direction
    # Where next to nothing is explained, the signal may be at a much finer scale.
    if error_at(power) > 0.8:
        finer = min(range(-4, 0), key=error_at)
        power = finer if error_at(finer) < 0.9 * error_at(power) else power
    return power
